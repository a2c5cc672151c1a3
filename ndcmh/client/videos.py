"""Replacing the videos of an Index request with their frames, so that no video is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ndcmh.core import limits
from ndcmh.core.frames import frame_name, frame_payload
from ndcmh.core.items import NO_PAYLOAD, Payload
from ndcmh.core.media import file_medium
from ndcmh.errors import InvalidInputError, NdcmhError
from ndcmh.protocol import wire
from ndcmh.v1 import fog_pb2 as pb


def find_videos(items: Sequence[Any]) -> dict[int, Path]:
    """Return the items that are the paths of videos, by position."""
    return {
        row: Path(item)
        for row, item in enumerate(items)
        if isinstance(item, PurePath) and file_medium(item) == "video"
    }


def add_frames(
    request: pb.IndexRequest,
    videos: Mapping[int, Path],
    payloads: Sequence[Payload | None] | None,
    errors: dict[int, NdcmhError],
) -> dict[int, int]:
    """Put each video's first frame in its place in `request`, and its others at the end.

    Args:
        request: Has an item for each video, whose other fields its frames inherit.
        videos: By position.
        payloads: The caller's, by position.
        errors: Gains the videos that cannot be read. Those that are in it already are passed over.

    Returns:
        For the position of each appended frame, that of its video.
    """
    video_of = {}
    for row, path in videos.items():
        if row in errors:
            continue
        payload = (payloads[row] if payloads else None) or NO_PAYLOAD
        try:
            first, *others = _frame_items(request.items[row], path, payload)
        except InvalidInputError as error:
            errors[row] = error
            continue
        request.items[row].CopyFrom(first)
        for item in others:
            video_of[len(request.items)] = row
            request.items.append(item)
        limits.RAW_ITEMS.check(len(request.items))
    return video_of


def _frame_items(video: pb.IndexItem, path: Path, payload: Payload) -> list[pb.IndexItem]:
    from ndcmh.features.video import sample_frames  # loads FFmpeg

    if not video.key:
        raise InvalidInputError(
            "a video needs a key and not a number, since its frames are stored as KEY#t=SECONDS"
        )
    payload = replace(payload, uri=payload.uri or path.absolute().as_uri())
    items = []
    for time_s, jpeg in sample_frames(path):
        item = pb.IndexItem()
        item.CopyFrom(video)
        item.key = frame_name(video.key, time_s)
        item.raw.file = jpeg
        item.payload.CopyFrom(wire.payload_message(frame_payload(payload, time_s)))
        items.append(item)
    return items
