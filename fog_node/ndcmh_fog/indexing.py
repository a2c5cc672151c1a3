"""From a device's Index request to one atomic write at the cloud. A bad item fails alone."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core import limits, sources
from ndcmh.core.arrays import Bytes, Ids
from ndcmh.core.codes import key_ids
from ndcmh.core.items import Items
from ndcmh.core.records import Records
from ndcmh.errors import InvalidInputError
from ndcmh.protocol import wire
from ndcmh.protocol.status import error_message
from ndcmh.runtime.calls import Call
from ndcmh.v1 import cloud_pb2
from ndcmh.v1 import fog_pb2 as pb
from ndcmh.v1.types_pb2 import Receipt
from ndcmh_fog import encoding
from ndcmh_fog.encoder import ITEM_BYTES, Encoder, encode_rows
from ndcmh_fog.encoding import Errors
from ndcmh_fog.routes import Route
from ndcmh_fog.uplink import COPIES, Uplink

INLINE_BYTES = 200_000  # a request that holds more is checked in a thread
CHECKING_BYTES = 128 * limits.MIB  # copies of the largest item, or its metadata while parsed
ITEM_COPIES = 3  # made of one item at a time, whose memory the allocator then keeps
TAG_BYTES = 200  # a tag of an item: in the request, as a string, and in the arrays that index it


class Checked(NamedTuple):
    """A request, with what is known of it whatever the model. The columns have a row per item."""

    request: pb.IndexRequest
    digest: int  # by which the cloud knows a repeat
    writing_bytes: int  # the memory of the write, beyond the two copies that a call holds
    items: list[pb.IndexItem]
    raws: list[pb.RawItem]
    keys: list[str]
    tags: list[list[str]]
    ids: Ids
    sources: Ids
    errors: Errors


class _Table(NamedTuple):
    """The positions of the items that were encoded in one modality, and their codes."""

    rows: list[int]
    codes: Bytes


async def check(request: pb.IndexRequest, call: Call) -> Checked:
    """Find the items that the cloud would refuse, since it would refuse their whole batch."""
    limits.NAME_BYTES.check(len(request.request_id.encode()))
    items, request_bytes = request.items[:], call.held_bytes
    tags = [item.tags for item in items]
    call.hold(TAG_BYTES * sum(map(len, tags)))
    if request_bytes <= INLINE_BYTES:
        return _checked(request, items, tags, call)
    n_bytes = min(CHECKING_BYTES, 20 * request_bytes)
    return await call.in_thread(n_bytes, lambda: _checked(request, items, tags, call))


def _checked(
    request: pb.IndexRequest, items: list[pb.IndexItem], tag_fields: list[Any], call: Call
) -> Checked:
    digest, stored_bytes = call.fingerprint, call.request_bytes
    raws, keys = [item.raw for item in items], [item.key for item in items]
    tags = [field[:] for field in tag_fields]
    errors = _tag_errors(tags)
    item_sources, largest_bytes, store_items = [], 0, request.store_items
    for row, (item, key, raw) in enumerate(zip(items, keys, raws, strict=True)):
        kind, content = _content(raw)
        is_raw = kind not in ("", "code")
        item_sources.append(sources.source_of(kind, content) if is_raw else sources.UNKNOWN)
        if not store_items:
            stored_bytes -= len(content)
        try:
            _check_name(item, key)
            data = _payload_data(item, content if store_items and kind else None)
            largest_bytes = max(largest_bytes, len(content), len(data))
        except InvalidInputError as error:
            errors[row] = error_message(error)
    numbers = np.array([item.id for item in items], np.uint64)
    ids = np.where(np.fromiter(map(bool, keys), bool), key_ids(keys), numbers)
    digests = np.array(item_sources, np.uint64)
    writing_bytes = (COPIES - 2) * stored_bytes + ITEM_COPIES * largest_bytes
    return Checked(request, digest, writing_bytes, items, raws, keys, tags, ids, digests, errors)


def _content(raw: pb.RawItem) -> tuple[str, bytes]:
    """Return an item's kind and its bytes."""
    kind = encoding.kind_of(raw)
    if kind == "text":
        return kind, raw.text.encode()
    return kind, getattr(raw, kind) if kind else b""


def _tag_errors(tags: list[list[str]]) -> Errors:
    bad_tags = {}
    for tag in set(chain.from_iterable(tags)):
        try:
            wire.check_name(tag, "tag")
        except InvalidInputError as error:
            bad_tags[tag] = error_message(error)
    return {row: bad_tags[tag] for row, own in enumerate(tags) for tag in own if tag in bad_tags}


