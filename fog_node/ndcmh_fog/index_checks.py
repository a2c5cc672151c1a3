"""Checking the names, tags, fields and payloads of an Index request, before any model sees it."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core import limits
from ndcmh.core.arrays import Ids
from ndcmh.core.codes import key_ids
from ndcmh.core.unicode import composed
from ndcmh.encoding import inputs
from ndcmh.encoding.inputs import ItemErrors
from ndcmh.errors import InvalidInputError
from ndcmh.protocol import wire
from ndcmh.protocol.status import error_message
from ndcmh.runtime.calls import Call
from ndcmh.runtime.streams import REQUEST_COPIES
from ndcmh.v1 import fog_pb2 as pb
from ndcmh_fog.uplink import COPIES

INLINE_BYTES = 200_000  # a request that holds more is checked in a thread
CHECKING_BYTES = 128 * limits.MIB  # copies of the largest item, or its metadata while parsed
ITEM_COPIES = 3  # made of one item at a time, whose memory the allocator then keeps
TAG_BYTES = 200  # a tag of an item: in the request, as a string, and in the arrays that index it


class CheckedRequest(NamedTuple):
    """A request, with what is known of it whatever the model. Each list or array is by item."""

    request: pb.IndexRequest
    digest: int  # by which the cloud knows a repeat
    writing_bytes: int  # the memory of the write, beyond the two copies that a call holds
    items: list[pb.IndexItem]
    raws: list[pb.RawItem]
    keys: list[str]
    tags: list[list[str]]
    fields: list[dict[str, float]]
    ids: Ids
    sources: Ids
    errors: ItemErrors


async def check_request(request: pb.IndexRequest, call: Call) -> CheckedRequest:
    """Find the items that the cloud would refuse, since it would refuse their whole batch."""
    limits.NAME_BYTES.check(len(request.request_id.encode()))
    request_memory_bytes = call.held_bytes
    items = request.items[:]
    tags = [item.tags for item in items]
    call.hold(TAG_BYTES * (sum(map(len, tags)) + sum(len(item.fields) for item in items)))
    if request_memory_bytes <= INLINE_BYTES:
        return _check_items(request, items, tags, call)
    n_bytes = min(CHECKING_BYTES, 20 * request_memory_bytes)
    return await call.in_thread(n_bytes, lambda: _check_items(request, items, tags, call))


def _check_items(
    request: pb.IndexRequest, items: list[pb.IndexItem], tag_fields: list[Any], call: Call
) -> CheckedRequest:
    raws = [item.raw for item in items]
    keys = [item.key for item in items]
    tags = [field[:] for field in tag_fields]
    errors = _tag_errors(tags)
    store_items = request.store_items
    stored_bytes = call.request_bytes
    largest_bytes = 0
    item_sources = []
    fields: list[dict[str, float]] = [{}] * len(items)
    for row, (item, key) in enumerate(zip(items, keys, strict=True)):
        kind, content = inputs.content_bytes(original_of(item))
        item_sources.append(inputs.source_of_content(kind, content) or item.source)
        if not store_items:
            stored_bytes -= len(content)
        try:
            _check_name(item, key)
            if item.fields:
                fields[row] = wire.read_field_values(item.fields)
            data = _payload_data(item, content if store_items and kind else None)
            largest_bytes = max(largest_bytes, len(content), len(data))
        except InvalidInputError as error:
            errors[row] = error_message(error)
    numbers = np.array([item.id for item in items], np.uint64)
    ids = np.where(np.fromiter(map(bool, keys), bool), key_ids(keys), numbers)
    writing_bytes = (COPIES - REQUEST_COPIES) * stored_bytes + ITEM_COPIES * largest_bytes
    return CheckedRequest(
        request=request,
        digest=request.fingerprint if request.HasField("fingerprint") else call.fingerprint,
        writing_bytes=writing_bytes,
        items=items,
        raws=raws,
        keys=keys,
        tags=tags,
        fields=fields,
        ids=ids,
        sources=np.array(item_sources, np.uint64),
        errors=errors,
    )


def original_of(item: pb.IndexItem) -> pb.RawItem:
    """Return the item as it was before any hashing on the device, as far as that was sent."""
    return item.original if item.HasField("original") else item.raw


def _tag_errors(tags: list[list[str]]) -> ItemErrors:
    bad_tags = {}
    for tag in set(chain.from_iterable(tags)):
        try:
            wire.check_name(composed(tag), "tag")  # as it is stored, which may be longer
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
