"""An item as the page shows it: its name, caption, tags and date, and where its pictures are."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

from ndcmh.core.frames import split_frame_name
from ndcmh.core.items import Payload
from ndcmh.errors import NotFoundError, PermissionDeniedError
from ndcmh_cli.web.media import Folders, Media

CAPTION_BYTES = 8000
TIME = "time"  # the field that `ndcmh index` fills in

Json = dict[str, Any]


class Row(NamedTuple):
    """What one table holds of an item."""

    modality: str
    id: int
    key: str
    tags: Sequence[str]
    fields: Mapping[str, float]
    payload: Payload


def card_of(rows: Sequence[Row], folders: Folders) -> Json:
    """Describe the first row. The item's other rows give the caption or picture that it lacks.

    Ids are strings, since JavaScript would round them.
    """
    own = rows[0]
    name, time_s = split_frame_name(own.key)
    card: Json = {
        "id": str(own.id),
        "modality": own.modality,
        "name": name or str(own.id),
        "time_s": time_s,
        "tags": list(own.tags),
        "taken_at": own.fields.get(TIME),
        "caption": "",
        "media": None,
        "problem": "",
    }
    for row in rows:
        media = None
        try:
            media = folders.media_of(row.payload)
        except (PermissionDeniedError, NotFoundError) as error:
            card["problem"] = card["problem"] or str(error)
        if media and not card["media"]:
            card["media"] = _addresses(row, media)
        if not (media and media.data):
            card["caption"] = card["caption"] or text_of(row.payload)
    return card


def text_of(payload: Payload) -> str:
    """Return the start of a payload's data, or "" if that is no text."""
    try:
        payload.data.decode()
    except UnicodeDecodeError:
        return ""
    return payload.data[:CAPTION_BYTES].decode(errors="ignore")


def _addresses(row: Row, media: Media) -> Json:
    query = urlencode({"modality": row.modality, "v": media.version})
    forms = ("file",) if media.medium == "audio" else ("file", "thumbnail", "large")
    return {"medium": media.medium} | {form: f"/items/{row.id}/{form}?{query}" for form in forms}
