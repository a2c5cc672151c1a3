"""Decoding pictures within limits, and the built-in image features."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from ndcmh.core import limits
from ndcmh.core.arrays import Floats
from ndcmh.core.media import Medium
from ndcmh.errors import InvalidInputError, LimitExceededError
from ndcmh.features import descriptors, rgb
from ndcmh.features.decoders import GREY_IN_RED, decoder_bytes, low_byte_tiles
from ndcmh.features.descriptors import SIDE
from ndcmh.features.extractor import Extractor, dense_reading_bytes

# Pillow knows more formats, but hands some of them to other programs.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")

# Pillow's pointer to each row, a decoder's row buffers, and the weights of a resizing filter.
BYTES_PER_ROW_OR_COLUMN = 64
DESCRIBING_BYTES = 4 * limits.MIB
_UNSCALED = np.ones(len(descriptors.SIZES), np.float32)


def open_image(item: Any, side: int, *, full_range: bool = True) -> Image.Image:
    """Return a picture as upright 8-bit RGB, on white where it is transparent.

    Args:
        item: A path, a file's bytes or a PIL image.
        side: A large JPEG is decoded at a reduced size, of at least this many pixels each way.
        full_range: Scale a picture of more than 8 bits by its highlights, not by its type's range.

    Raises:
        InvalidInputError: The picture is unreadable, or past a limit.
    """
    with _opened(item) as image:
        if image is item:
            return rgb.as_rgb(ImageOps.exif_transpose(image), full_range=full_range)
        image.draft(None, (side, side))
        low_tiles = low_byte_tiles(image) if full_range else []
        ImageOps.exif_transpose(image, in_place=True)  # decodes, and spares a copy
        if low_tiles and rgb.is_dim(image):
            rgb.brighten(image, _low_bytes(item, low_tiles))
        return rgb.as_rgb(image, full_range=full_range)


def _low_bytes(item: Any, tiles: list[Any]) -> Image.Image:
    """Decode a file of 16-bit colour a second time, for the bytes that the first dropped."""
    with _opened(item) as image:
        assert isinstance(image, ImageFile.ImageFile)
        image.tile = tiles
        ImageOps.exif_transpose(image, in_place=True)
        return image.getchannel("R").convert("RGB") if tiles[0].args[0] == GREY_IN_RED else image


def decoding_bytes(item: Any, side: int) -> int:
    """Return the most bytes that `open_image` and scaling its result take, from the header alone.

    Raises:
        InvalidInputError: The header is bad, or the picture or this figure is past its limit.
    """
    with _opened(item) as image:
        if image is item:
            needed = 4 * image.width * image.height  # it may be yet to load
        else:
            file_bytes = len(item) if isinstance(item, bytes) else Path(item).stat().st_size
            needed = decoder_bytes(image, file_bytes)
            image.draft(None, (side, side))
        pixels = image.width * image.height
        needed += 2 * 4 * pixels  # as it was decoded, and turned or converted
        if low_byte_tiles(image):
            needed += 5 * pixels  # those bytes, and one band of them
        needed += rgb.STRIP_BYTES_PER_PIXEL * min(pixels, rgb.STRIP_PIXELS)
        needed += BYTES_PER_ROW_OR_COLUMN * (image.width + image.height)
    limits.DECODING_BYTES.check(needed)
    return int(needed)


@contextmanager
def _opened(item: Any) -> Iterator[Image.Image]:
    """Yield a picture within the limits, not yet decoded. Its failures are InvalidInputError."""
    if not isinstance(item, Image.Image | bytes | str | os.PathLike):
        raise InvalidInputError(f"an image is a path, bytes or a PIL image, not {type(item)}")
    try:
        if isinstance(item, Image.Image):
            yield item
            return
        source = io.BytesIO(item) if isinstance(item, bytes) else item
        with Image.open(source, formats=FORMATS) as file:
            limits.IMAGE_PIXELS.check(file.width * file.height)
            limits.IMAGE_SIDE.check(max(file.size))
            yield file
    except (LimitExceededError, MemoryError):
        raise
    except Image.DecompressionBombError:
        limit = limits.IMAGE_PIXELS
        raise LimitExceededError(f"{limit.what}: past the limit of {limit.most:,}") from None
    except UnidentifiedImageError:
        raise InvalidInputError(f"not an image in one of {', '.join(FORMATS)}") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        reason = getattr(error, "strerror", None) or error
        raise InvalidInputError(f"cannot read the image: {reason}") from None


@dataclass(frozen=True, eq=False)
class ImageFeatures(Extractor):
    """GIST, edge, colour and texture histograms, each scaled to equal variance in training.

    Attributes:
        full_range: See `open_image`. By default it is true of a new extractor, and false of one
            from a model file that has `scales` alone, whose stored codes were made without it.
    """

    medium: ClassVar[Medium] = "image"
    scales: Floats = field(default_factory=lambda: _UNSCALED)
    full_range: bool | None = None

    def __post_init__(self) -> None:
        if self.full_range is None:
            object.__setattr__(self, "full_range", self.scales is _UNSCALED)

    def read(self, item: Any) -> Floats:
        image = open_image(item, 2 * SIDE, full_range=bool(self.full_range))
        image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
        grey = np.asarray(image.convert("L"), np.float32) / 255
        return descriptors.describe(grey, np.asarray(image.convert("HSV")))

    def memory_needed(self, item: Any) -> int:
        return decoding_bytes(item, 2 * SIDE) + DESCRIBING_BYTES

    def reading_bytes(self, item: Any) -> int:
        return dense_reading_bytes(sum(descriptors.SIZES))

    def for_new_model(self) -> Self:
        return replace(self, full_range=True)

    def fitted(self, readings: Sequence[Floats]) -> Self:
        starts = np.cumsum((0, *descriptors.SIZES[:-1]))
        variances = np.add.reduceat(np.var(readings, axis=0), starts)
        return replace(self, scales=1 / np.sqrt(variances + np.float32(1e-3)))

    def matrix(self, readings: Sequence[Floats]) -> Floats:
        scales = np.repeat(self.scales, descriptors.SIZES)
        return np.asarray(np.array(readings, np.float32).reshape(-1, len(scales)) * scales)
