"""Opening pictures as people have them, and the built-in image features."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ndcmh import limits
from ndcmh.arrays import Floats
from ndcmh.errors import InvalidInputError, LimitExceededError
from ndcmh.features import descriptors
from ndcmh.features.descriptors import SIDE
from ndcmh.features.extractor import Extractor
from ndcmh.media import Medium

# Pillow knows more formats, but hands some of them to other programs.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")


def open_image(item: Any, side: int) -> Image.Image:
    """Return a path, a file's bytes or a PIL image as upright RGB, on white where it is clear.

    A large JPEG is decoded at a reduced size, of no less than `side` pixels each way.
    """
    if not isinstance(item, Image.Image | bytes | str | os.PathLike):
        raise InvalidInputError(f"an image is a path, bytes or a PIL image, not {type(item)}")
    try:
        if isinstance(item, Image.Image):
            return _plain(ImageOps.exif_transpose(item))
        with Image.open(
            io.BytesIO(item) if isinstance(item, bytes) else item, "r", FORMATS
        ) as file:
            limits.IMAGE_PIXELS.check(file.width * file.height)
            file.draft(None, (side, side))
            ImageOps.exif_transpose(file, in_place=True)  # decodes, and spares a copy
            return _plain(file)
    except LimitExceededError:
        raise
    except Image.DecompressionBombError:
        limit = limits.IMAGE_PIXELS
        raise LimitExceededError(f"{limit.what}: past the limit of {limit.most:,}") from None
    except UnidentifiedImageError:
        raise InvalidInputError(f"not an image in one of {', '.join(FORMATS)}") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        reason = getattr(error, "strerror", None) or error
        raise InvalidInputError(f"cannot read the image: {reason}") from None


def _plain(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # 16 or 32 bits of grey, which Pillow would clip at 255
        grey = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
        white = next((top for top in (1, 255, 65_535) if grey.max() <= top), grey.max())
        image = Image.fromarray(np.rint(grey * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@dataclass(frozen=True, eq=False)
class ImageFeatures(Extractor):
    """GIST, edge, colour and texture histograms, each scaled to equal variance in training."""

    medium: ClassVar[Medium] = "image"
    scales: Floats = field(default_factory=lambda: np.ones(len(descriptors.SIZES), np.float32))

    def read(self, item: Any) -> Floats:
        image = open_image(item, 2 * SIDE)
        image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
        grey = np.asarray(image.convert("L"), np.float32) / 255
        return descriptors.describe(grey, np.asarray(image.convert("HSV")))

    def fitted(self, readings: Sequence[Floats]) -> Self:
        starts = np.cumsum((0, *descriptors.SIZES[:-1]))
        variances = np.add.reduceat(np.var(readings, axis=0), starts)
        return replace(self, scales=1 / np.sqrt(variances + np.float32(1e-3)))

    def matrix(self, readings: Sequence[Floats]) -> Floats:
        scales = np.repeat(self.scales, descriptors.SIZES)
        return np.asarray(np.array(readings, np.float32).reshape(-1, len(scales)) * scales)
