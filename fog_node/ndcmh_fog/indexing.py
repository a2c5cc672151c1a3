"""From a device's Index request to one atomic write at the cloud. A bad item fails alone."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ndcmh import limits, sources
from ndcmh.arrays import Bytes, Ids
from ndcmh.codes import key_ids
from ndcmh.errors import InvalidInputError
from ndcmh.items import Items
from ndcmh.records import Records
from ndcmh.rpc import wire
from ndcmh.rpc.calls import Call
from ndcmh.rpc.status import error_message
from ndcmh.v1 import cloud_pb2
from ndcmh.v1 import fog_pb2 as pb
from ndcmh.v1.types_pb2 import Receipt
from ndcmh_fog import encoding
from ndcmh_fog.encoder import ITEM_BYTES, Encoder, encode_rows
from ndcmh_fog.encoding import Errors
from ndcmh_fog.routes import Route
from ndcmh_fog.uplink import Uplink

INLINE_BYTES = 200_000  # a request that holds more is checked in a thread
CHECKING_BYTES = 128 * limits.MIB  # copies of the largest item, or its metadata while parsed
TAG_BYTES = 200  # a tag of an item: in the request, as a string, and in the arrays that index it


class Checked(NamedTuple):
    """A request, with what is known of it whatever the model. The arrays have a row per item."""

    request: pb.IndexRequest
    digest: int  # by which the cloud knows a repeat
    ids: Ids
    sources: Ids
    stored_bytes: list[int]  # of each item's key, tags and payload
    errors: Errors


class _Table(NamedTuple):
    """The positions of the items that were encoded in one modality, and their codes."""

    rows: list[int]
    codes: Bytes


async def check(request: pb.IndexRequest, call: Call) -> Checked:
    """Find the items that the cloud would refuse, since it would refuse their whole batch."""
    limits.NAME_BYTES.check(len(request.request_id.encode()))
    is_small = call.held_bytes <= INLINE_BYTES
    call.hold(TAG_BYTES * sum(len(item.tags) for item in request.items))
    if is_small:
        return _checked(request)
    return await call.in_thread(
        min(CHECKING_BYTES, 20 * call.held_bytes), lambda: _checked(request)
    )


def _checked(request: pb.IndexRequest) -> Checked:
    settings = request.collection, request.modality, request.store_items, request.model
    digest = hashlib.sha256(ascii(settings).encode())
    item_sources, stored_bytes, errors = [], [], Errors()
    for row, item in enumerate(request.items):
        data = item.SerializeToString()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
        kind, content = _content(item)
        is_encoded = kind in ("", "code")
        item_sources.append(sources.UNKNOWN if is_encoded else sources.source_of(kind, content))
        stored_bytes.append(len(data) if request.store_items else len(data) - len(content))
        try:
            _check_item(item, content if request.store_items and kind else None)
        except InvalidInputError as error:
            errors[row] = error_message(error)
    keys = [item.key for item in request.items]
    numbers = np.array([item.id for item in request.items], np.uint64)
    return Checked(
        request,
        int.from_bytes(digest.digest()[:8], "little"),
        np.where(np.fromiter(map(bool, keys), bool), key_ids(keys), numbers),
        np.array(item_sources, np.uint64),
        stored_bytes,
        errors,
    )


def _content(item: pb.IndexItem) -> tuple[str, bytes]:
    kind, content = encoding.raw_of(item.raw)
    return kind, content.encode() if kind == "text" else content


def _has_name(item: pb.IndexItem) -> bool:
    return bool(item.key) or item.HasField("id")


def _check_item(item: pb.IndexItem, stored_content: bytes | None) -> None:
    if not _has_name(item):
        raise InvalidInputError("the item needs an id, or a key that is not empty")
    limits.KEY_BYTES.check(len(item.key.encode()))
    for tag in item.tags:
        wire.check_name(tag, "tag")
    data = wire.check_payload(item.payload).data
    if data and stored_content is not None and data != stored_content:
        raise InvalidInputError(
            f"store_items would replace the payload's {len(data):,} bytes of data with the item; "
            "leave one of them out, or move the data to the payload's metadata"
        )


async def store(
    checked: Checked, route: Route, encoder: Encoder, cloud: Uplink, call: Call
) -> pb.IndexReply:
    """Encode the good items with the route's model, and write them."""
    request, errors = checked.request, dict(checked.errors)
    modalities = _modalities(request, route)
    tables = {}
    for modality in dict.fromkeys(modalities):
        rows = [row for row, own in enumerate(modalities) if own == modality and row not in errors]
        held_before = call.held_bytes
        table = await _encode_table(request, route, modality, rows, errors, encoder, call)
        call.release(down_to=held_before)
        call.hold(len(rows) * ITEM_BYTES)
        if table.rows:
            tables[modality] = table
    if errors:
        errors |= await _held_back(checked, route, modalities, errors, cloud)
    # The call holds two copies of the request already, of which one is spare by now.
    call.hold(2 * sum(n for row, n in enumerate(checked.stored_bytes) if row not in errors))
    upsert = _upsert_request(checked, tables, errors)
    upsert.modality = upsert.modality or route.binding.targets[0]
    return reply(await cloud.upsert_route(route, upsert), errors)


