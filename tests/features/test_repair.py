"""Pictures that viewers open are read, and those with missing pixels are not."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ndcmh.core.limits import MIB
from ndcmh.errors import InvalidInputError
from ndcmh.features.image import ImageFeatures, open_image

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 45, 3), np.uint8))
PHOTO = NOISE.resize((180, 120), Image.Resampling.BICUBIC)
JPEG_OPTIONS = [
    {},
    {"optimize": True, "quality": 95},
    {"restart_marker_blocks": 1},
    {"progressive": True},
]


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pixels(item):
    assert ImageFeatures().memory_needed(item) > 0
    return np.asarray(open_image(item, 256))


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def with_segment(jpeg, marker, body):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + jpeg[2:]


def with_chunk(png, kind, body, checksum=None):
    checksum = zlib.crc32(kind + body) if checksum is None else checksum
    return png[:33] + struct.pack(f">I4s{len(body)}sI", len(body), kind, body, checksum) + png[33:]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_without_its_end_marker_has_the_same_pixels(tmp_path, mode, options):
    whole = saved(PHOTO.convert(mode), exif=turned(), **options)
    (tmp_path / "a.jpg").write_bytes(whole[:-2])
    assert np.array_equal(pixels(tmp_path / "a.jpg"), pixels(whole))
    assert np.array_equal(pixels(whole[:-1]), pixels(whole))


@pytest.mark.parametrize(
    ("kind", "options"),
    [("JPEG", options) for options in JPEG_OPTIONS]
    + [(kind, {}) for kind in ("PNG", "GIF", "BMP", "WEBP", "AVIF", "JPEG2000", "TGA")],
)
def test_a_picture_that_is_cut_short_is_refused(kind, options):
    whole = saved(PHOTO, kind, **options)
    assert pixels(whole).shape == (120, 180, 3)
    last_share = 0.6 if "progressive" in options else 0.98  # whose last scan only refines
    for share in np.linspace(0.01, last_share, 40):
        with pytest.raises(InvalidInputError):
            open_image(whole[: int(share * len(whole))], 256)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    ("marker", "body"),
    [
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"ICC_PROFILE\0\1\2nonsense"),
        (0xE2, b"MPF\0nonsense"),
        (0xED, b"Photoshop 3.0\x008BIM\x03\xed"),
    ],
)
def test_broken_metadata_costs_a_jpeg_neither_pixels_nor_orientation(marker, body, progressive):
    whole = saved(PHOTO, exif=turned(), progressive=progressive)
    assert np.array_equal(pixels(with_segment(whole, marker, body)), pixels(whole))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_picture_is_read_whatever_its_exif_holds(kind):
    exif = turned()
    exif.update({0x011A: 72.0, 0x010F: "A maker", 0x8769: {0x9003: "2020:01:02 03:04:05"}})
    upright = pixels(saved(PHOTO, kind))
    rng = np.random.default_rng(0)
    for _ in range(60):
        broken = np.frombuffer(exif.tobytes(), np.uint8).copy()
        broken[rng.integers(6, len(broken), 3)] = rng.integers(0, 14, 3)
        file = saved(PHOTO, kind, exif=broken.tobytes())
        assert pixels(file).sum() == pixels(Image.open(io.BytesIO(file))).sum() == upright.sum()


@pytest.mark.parametrize(
    "chunk",
    [
        (b"iCCP", b"profile\0\0" + zlib.compress(bytes(3 * MIB))),
        (b"iCCP", b"profile\0\7nonsense"),
        (b"zTXt", b"workflow\0\0" + zlib.compress(bytes(3 * MIB))),
        (b"tEXt", b"a\0b", 0),
        (b"pHYs", b"\1"),
    ],
    ids=range(5),
)
def test_broken_or_huge_metadata_costs_a_png_neither_pixels_nor_orientation(chunk):
    whole = saved(PHOTO.convert("P"), "PNG", exif=turned(), transparency=3)
    assert np.array_equal(pixels(with_chunk(whole, *chunk)), pixels(whole))


def test_a_stereo_photo_shows_its_first_picture():
    both = saved(PHOTO, "MPO", save_all=True, append_images=[NOISE])
    assert np.array_equal(pixels(both), pixels(saved(PHOTO)))


@pytest.mark.parametrize("size", [(9248, 6936), (16_320, 12_240)])
def test_the_largest_phone_photos_are_read_in_little_memory(size):
    photo = saved(Image.new("L", size, 90))
    assert ImageFeatures().memory_needed(photo) < 100 * MIB
    assert open_image(photo, 256).getextrema() == ((90, 90),) * 3
