"""Reading JPEG and PNG files that viewers show and Pillow refuses.

Their pixels are whole, but their metadata is broken or their end marker is missing. Pillow's own
switch for this is global, and also passes half a file as a picture whose lower half is grey.
"""

import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import TypeVar

from ndcmh.errors import LimitExceededError

T = TypeVar("T")
File = bytes | str | os.PathLike[str]
Segment = tuple[int, int, int]  # a JPEG marker, and where its segment starts and ends

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
START_OF_SCAN = 0xDA
PROGRESSIVE_FRAMES = (0xC2, 0xCA)
# APP2 to APP13, and APP15. The others say how to decode the colours, and which way is up.
JPEG_METADATA = (*range(0xE2, 0xEE), 0xEF)
# The decoder reads a few bytes ahead. These are too few to stand in for a part that is missing.
LOOK_AHEAD = bytes(8)
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")

PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")

MAX_PARTS = 200_000  # segments or chunks, so that giving up on a file is quick


def despite_flaws(file: File, read: Callable[[File], T]) -> T:
    """Return `read(file)` or, if that fails for a JPEG or PNG file, `read` of a mended copy."""
    try:
        return read(file)
    except (LimitExceededError, MemoryError):
        raise
    except Exception:  # each of Pillow's decoders fails in its own way
        mended = _mended(file)
        if mended is None:
            raise
    return read(mended)  # out here, the failure and the picture that it held are gone


def _mended(file: File) -> bytes | None:
    with io.BytesIO(file) if isinstance(file, bytes) else Path(file).open("rb") as source:
        start = source.read(len(PNG_START))
        source.seek(0)
        if start == PNG_START:
            return _mended_png(source.read())
        return _mended_jpeg(source.read()) if start.startswith(JPEG_START) else None


def _mended_png(data: bytes) -> bytes:
    """Keep the chunks that hold the pixels, and EXIF if it is sound."""
    kept = bytearray(PNG_START)
    view = memoryview(data)
    start = len(PNG_START)
    for _ in range(MAX_PARTS):
        if start >= len(data):
            break
        chunk = view[start : start + 12 + int.from_bytes(view[start : start + 4])]
        kind = bytes(chunk[4:8])
        is_sound_exif = kind == b"eXIf" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if kind in PNG_PIXELS or is_sound_exif:
            kept += chunk
        start += len(chunk)
    return bytes(kept)


def _mended_jpeg(data: bytes) -> bytes | None:
    """Leave out the metadata, and supply an ending that completes only a whole picture."""
    header = bytearray(data[:2])
    n_bands = 0  # of a progressive file
    segments = _segments(data)
    for marker, start, end in segments:
        if marker == START_OF_SCAN:
            scans = memoryview(data)[start:]
            is_whole = n_bands and _has_every_scan(data, [(marker, start, end), *segments], n_bands)
            return b"".join([header, scans, JPEG_END if is_whole else LOOK_AHEAD])
        if marker in PROGRESSIVE_FRAMES:
            n_bands = (end - start - 10) // 3
        if marker not in JPEG_METADATA:
            header += data[start:end]
    return None


def _segments(data: bytes) -> Iterator[Segment]:
    end = 2
    for _ in range(MAX_PARTS):
        found = _MARKER.search(data, end)
        if not found or found[0] == JPEG_END:
            return
        end = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield found[0][1], found.start(), end


def _has_every_scan(data: bytes, segments: list[Segment], n_bands: int) -> bool:
    """Return whether the scans of a progressive file reach the last bit of every coefficient."""
    finished: set[tuple[int, int]] = set()
    for marker, start, end in segments:
        scan = data[start:end]
        if marker == START_OF_SCAN and 10 <= len(scan) <= 16 and scan[-1] & 0xF == 0:
            bands, first, last = scan[5:-3:2], scan[-3], scan[-2]
            finished.update(product(bands, range(first, last + 1)))
    return len(finished) == 64 * n_bands
