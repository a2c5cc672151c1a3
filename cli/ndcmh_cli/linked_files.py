"""Reading the local file that a stored item's URI names."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ndcmh.client.raw_items import raw_message
from ndcmh.core.frames import split_frame_name
from ndcmh.errors import InvalidInputError


def linked_file(uri: str) -> bytes | None:
    """Return the contents of the local file, or the frame of a video, that a URI names.

    Any writer can store any URI, so compare them with the item's source before trusting them.
    """
    uri, time_s = split_frame_name(uri)
    file = _local_file(uri)
    if file is None:
        return None
    with suppress(InvalidInputError):
        if time_s is None:
            return raw_message(file).file or None
        from ndcmh.features.video import frame_at

        return frame_at(file, time_s)
    return None


def _local_file(uri: str) -> Path | None:
    """Return the regular file on this machine that a URI names, if there is one."""
    with suppress(ValueError, OSError):
        scheme, host, path, *_ = urlsplit(uri)
        file = Path(unquote(path, errors="surrogateescape"))
        if scheme == "file" and host in ("", "localhost") and file.is_file():
            return file
    return None
