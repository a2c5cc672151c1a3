"""Conversion of the requests that edit or delete items, which are named or match a filter."""

import json
from typing import Any

from ndcmh.core import limits
from ndcmh.core.arrays import Ids
from ndcmh.core.edits import Edit, filter_to_change
from ndcmh.core.items import Payload
from ndcmh.core.names import Names, ids_and_keys
from ndcmh.core.query import TagFilter, Where, as_tags
from ndcmh.errors import InvalidInputError
from ndcmh.protocol import wire
from ndcmh.v1 import cloud_pb2 as pb
from ndcmh.v1.types_pb2 import Payload as PayloadMessage

Chosen = Ids | TagFilter


def chosen_fields(names: Names | None, where: Where) -> dict[str, Any]:
    """Return the fields of a request that say which items it changes."""
    chosen = filter_to_change(names is not None, where)
    if names is None:
        return {"filter": wire.filter_message(chosen)}
    return {"ids": ids_and_keys(names)[0].tobytes()}


def read_chosen(request: pb.DeleteRequest | pb.EditRequest) -> Chosen:
    """Return the ids that a request names, or its filter."""
    ids = wire.read_named(request, limits.BATCH_ITEMS)
    if not request.HasField("filter"):
        return ids
    return filter_to_change(len(ids) > 0, wire.read_filter(request.filter) or TagFilter()) or ids


def edit_fields(edit: Edit) -> dict[str, Any]:
    """Return the fields of an EditRequest that say what it changes."""
    values = {name: value for name, value in edit.fields.items() if value is not None}
    return {
        "clear_tags": edit.tags is not None,
        "remove_tags": edit.remove_tags,
        "add_tags": [tag for tag in edit.tags or () if tag not in edit.remove_tags]
        + [*edit.add_tags],
        "set_fields": wire.field_messages(values),
        "remove_fields": [name for name in edit.fields if name not in values],
        "payload": None if edit.payload is None else wire.payload_message(edit.payload),
        "uri": edit.uri,
        "metadata_json": wire.payload_message(Payload(metadata=edit.metadata)).metadata_json,
    }


def read_edit(request: pb.EditRequest) -> Edit:
    """Return the checked change that a request asks for."""
    names = request.remove_tags, request.add_tags, request.set_fields, request.remove_fields
    limits.EDIT_NAMES.check(sum(map(len, names)))
    values = wire.read_field_values(request.set_fields)
    if twice := values.keys() & request.remove_fields:
        raise InvalidInputError(f"the field {min(twice)!r} is both set and removed; do only one")
    wire.check_payload(PayloadMessage(uri=request.uri, metadata_json=request.metadata_json))
    return Edit.of(
        tags=() if request.clear_tags else None,
        remove_tags=request.remove_tags,
        add_tags=[wire.check_name(tag, "tag") for tag in as_tags(request.add_tags)],
        fields={**dict.fromkeys(request.remove_fields), **values},
        payload=wire.check_payload(request.payload) if request.HasField("payload") else None,
        uri=request.uri if request.HasField("uri") else None,
        metadata=json.loads(request.metadata_json or "{}"),
    )
