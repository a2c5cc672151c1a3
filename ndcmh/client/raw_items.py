"""Turning texts, files, images, vectors and codes into the RawItems that a fog node takes."""

import io
from collections.abc import Container, Iterable, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any

import numpy as np

from ndcmh.core import limits
from ndcmh.core.arrays import as_numpy
from ndcmh.core.codes import as_array
from ndcmh.core.media import bytes_medium, file_medium, names_a_file
from ndcmh.core.query import Queries
from ndcmh.errors import InvalidInputError, NdcmhError
from ndcmh.protocol import wire
from ndcmh.v1 import fog_pb2 as pb

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
TIFF_MODES = ("CMYK", "F", "I")


def raw_message(item: Any) -> pb.RawItem:
    """Return the message for a text, a Path, a file's bytes, a PIL image, features or a code.

    The Path of a video gives its middle frame.
    """
    if isinstance(item, str):
        limits.TEXT_CHARACTERS.check(len(item))
        try:
            return pb.RawItem(text=item)
        except ValueError:
            raise InvalidInputError("the text is not valid Unicode") from None
    if isinstance(item, PurePath):
        item = _middle_frame(item) if file_medium(item) == "video" else _read_file(item)
    elif isinstance(item, bytes | bytearray | memoryview) and bytes_medium(bytes(item)) == "video":
        raise InvalidInputError(
            "give a video as the Path of its file, so that only frames are sent"
        )
    elif hasattr(item, "getbands"):
        item = _image_file(item)
    if isinstance(item, bytes | bytearray | memoryview):
        limits.PAYLOAD_BYTES.check(len(item))
        return pb.RawItem(file=bytes(item))
    if isinstance(item, Queries):
        if len(item) != 1:
            raise InvalidInputError(f"an item is one code, not {len(item)}; pass Queries unlisted")
        return pb.RawItem(code=item.codes.tobytes() + wire.pack_weights(item.weights))
    return pb.RawItem(vector=_vector_bytes(item))


def _middle_frame(path: PurePath) -> bytes:
    from ndcmh.features.video import middle_frame  # loads FFmpeg

    return middle_frame(path).jpeg


def _read_file(path: PurePath) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a PurePath has no open)
            return file.read(limits.PAYLOAD_BYTES.most + 1)
    except (OSError, ValueError) as error:  # the second for a name that no file can have
        reason = getattr(error, "strerror", error)
        raise InvalidInputError(f"cannot read the file: {reason}") from None


def _image_file(image: Any) -> bytes:
    """Return a PIL image as a lossless file. A mode that no such file holds is converted."""
    buffer = io.BytesIO()
    try:
        exif = image.getexif()
        if image.mode not in PNG_MODES and image.mode not in TIFF_MODES:
            image = _converted(image)
        image.save(buffer, "PNG" if image.mode in PNG_MODES else "TIFF", exif=exif)
    except Exception as error:  # a picture is decoded only now, and each decoder has its own errors
        raise InvalidInputError(f"cannot read the image: {error}") from None
    return buffer.getvalue()


def _converted(image: Any) -> Any:
    from PIL import Image

    if image.mode.startswith("I;16"):  # in another byte order, which `convert` would clip
        return Image.fromarray(np.asarray(image).astype("<u2"))
    if image.mode == "La":  # which converts to nothing else
        return image.convert("LA")
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _vector_bytes(item: Any) -> bytes:
    vector = as_array(item.toarray() if hasattr(item, "toarray") else as_numpy(item))
    if vector.dtype.kind not in "biuf" or vector.size != max(vector.shape, default=0):
        raise InvalidInputError(
            f"an item is a text, a Path, bytes, a PIL image or a vector, not {vector.dtype} "
            f"{vector.shape}; for an array of pixels, pass PIL.Image.fromarray(pixels)"
        )
    limits.PAYLOAD_BYTES.check(4 * vector.size)
    with np.errstate(over="ignore"):  # the fog refuses what becomes infinite
        return vector.astype("<f4").tobytes()


def _is_one_item(items: Any) -> bool:
    if isinstance(items, np.ndarray):
        return items.ndim == 1 and items.dtype.kind in "biuf"
    if isinstance(items, str | bytes | bytearray | memoryview):
        return True
    if isinstance(items, list) and items and all(isinstance(each, float) for each in items):
        return True  # a vector, as JSON gives it
    return not isinstance(items, Iterable)


def listed_items(items: Any) -> list[Any]:
    """Return one item or several as a list, if they are few enough for a request."""
    items = as_numpy(items)
    if isinstance(items, Queries):
        items = [items[row : row + 1] for row in range(len(items))]
    elif _is_one_item(items):
        items = [items]
    listed = list(islice(items, limits.RAW_ITEMS.most + 1))
    limits.RAW_ITEMS.check(len(listed))
    return listed


def raw_messages(
    items: Sequence[Any], *, has_modality: bool, left_out: Container[int] = ()
) -> tuple[list[pb.RawItem], dict[int, NdcmhError]]:
    """Return the messages for items, and the errors of those that cannot be read.

    Such an item gets an empty message, so that the others keep their positions. So do the
    positions that are `left_out`. Unless the caller named the modality, a file's name is no text.
    """
    messages = []
    errors: dict[int, NdcmhError] = {}
    for position, item in enumerate(items):
        try:
            if not has_modality and isinstance(item, str) and names_a_file(item):
                raise InvalidInputError(
                    f"{item!r} looks like a file's name; pass Path({item!r}) for the file, "
                    "or name the modality to take it as a text"
                )
            messages.append(pb.RawItem() if position in left_out else raw_message(item))
        except InvalidInputError as error:
            messages.append(pb.RawItem())
            errors[position] = error
    return messages, errors
