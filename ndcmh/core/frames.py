"""The names of a video's frames, which are stored as pictures.

A frame's key and URI are the video's with a W3C media fragment, as in `holiday.mp4#t=12.0`.
"""

import re
from dataclasses import replace

from ndcmh.core.items import Payload

_FRAGMENT = re.compile(r"#t=([0-9]+\.[0-9]+)\Z")


def frame_name(video: str, time_s: float) -> str:
    """Return the key or the URI of a frame, given that of its video."""
    return f"{video}#t={round(float(time_s), 3)}"


def split_frame_name(name: str) -> tuple[str, float | None]:
    """Return the video's key or URI and the time in seconds, or `name` and None for no frame's."""
    found = _FRAGMENT.search(name)
    return (name[: found.start()], float(found[1])) if found else (name, None)


def frame_payload(video: Payload, time_s: float) -> Payload:
    """Return the payload of a frame: its video's, with the time in the URI and in `time_s`."""
    uri = video.uri and frame_name(video.uri, time_s)
    return replace(video, uri=uri, metadata={**video.metadata, "time_s": time_s})
