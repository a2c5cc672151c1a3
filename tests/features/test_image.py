import io

import numpy as np
import pytest
from PIL import Image

from ndcmh import limits
from ndcmh.errors import InvalidInputError, LimitExceededError
from ndcmh.features import descriptors
from ndcmh.features.image import ImageFeatures, open_image

Y, X = np.mgrid[:60, :90]
PICTURE = Image.fromarray(np.dstack([2 * X, 4 * Y, (X // 30) * 120]).astype(np.uint8))
GREY = PICTURE.convert("L")


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def difference(data, expected):
    return np.abs(np.asarray(open_image(data, 256), float) - expected.convert("RGB")).mean()


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (PICTURE, "BMP", PICTURE),
        (PICTURE, "WEBP", PICTURE),
        (PICTURE, "GIF", PICTURE),
        (PICTURE.convert("CMYK"), "JPEG", PICTURE),
        (PICTURE.convert("CMYK"), "TIFF", PICTURE),
        (PICTURE.convert("RGBA"), "PNG", PICTURE),
        (GREY, "JPEG", GREY),
        (GREY.convert("LA"), "PNG", GREY),
        (GREY.convert("1"), "PNG", GREY.convert("1")),
        (Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG", GREY),
        (Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF", GREY),
    ],
)
def test_every_mode_shows_the_same_picture(image, kind, expected):
    assert difference(saved(image, kind), expected) < 5


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_what_is_clear_is_white(mode, options):
    white = Image.new("RGB", (9, 9), "white")
    assert difference(saved(Image.new(mode, (9, 9)), **options), white) == 0


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_exif_turns_a_photo_upright(orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo = saved(PICTURE.transpose(Image.Transpose[stored]), "JPEG", exif=exif)
    assert difference(photo, PICTURE) < 5


def test_a_path_its_bytes_and_its_pixels_have_the_same_features(tmp_path):
    PICTURE.save(path := tmp_path / "a.png")
    first, *others = ImageFeatures().read_all([path, str(path), path.read_bytes(), PICTURE])
    assert first.shape == (sum(descriptors.SIZES),) and (first == others).all()


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (900, 2)])
def test_flat_and_thin_pictures_have_finite_features(size):
    assert np.isfinite(ImageFeatures().read(Image.new("RGB", size))).all()


def test_gist_and_edges_point_across_the_stripes():
    stripes = np.sin(np.arange(128, dtype=np.float32) * 2 * np.pi * 0.15) * np.ones((128, 1), "f")
    for picture, turn in ((stripes, 0), (stripes.T, 0.5)):
        by_scale = descriptors.gist(picture).sum(axis=(2, 3))
        assert np.unravel_index(by_scale.argmax(), by_scale.shape) == (1, turn * 8)
        assert descriptors.edge_histogram(picture).sum(axis=(1, 2)).argmax() == turn * 16


def test_the_colour_histogram_counts_each_colours_pixels():
    image = Image.new("RGB", (10, 10), "red")
    image.paste("blue", (0, 0, 3, 10))
    counts = descriptors.colour_histogram(np.asarray(image.convert("HSV")))
    assert counts[counts > 0].tolist() == [70, 30]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (saved(PICTURE, "JPEG")[:900], "cannot read the image.*truncated"),
        (b"", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        ("absent.png", "absent.png: cannot read the image: No such file"),
        (7, "row 1: an image is a path"),
    ],
    ids=range(5),
)
def test_a_broken_image_is_named(item, message):
    with pytest.raises(InvalidInputError, match=message):
        ImageFeatures().read_all([PICTURE, item])


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", limits.IMAGE_PIXELS._replace(most=100))
    with pytest.raises(LimitExceededError, match="5,400 is past the limit of 100"):
        open_image(saved(PICTURE), 64)
