"""Telling the short clip that an iPhone saves beside a Live Photo from a video of its own."""

import os
from contextlib import suppress

from ndcmh.core.formats import open_container

LIVE_CLIP = "the clip of a Live Photo, whose picture is the item"

_CLIP_SUFFIXES = (".mov", ".mp4")
_STILL_SUFFIXES = (".HEIC", ".heic", ".JPG", ".jpg", ".JPEG", ".jpeg")
_PAIRING_KEY = "com.apple.quicktime.content.identifier"


def is_live_clip(path: str) -> bool:
    """Return whether a video lies beside a picture of its name, and says that it belongs to one."""
    if not path.lower().endswith(_CLIP_SUFFIXES):
        return False
    stem = path.rpartition(".")[0]
    if not any(os.path.isfile(stem + suffix) for suffix in _STILL_SUFFIXES):  # noqa: PTH113
        return False
    import av

    with (
        suppress(OSError, av.FFmpegError),
        open(path, "rb") as file,  # noqa: PTH123
        open_container(file) as container,
    ):
        return _PAIRING_KEY in container.metadata
    return False
