"""Telling images, sounds, texts and vectors apart."""

import os
from itertools import islice
from pathlib import PurePath
from typing import Any, Literal

Medium = Literal["image", "text", "audio", "vector"]

IMAGE_SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"]
)
AUDIO_SUFFIXES = frozenset([".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"])
_AUDIO_STARTS = (b"fLaC", b"OggS", b"ID3", b"FORM", b"\xff\xfb", b"\xff\xf3")


def file_medium(name: str | os.PathLike[str]) -> Medium | None:
    """Return what a file of this name holds, if it is a picture or a sound."""
    suffix = os.fspath(name)[os.fspath(name).rfind(".") :].lower()
    if suffix in IMAGE_SUFFIXES:
        return "image"
    return "audio" if suffix in AUDIO_SUFFIXES else None


def medium_of(item: Any) -> Medium:
    """Return the medium of one item: a text, a file's path or bytes, a PIL image or numbers."""
    if isinstance(item, str):
        return file_medium(item) or "text"
    if isinstance(item, PurePath):
        return file_medium(item) or "image"
    if isinstance(item, bytes):
        return "audio" if item[8:12] == b"WAVE" or item.startswith(_AUDIO_STARTS) else "image"
    return "image" if hasattr(item, "getbands") else "vector"


def view_medium(view: Any) -> Medium:
    """Return the medium of a whole view. Strings are file names only if the first few all are."""
    if getattr(view, "ndim", 1) != 1:  # and iterating a data frame would give its column names
        return "vector"
    media = {medium_of(item) for item in islice(view, 16)}
    return "text" if "text" in media else max(media, default="vector")