def _modalities(request: pb.IndexRequest, route: Route) -> list[str]:
    """Return each item's modality: its own, or else the request's."""
    encoding.check_code_model(route.model, request.model, (item.raw for item in request.items))
    others = [item.raw for item in request.items if not item.modality]
    common = encoding.choose_modality(route.model, request.modality, others)
    if common:
        route.check_modality(common)
    elif "code" in map(encoding.kind_of, others):
        raise InvalidInputError("name the modality that these codes belong to")
    return [item.modality or common for item in request.items]


async def _encode_table(
    request: pb.IndexRequest,
    route: Route,
    modality: str,
    rows: list[int],
    errors: Errors,
    encoder: Encoder,
    call: Call,
) -> _Table:
    """Encode the items at `rows`. Those that fail go to `errors`."""
    if modality:
        try:
            route.check_modality(modality)
        except InvalidInputError as error:
            errors |= dict.fromkeys(rows, error_message(error))
            rows = []
    messages = {row: request.items[row].raw for row in rows}
    readings, unread = await encoder.read(route.model, modality, messages, call)
    errors |= unread
    encoded, queries = await encode_rows(route.model, modality, readings, errors, call)
    return _Table(encoded, queries.codes)


async def _held_back(
    checked: Checked, route: Route, modalities: list[str], errors: Errors, cloud: Uplink
) -> Errors:
    """Return errors for the good rows of each item that would keep an old row where one failed."""
    ids, items = checked.ids.tolist(), checked.request.items
    good_rows = defaultdict[int, list[int]](list)
    for row, item_id in enumerate(ids):
        if row not in errors:
            good_rows[item_id].append(row)
    failed_ids = defaultdict[str, list[int]](list)
    for row in errors:
        written = {modalities[good] for good in good_rows.get(ids[row], ())}
        if written and modalities[row] not in written and _has_name(items[row]):
            failed_ids[modalities[row]].append(ids[row])
    held_back = Errors()
    for modality in route.binding.targets:
        if modality in failed_ids:
            error = InvalidInputError(
                f"the item's {modality!r} failed, and the cloud holds an older one, so the whole "
                f"item is unchanged; correct its {modality!r}, or delete the item first"
            )
            older = await cloud.get(route.binding.name, modality, failed_ids[modality])
            for item_id in older.ids.tolist():
                held_back |= dict.fromkeys(good_rows[item_id], error_message(error))
    return held_back


def _upsert_request(
    checked: Checked, tables: Mapping[str, _Table], errors: Errors
) -> cloud_pb2.UpsertRequest:
    origin = cloud_pb2.Origin(digest=checked.digest, skipped=sorted(errors))
    upsert = cloud_pb2.UpsertRequest(request_id=checked.request.request_id, origin=origin)
    for modality, table in tables.items():
        is_stored = np.array([row not in errors for row in table.rows])
        if not is_stored.any():
            continue
        message = upsert.more_tables[modality] if upsert.modality else upsert.items
        upsert.modality = upsert.modality or modality
        rows = [row for row in table.rows if row not in errors]
        items = [checked.request.items[row] for row in rows]
        coded = Items.of(checked.ids[rows], table.codes[is_stored], [i.tags for i in items], None)
        records = Records(coded, [item.key for item in items], sources=checked.sources[rows])
        message.CopyFrom(wire.items_message(records))
        _add_payloads(message, items, checked.request.store_items)
    return upsert


def _add_payloads(message: cloud_pb2.Items, items: Sequence[pb.IndexItem], store: bool) -> None:
    """Copy payloads from message to message, so that they are never all in memory a third time."""
    if not store and not any(item.payload.ListFields() for item in items):
        return
    for item in items:
        message.payloads.append(item.payload)
        if store and not item.payload.data:
            message.payloads[-1].data = _content(item)[1]


def reply(receipt: Receipt, errors: Errors) -> pb.IndexReply:
    """Report the items that the committed attempt skipped, for this one's reasons if any."""
    answer = pb.IndexReply(receipt=receipt)
    for row in receipt.skipped:
        answer.item_errors[row].CopyFrom(errors.get(row, _SKIPPED_AT_FIRST))
    return answer


_SKIPPED_AT_FIRST = error_message(
    InvalidInputError(
        "the item was not stored when this request_id was first sent; send it under a new one"
    )
)