def _check_name(item: pb.IndexItem, key: str) -> None:
    if key:
        limits.KEY_BYTES.check(len(key.encode()))
    elif not item.HasField("id"):
        raise InvalidInputError("the item needs an id, or a key that is not empty")


def _payload_data(item: pb.IndexItem, stored_content: bytes | None) -> bytes:
    """Return the data of the item's payload, once all the payload is checked."""
    if not item.HasField("payload"):
        return b""
    data = wire.check_payload(item.payload).data
    if data and stored_content is not None and data != stored_content:
        raise InvalidInputError(
            f"store_items would replace the payload's {len(data):,} bytes of data with the item; "
            "leave one of them out, or move the data to the payload's metadata"
        )
    return data


async def store(
    checked: Checked, route: Route, encoder: Encoder, cloud: Uplink, call: Call
) -> pb.IndexReply:
    """Encode the good items with the route's model, and write them."""
    errors, modalities = dict(checked.errors), _modalities(checked, route)
    messages = defaultdict[str, dict[int, pb.RawItem]](dict)
    for row, modality in enumerate(modalities):
        if row not in errors:
            messages[modality][row] = checked.raws[row]
    tables = {}
    for modality, own in messages.items():
        try:
            route.check_modality(modality)
        except InvalidInputError as error:
            errors |= dict.fromkeys(own, error_message(error))
        else:
            tables[modality] = await _encode_table(route, modality, own, errors, encoder, call)
    if errors:
        errors |= await _held_back(checked, route, modalities, errors, cloud)
    call.hold(checked.writing_bytes)
    upsert = _upsert_request(checked, tables, errors)
    upsert.modality = upsert.modality or route.binding.targets[0]
    return reply(await cloud.upsert_route(route, upsert), errors)


def _modalities(checked: Checked, route: Route) -> list[str]:
    """Return each item's modality: its own, or else the request's."""
    request, given = checked.request, [item.modality for item in checked.items]
    encoding.check_code_model(route.model, request.model, checked.raws)
    others = [raw for raw, own in zip(checked.raws, given, strict=True) if not own]
    common = encoding.choose_modality(route.model, request.modality, others)
    route.check_modality(common)
    if not common and "code" in map(encoding.kind_of, others):
        raise InvalidInputError("name the modality that these codes belong to")
    return [own or common for own in given]


async def _encode_table(
    route: Route,
    modality: str,
    messages: Mapping[int, pb.RawItem],
    errors: Errors,
    encoder: Encoder,
    call: Call,
) -> _Table:
    """Encode items, and keep only the memory of their codes. Those that fail go to `errors`."""
    held_before = call.held_bytes
    readings, unread = await encoder.read(route.model, modality, messages, call)
    errors |= unread
    rows, queries = await encode_rows(route.model, modality, readings, errors, call)
    call.release(down_to=held_before)
    call.hold(len(messages) * ITEM_BYTES)
    return _Table(rows, queries.codes)


async def _held_back(
    checked: Checked, route: Route, modalities: list[str], errors: Errors, cloud: Uplink
) -> Errors:
    """Return errors for the good rows of each item that would keep an old row where one failed."""
    ids = checked.ids.tolist()
    good_rows = defaultdict[int, list[int]](list)
    for row, item_id in enumerate(ids):
        if row not in errors:
            good_rows[item_id].append(row)
    failed_ids = defaultdict[str, list[int]](list)
    for row in errors:
        written = {modalities[good] for good in good_rows.get(ids[row], ())}
        has_name = checked.keys[row] or checked.items[row].HasField("id")
        if has_name and written and modalities[row] not in written:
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
        kept = [position for position, row in enumerate(table.rows) if row not in errors]
        if kept:
            message = upsert.more_tables[modality] if upsert.modality else upsert.items
            upsert.modality = upsert.modality or modality
            _fill(message, checked, [table.rows[position] for position in kept], table.codes[kept])
    return upsert


def _fill(message: cloud_pb2.Items, checked: Checked, rows: list[int], codes: Bytes) -> None:
    items = Items.of(checked.ids[rows], codes, [checked.tags[row] for row in rows], None)
    keys = [checked.keys[row] for row in rows]
    message.CopyFrom(wire.items_message(Records(items, keys, sources=checked.sources[rows])))
    # Payloads go from message to message, since as Records they would be one more copy.
    payloads = [checked.items[row].payload for row in rows]
    store_items = checked.request.store_items
    if store_items or any(payload.ListFields() for payload in payloads):
        message.payloads.extend(payloads)
    if store_items:
        for row, payload in zip(rows, message.payloads, strict=True):
            if not payload.data:
                payload.data = _content(checked.raws[row])[1]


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
