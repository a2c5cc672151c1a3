"""Converting a decoded picture of any mode or depth to 8-bit RGB, a strip at a time."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from ndcmh.core.arrays import Bytes, Floats

STRIP_PIXELS = 500_000
STRIP_BYTES_PER_PIXEL = 64  # in all the steps of a conversion
TOP_OF_16_BITS = 65_535
OUTLIER_SHARE = 0.001  # hot pixels and glints, which must not darken the rest
MIN_WHITE = 1e-30  # whose reciprocal is finite in float32

Box = tuple[int, int, int, int]


def as_rgb(image: Image.Image, *, full_range: bool) -> Image.Image:
    """Return `image` as RGB, on white where it is transparent.

    16- or 32-bit grey is scaled by its highlights with `full_range`, and else by its type's range.
    """
    if image.mode[0] in "IF":  # 16 or 32 bits of grey, which Pillow would clip at 255
        image = _from_deep_grey(image, full_range)
    elif image.has_transparency_data:
        image = _on_white(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def is_dim(high_bytes: Image.Image) -> bool:
    """Return whether the highlights of 16-bit colour are in the lower half of its range."""
    strips = (_colours(high_bytes, box).max(axis=2) for box in _strips(high_bytes))
    return _highlight(strips, high_bytes.width * high_bytes.height) < 128


def brighten(high_bytes: Image.Image, low_bytes: Image.Image) -> None:
    """Scale 16-bit colour by its highlights, as deep grey is, and leave it in `high_bytes`."""

    def levels(box: Box) -> Floats:
        return np.asarray(_colours(high_bytes, box) * np.float32(256) + _colours(low_bytes, box))

    strips = (levels(box).max(axis=2) for box in _strips(high_bytes))
    white = _white(_highlight(strips, high_bytes.width * high_bytes.height), TOP_OF_16_BITS)
    for box in _strips(high_bytes):
        pixels = np.array(high_bytes.crop(box))
        pixels[..., :3] = _scaled(levels(box), white)
        high_bytes.paste(Image.fromarray(pixels), box)


def _strips(image: Image.Image) -> Iterator[Box]:
    """Cover a picture with strips of rows, so that no step copies a large one whole."""
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield 0, top, image.width, min(top + rows, image.height)


def _colours(image: Image.Image, box: Box) -> Bytes:
    return np.asarray(image.crop(box))[..., :3]


def _on_white(image: Image.Image) -> Image.Image:
    result = Image.new("RGB", image.size)
    for box in _strips(image):
        strip = image.crop(box).convert("RGBA")
        white = Image.new("RGBA", strip.size, "white")
        result.paste(Image.alpha_composite(white, strip).convert("RGB"), box)
    return result


def _from_deep_grey(image: Image.Image, full_range: bool) -> Image.Image:
    def levels(box: Box) -> Floats:
        return np.asarray(np.nan_to_num(np.asarray(image.crop(box), np.float32)).clip(0))

    strips = map(levels, _strips(image))
    if full_range:
        top = 1 if image.mode == "F" else TOP_OF_16_BITS
        white = _white(_highlight(strips, image.width * image.height), top)
    else:
        brightest = max(strip.max() for strip in strips)
        white = next((top for top in (1, 255, TOP_OF_16_BITS) if brightest <= top), brightest)
    result = Image.new("RGB", image.size)
    for box in _strips(image):
        result.paste(Image.fromarray(_scaled(levels(box), white)), box)
    return result


def _highlight(strips: Iterable[np.ndarray], n_pixels: int) -> float:
    """Return the brightest level, less OUTLIER_SHARE of the pixels that are not black."""
    n_kept = int(OUTLIER_SHARE * n_pixels) + 1
    brightest, n_lit = np.zeros(n_kept, np.float32), 0
    for levels in strips:
        n_lit += int(np.count_nonzero(levels))
        brightest = np.partition(np.append(brightest, levels), -n_kept)[-n_kept:]
    return float(np.sort(brightest)[-1 - int(OUTLIER_SHARE * n_lit)])


def _white(highlight: float, top: float) -> float:
    """Return the level to show as white, which changes smoothly with the picture's highlights.

    A file does not say how many of its bits are used. Highlights in the upper half of the type's
    range, 0 to `top`, keep that range, so a deep copy of a photograph looks like it. Those in the
    lowest quarter, as from a sensor of 14 bits or fewer, and those past the range become white.
    """
    if top / 4 < highlight < top:
        return float(np.interp(highlight, (top / 4, top / 2), (top / 4, top)))
    return max(highlight, MIN_WHITE)


def _scaled(levels: Floats, white: float) -> Bytes:
    return np.asarray(np.rint(levels.clip(max=white) * (255 / white)), np.uint8)
