"""From a device's Index request to one atomic write at the cloud. A bad item fails alone."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ndcmh.core.arrays import Bytes
from ndcmh.core.items import Items
from ndcmh.core.records import Records
from ndcmh.encoding import inputs
from ndcmh.encoding.inputs import ItemErrors
from ndcmh.errors import InvalidInputError
from ndcmh.protocol import wire
from ndcmh.protocol.status import error_message
from ndcmh.runtime.calls import Call
from ndcmh.v1 import cloud_pb2
from ndcmh.v1 import fog_pb2 as pb
from ndcmh.v1.types_pb2 import Receipt
from ndcmh_fog.encoder import ITEM_BYTES, Encoder, encode_rows
from ndcmh_fog.index_checks import CheckedRequest, original_of
from ndcmh_fog.routes import Route
from ndcmh_fog.uplink import Uplink

_SKIPPED_AT_FIRST = error_message(
    InvalidInputError(
        "the item was not stored when this request_id was first sent; send it under a new one"
    )
)


class _Encoded(NamedTuple):
    """The positions of the items that were encoded in one modality, and their codes."""

    rows: list[int]
    codes: Bytes


async def store(
    checked: CheckedRequest, route: Route, encoder: Encoder, cloud: Uplink, call: Call
) -> pb.IndexReply:
    """Encode the good items with the route's model, and write them."""
    route.check_version(checked.request)
    errors = dict(checked.errors)
    modalities = _modalities(checked, route)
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
        errors |= await _half_failed_items(checked, route, modalities, errors, cloud)
    call.hold(checked.writing_bytes)
    upsert = _upsert_request(checked, tables, errors)
    upsert.modality = upsert.modality or route.binding.targets[0]
    return reply(await cloud.upsert_route(route, upsert), errors)


def _modalities(checked: CheckedRequest, route: Route) -> list[str]:
    """Return each item's modality: its own, or else the request's."""
    request = checked.request
    given = [item.modality for item in checked.items]
    inputs.check_code_model(route.model.version, request.model, checked.raws)
    others = [raw for raw, own in zip(checked.raws, given, strict=True) if not own]
    common = inputs.choose_modality(route.intake, request.modality, others)
    route.check_modality(common)
    if not common and "code" in map(inputs.kind_of, others):
        raise InvalidInputError("name the modality that these codes belong to")
    return [own or common for own in given]


async def _encode_table(
    route: Route,
    modality: str,
    messages: Mapping[int, pb.RawItem],
    errors: ItemErrors,
    encoder: Encoder,
    call: Call,
) -> _Encoded:
    """Encode items, and keep only the memory of their codes. Those that fail go to `errors`."""
    held_before = call.held_bytes
    readings, unread = await encoder.read(route.model, modality, messages, call, storing=True)
    errors |= unread
    rows, queries = await encode_rows(route.model, modality, readings, errors, call, storing=True)
    call.release(down_to=held_before)
    call.hold(len(messages) * ITEM_BYTES)
    return _Encoded(rows, queries.codes)


async def _half_failed_items(
    checked: CheckedRequest, route: Route, modalities: list[str], errors: ItemErrors, cloud: Uplink
) -> ItemErrors:
    """Return errors for the good rows of items that would be left half new and half old.

    That is an item of several modalities, one of which failed while the cloud holds an older row
    of it.
    """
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
    held_back = ItemErrors()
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
    checked: CheckedRequest, tables: Mapping[str, _Encoded], errors: ItemErrors
) -> cloud_pb2.UpsertRequest:
    origin = cloud_pb2.Origin(digest=checked.digest, skipped=sorted(errors))
    upsert = cloud_pb2.UpsertRequest(request_id=checked.request.request_id, origin=origin)
    for modality, table in tables.items():
        kept = [position for position, row in enumerate(table.rows) if row not in errors]
        if not kept:
            continue
        if upsert.modality:
            message = upsert.more_tables[modality]
        else:
            upsert.modality = modality
            message = upsert.items
        rows = [table.rows[position] for position in kept]
        _fill_items(message, checked, rows, table.codes[kept])
    return upsert


def _fill_items(
    message: cloud_pb2.Items, checked: CheckedRequest, rows: list[int], codes: Bytes
) -> None:
    tags, fields = [checked.tags[row] for row in rows], [checked.fields[row] for row in rows]
    items = Items.of(checked.ids[rows], codes, tags, None, fields if any(fields) else None)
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
                payload.data = inputs.content_bytes(original_of(checked.items[row]))[1]


def reply(receipt: Receipt, errors: ItemErrors) -> pb.IndexReply:
    """Return the reply, with an error for each item that the committed write skipped.

    On a repeat, that write is the first attempt's, and `errors` may no longer say why.
    """
    answer = pb.IndexReply(receipt=receipt)
    for row in receipt.skipped:
        answer.item_errors[row].CopyFrom(errors.get(row, _SKIPPED_AT_FIRST))
    return answer
