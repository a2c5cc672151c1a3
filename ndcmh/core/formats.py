"""The file formats that Pillow and FFmpeg may read. Each library is loaded at its first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.stream import VideoStream

# Pillow knows more formats, but hands some of them to other programs. TGA has no signature, so it
# is tried last.
IMAGE_FORMATS = (
    *("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM"),
    *("HEIF", "JPEG2000", "PSD", "TGA"),
)
# FFmpeg knows more too, such as playlists, which name other files, and text that it draws as video.
AUDIO_FORMATS = (
    *("wav", "w64", "aiff", "caf", "au", "nistsphere", "flac", "wv", "ape"),
    *("mp3", "aac", "ogg", "oga", "opus", "amr", "ac3", "eac3"),
)
VIDEO_FORMATS = (
    "mov",
    "matroska",
    "avi",
    "asf",
    "flv",
    "mpeg",
    "mpegts",
    "vob",
    "ogv",
    "mxf",
    "dv",
)


@cache
def image_formats() -> tuple[str, ...]:
    """Load Pillow's decoders, and return the names of those that may be used."""
    import pi_heif
    from PIL import Image

    Image.init()
    if "HEIF" not in Image.OPEN:  # the program's own plugin may also write the format
        pi_heif.register_heif_opener()
    return IMAGE_FORMATS


@contextmanager
def open_container(file: BinaryIO, max_pixels: int = 0) -> Iterator["InputContainer"]:
    """Yield an open file of sound or video, from which FFmpeg can reach no other file or URL.

    Args:
        file: Read from its start. FFmpeg is not told its name, so the contents alone decide.
        max_pixels: The largest picture that may be decoded in finding the streams. With 0, the
            pictures of a video are not examined, which is quicker.

    Raises:
        av.FFmpegError: It is damaged, or in no allowed format.
    """
    import av

    options = {
        "format_whitelist": ",".join(AUDIO_FORMATS + VIDEO_FORMATS),
        "protocol_whitelist": "none",
        "max_pixels": str(max(max_pixels, 1)),
    }
    if not max_pixels:
        options["probesize"] = "500000"

    def seek(offset: int, whence: int) -> int:
        try:
            return file.seek(offset, whence)
        except (OSError, ValueError):  # before the start, which FFmpeg tries in a short file
            return -1

    file.seek(0)
    nameless: Any = SimpleNamespace(read=file.read, seek=seek, tell=file.tell)
    with av.open(nameless, "r", options=options) as container:
        yield container


def moving_pictures(container: "InputContainer") -> "VideoStream | None":
    """Return the main video stream. A sound's cover art is not one."""
    from av.stream import Disposition

    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & stills]
    return max(streams, key=lambda each: Disposition.default in each.disposition, default=None)
