"""What an item may cost is known from its header. `benchmarks/readers.py` measures whole peaks."""

import io
import struct
import tracemalloc
import zlib
from collections import Counter

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ndcmh.core import matrices
from ndcmh.core.limits import MIB
from ndcmh.errors import InvalidInputError, LimitExceededError
from ndcmh.features import rgb, tokeniser
from ndcmh.features.audio import AudioFeatures
from ndcmh.features.image import ImageFeatures, open_image
from ndcmh.features.pretrained import PretrainedImage, PretrainedText
from ndcmh.features.text import TextFeatures

RNG = np.random.default_rng(0)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png_claiming(width, height):
    """Return an RGBA PNG whose header has this size, and whose pixels are missing."""
    small = saved(Image.new("RGBA", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


def recorded(samples, rate, kind="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind)
    return file.getvalue()


def drawn_text(first, last, length):
    return "".join(map(chr, RNG.integers(first, last, length)))


def allocations(extractor, item):
    """Return the bytes that NumPy and Python kept for an item's features, and their peak."""
    tracemalloc.start()
    try:
        reading = extractor.read(item)
        kept = reading, extractor.matrix([reading])
        return *tracemalloc.get_traced_memory(), kept
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", ["memory_needed", "read"])
@pytest.mark.parametrize("size", [(1, 64_000_000), (64_000_000, 1)])
def test_an_endlessly_thin_picture_is_refused_by_its_header(method, size):
    with pytest.raises(LimitExceededError, match=r"side of an image: 64,000,000 .* 1,000,000"):
        getattr(ImageFeatures(), method)(png_claiming(*size))


@pytest.mark.parametrize("method", ["memory_needed", "read"])
def test_hours_of_sound_at_a_low_rate_are_refused_by_their_header(method):
    flac = recorded(np.full(8_001_000, 999, np.int16), 1000, "FLAC")
    with pytest.raises(LimitExceededError, match=r"seconds in a sound: 8,001 .* 8,000"):
        getattr(AudioFeatures(), method)(flac)


@pytest.mark.parametrize("size", [(8000, 8000), (64, 1_000_000), (1_000_000, 64)])
def test_the_largest_pictures_are_judged_without_their_pixels_and_fit_the_budget(size):
    decoded_and_converted = 2 * 4 * 64_000_000
    assert decoded_and_converted < ImageFeatures().memory_needed(png_claiming(*size)) < 768 * MIB


def test_a_picture_whose_decoder_would_pass_the_budget_is_refused():
    webp = bytearray(saved(Image.new("RGB", (1, 1)), "WEBP"))
    webp[26:30] = struct.pack("<HH", 8000, 8000)
    with pytest.raises(LimitExceededError, match="bytes of memory to decode an image"):
        ImageFeatures().memory_needed(bytes(webp))


@pytest.mark.parametrize(
    ("extractor", "item"),
    [
        (ImageFeatures(), b"no picture"),
        (ImageFeatures(), 7),
        (ImageFeatures(), "absent.png"),
        (ImageFeatures(), png_claiming(10_001, 8000)),
        (AudioFeatures(), b"no sound"),
        (AudioFeatures(), recorded(np.ones(9), 999)),
        (TextFeatures(), b"bytes"),
        (TextFeatures(), "a" * 1_000_001),
        (PretrainedImage("absent", None, ""), b"no picture"),
        (PretrainedText("absent", None, ""), "a" * 1_000_001),
    ],
    ids=range(10),
)
def test_a_bad_header_gets_the_error_that_reading_would_give(extractor, item):
    with pytest.raises(InvalidInputError) as read:
        extractor.read(item)
    with pytest.raises(type(read.value)) as judged:
        extractor.memory_needed(item)
    assert str(judged.value) == str(read.value)


def test_a_networks_needs_are_known_without_loading_it():
    picture = saved(Image.new("RGB", (9, 9)))
    for extractor, item in ((PretrainedImage, picture), (PretrainedText, "a dog")):
        absent = extractor("absent", None, "", n_features=384)
        assert absent.memory_needed(item) > absent.reading_bytes(item) > 4 * 384


@pytest.mark.parametrize(
    ("seconds", "rate", "channels"),
    [(0.001, 768_000, 1), (2, 768_000, 1), (1, 8000, 1024), (2000, 1000, 1), (10, 44_100, 2)],
)
def test_a_sound_takes_no_more_than_was_foreseen(seconds, rate, channels):
    sound = recorded(RNG.uniform(-1, 1, (int(seconds * rate), channels)), rate)
    assert allocations(AudioFeatures(), sound)[1] <= AudioFeatures().memory_needed(sound)


@pytest.mark.parametrize(
    "item",
    [
        " ".join(map(hex, range(9000))),
        drawn_text(0x20000, 0x2A000, 50_000),
        drawn_text(0x3300, 0x3357, 4000),
        drawn_text(0x3300, 0x3357, 20_000),
        drawn_text(0x1F400, 0x1F440, 50_000),
        "\ufdfa" * 20_000 + "😀",
    ],
    ids=["ASCII", "Han", "few spelled out", "many spelled out", "emoji", "longest spelling"],
)
def test_a_text_takes_and_keeps_no_more_than_was_foreseen(item):
    extractor = TextFeatures().fitted([TextFeatures().read(item)])
    extractor.check(extractor.read(item))  # which makes the table of columns
    kept, peak, _ = allocations(extractor, item)
    assert kept <= extractor.reading_bytes(item)
    assert peak <= extractor.memory_needed(item)


@given(st.text(st.sampled_from("ab é\u0301,红色น้🐕㌖\u2028")))
def test_cutting_a_text_into_passages_changes_no_word(sentence):
    whole = Counter(tokeniser.words(sentence))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokeniser, "PASSAGE_BYTES", 2)
        assert TextFeatures().read(sentence) == whole


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16", "F"])
def test_converting_in_strips_changes_no_pixel(monkeypatch, mode):
    picture = Image.fromarray(RNG.integers(0, 256, (50, 40, 4), np.uint8))
    picture = picture.convert(mode) if mode != "I;16" else picture.convert("L").convert(mode)
    whole = open_image(picture, 256).tobytes()
    monkeypatch.setattr(rgb, "STRIP_PIXELS", 130)
    assert open_image(picture, 256).tobytes() == whole


def test_analysing_a_sound_in_blocks_changes_no_feature(monkeypatch):
    sound = recorded(RNG.uniform(-1, 1, 8123) * np.linspace(0, 1, 8123), 8000)
    whole = AudioFeatures().read(sound)
    monkeypatch.setattr(matrices, "BLOCK_CELLS", 1500)
    assert np.allclose(AudioFeatures().read(sound), whole, atol=1e-5)
