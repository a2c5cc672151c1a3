"""Converting a decoded picture of any mode to 8-bit RGB, a strip at a time."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from ndcmh.arrays import Floats

STRIP_PIXELS = 1_000_000
STRIP_BYTES_PER_PIXEL = 32  # in all the steps of a conversion


def as_rgb(image: Image.Image) -> Image.Image:
    """Return `image` as RGB, on white where it is clear."""
    if image.mode[0] in "IF":  # 16 or 32 bits of grey, which Pillow would clip at 255
        image = _as_8_bits(image)
    elif image.has_transparency_data:
        image = _on_white(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Yield the top row and a copy of each strip, so that no step copies a large picture whole."""
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _on_white(image: Image.Image) -> Image.Image:
    result = Image.new("RGB", image.size)
    for top, strip in _strips(image):
        white = Image.new("RGBA", strip.size, "white")
        result.paste(Image.alpha_composite(white, strip.convert("RGBA")).convert("RGB"), (0, top))
    return result


def _levels(strip: Image.Image) -> Floats:
    return np.asarray(np.nan_to_num(np.asarray(strip, np.float32)).clip(0))


def _as_8_bits(image: Image.Image) -> Image.Image:
    brightest = max(_levels(strip).max() for _, strip in _strips(image))
    white = next((top for top in (1, 255, 65_535) if brightest <= top), brightest)
    result = Image.new("RGB", image.size)
    for top, strip in _strips(image):
        grey = np.rint(_levels(strip) * (255 / white)).astype(np.uint8)
        result.paste(Image.fromarray(grey), (0, top))
    return result
