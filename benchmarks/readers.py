"""The peak memory of reading the costliest items, each in a new process, beside its bound.

It fails if a peak passes its bound, or if a bound is more than a fog node's budget allows.
"""

import io
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import soundfile
from PIL import ExifTags, Image

from harness import heading, memory_bytes, row
from ndcmh.core.limits import MIB
from ndcmh.core.media import medium_of
from ndcmh.errors import LimitExceededError
from ndcmh.features.views import BUILT_IN

BUDGET_BYTES = 1024 * MIB
LARGEST = (8000, 8000)
ONE_STRIP = {"compression": "tiff_adobe_deflate", "strip_size": 1 << 30}


def picture(mode, size, kind, **options):
    """Return the file of a plain picture that its EXIF tag turns."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = Image.new(mode, size, (9,) * Image.getmodebands(mode))
    image.save(file := io.BytesIO(), kind, exif=exif, **options)
    return file.getvalue()


def sound(n_samples, rate, channels=1, kind="FLAC"):
    samples = np.full((n_samples // channels, channels), 999, np.int16)
    soundfile.write(file := io.BytesIO(), samples, rate, format=kind)
    return file.getvalue()


def text(first, last):
    return "".join(map(chr, np.random.default_rng(0).integers(first, last + 1, 1_000_000)))


ITEMS = {
    "256 x 256 JPEG": partial(picture, "RGB", (256, 256), "JPEG"),
    "64M-pixel progressive CMYK JPEG": partial(picture, "CMYK", LARGEST, "JPEG", progressive=True),
    "200M-pixel JPEG": partial(picture, "RGB", (16_320, 12_240), "JPEG"),
    "80M-pixel RGBA PNG": partial(picture, "RGBA", (10_000, 8000), "PNG"),
    "18M-pixel RGBA JPEG 2000": partial(picture, "RGBA", (6000, 3000), "JPEG2000"),
    "64M-pixel palette PNG": partial(picture, "P", LARGEST, "PNG", transparency=0),
    "64M-pixel 16-bit PNG": partial(picture, "I;16", LARGEST, "PNG"),
    "64M-pixel float TIFF in one strip": partial(picture, "F", LARGEST, "TIFF", **ONE_STRIP),
    "40M-pixel RGBA WebP": partial(picture, "RGBA", (8000, 5000), "WEBP", method=0),
    "30M-pixel RGBA AVIF": partial(
        picture, "RGBA", (6000, 5000), "AVIF", speed=10, subsampling="4:4:4"
    ),
    "64 x 1M PNG": partial(picture, "RGBA", (64, 1_000_000), "PNG"),
    "1M x 64 PNG": partial(picture, "RGBA", (1_000_000, 64), "PNG"),
    "1 x 64M PNG": partial(picture, "L", (1, 64_000_000), "PNG"),
    "64M samples at 1 kHz": partial(sound, 64_000_000, 1000),
    "8M samples at 1 kHz": partial(sound, 8_000_000, 1000),
    "64M samples at 8 kHz": partial(sound, 64_000_000, 8000),
    "16M samples at 768 kHz": partial(sound, 16_000_000, 768_000, kind="WAV"),
    "64M samples in 8 channels": partial(sound, 64_000_000, 96_000, channels=8),
    "1M Chinese characters": partial(text, 0x20000, 0x29FFF),
    "1M characters that each spell 18": partial(text, 0xFDFA, 0xFDFA),
}


def measure(item, small):
    """Return the peak bytes of reading `item`, once `small` has loaded the decoders."""
    extractor = BUILT_IN[medium_of(item)]()
    extractor.read(small)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory_bytes()
    extractor.read(item)
    return memory_bytes(field="VmHWM") - before


def main():
    small = {"image": picture("RGB", (9, 9), "JPEG"), "audio": sound(99, 8000), "text": "é"}
    heading("Reading one item", "Item", "Peak, MiB", "Foreseen, MiB")
    failures = []
    for name, make in ITEMS.items():
        item = make()
        try:
            bound = BUILT_IN[medium_of(item)]().memory_needed(item)
        except LimitExceededError:
            row(name, "Refused", "")
            continue
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peak = process.submit(measure, item, small[medium_of(item)]).result()
        row(name, round(peak / MIB), round(bound / MIB))
        if not peak <= bound < BUDGET_BYTES:
            failures.append(name)
    if failures:
        sys.exit(f"past the bound or the budget: {', '.join(failures)}")


if __name__ == "__main__":
    main()
