"""The writes that change stored items: deletes and edits.

Both are logged as their outcome, the ids to delete or the items to upsert, so replaying the log
needs no filter and does no harm twice. A plan that reads items must have its commit to itself.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ndcmh.core import limits
from ndcmh.core.arrays import Ids, distinct
from ndcmh.core.edits import Edit
from ndcmh.core.items import Items, Payload
from ndcmh.core.query import TagFilter
from ndcmh.core.records import Records
from ndcmh.protocol import wire
from ndcmh.protocol.edits import Chosen
from ndcmh.runtime.calls import Call
from ndcmh_server import memory, reading
from ndcmh_server.cloud import Cloud
from ndcmh_server.shards.shard import Shard
from ndcmh_server.snapshot import in_thread
from ndcmh_server.state import State
from ndcmh_server.store.writes import DETAIL_ROW_BYTES, Write

NAME_BYTES = 12  # of a tag or a field of an item, in the log


class _Targets(NamedTuple):
    """The ids to change in each table. `copies` are the tables of what rollouts left frozen."""

    ids: Mapping[int, Ids]
    copies: set[int]


async def _targets(
    cloud: Cloud, state: State, name: str, modality: str, chosen: Chosen
) -> _Targets:
    """Find the items in one table of a collection, or in all if `modality` is empty."""
    collection = state.catalog.resolve(name)
    state.catalog.check_writable(collection)
    modalities = [modality] if modality else list(collection.tables)
    own = {each: table for each in modalities if (table := collection.table(each))}
    copies = {
        table: each
        for copy in state.catalog.retired_copies(collection)
        for each, table in copy.tables.items()
        if each == modality or not modality
    }
    if not isinstance(chosen, TagFilter):
        return _Targets(dict.fromkeys([*own.values(), *copies], chosen), set(copies))
    ids = {table: await _matching(cloud, state, table, chosen) for table in own.values()}
    for table, each in copies.items():
        # A copy has the items' tags as they once were, and may have items that are no longer live.
        ids[table] = await _matching(cloud, state, table, chosen)
        if each in own:
            ids[table] = distinct(np.append(ids[table], ids[own[each]]))
    return _Targets({table: found for table, found in ids.items() if len(found)}, set(copies))


async def _matching(cloud: Cloud, state: State, table: int, where: TagFilter) -> Ids:
    found = await cloud.shards.each(Shard.matching_ids, state.sequence, table, where)
    limits.MATCHED_ITEMS.check(sum(map(len, found)))
    return np.concatenate(found)


async def plan_delete(
    cloud: Cloud, state: State, name: str, modality: str, chosen: Chosen
) -> Write:
    """Return the write that deletes the chosen items of a collection."""
    ids, copies = await _targets(cloud, state, name, modality, chosen)
    return Write(state.catalog, ids, copies=copies)


async def plan_edit(
    cloud: Cloud, state: State, name: str, modality: str, chosen: Chosen, edit: Edit, call: Call
) -> Write:
    """Return the write that edits the chosen items of a collection. `call` holds its memory."""
    targets = await _targets(cloud, state, name, modality, chosen)
    changes, details = dict[int, Items](), dict[int, Records]()
    n_found = n_bytes = 0
    for table, ids in targets.ids.items():
        items = await reading.read_items(cloud.shards, state, table, ids)
        if not len(items):
            continue
        if table not in targets.copies:
            n_found += len(items)
        n_names = int(items.name_counts().sum()) + len(items) * edit.n_set
        n_bytes += items.ids.nbytes + items.codes.nbytes + NAME_BYTES * n_names
        call.hold(memory.edit_bytes(items, n_names))
        changes[table] = await in_thread(edit.applied_to, items)
        if edit.changes_payloads:
            details[table], n_payload_bytes = await _edit_payloads(cloud, table, items, edit, call)
            n_bytes += n_payload_bytes + DETAIL_ROW_BYTES * len(items)
    return Write(
        state.catalog, changes, details, size_bytes=n_bytes, copies=targets.copies, changed=n_found
    )


async def _edit_payloads(
    cloud: Cloud, table: int, items: Items, edit: Edit, call: Call
) -> tuple[Records, int]:
    """Return the items with their new payloads and old sources, and about the payloads' bytes."""
    with cloud.snapshot(with_rows=True) as snapshot, reading.naming_damage(snapshot.state):
        old = await reading.read_details(snapshot, ["payloads"], table, items.ids, call)
    added_bytes = len(items) * _size(edit.applied_to_payload(Payload()))
    limits.MESSAGE_BYTES.check(added_bytes)
    call.hold(memory.details_bytes(["payloads"], len(items), added_bytes))

    def edited() -> tuple[Records, int]:
        payloads = [_checked(edit.applied_to_payload(each)) for each in old.payloads or ()]
        return Records(items, None, payloads, old.sources), sum(map(_size, payloads))

    return await in_thread(edited)


def _checked(payload: Payload) -> Payload:
    """Return a payload as an upsert would store it, if that would take it."""
    rest = wire.check_payload(wire.payload_message(Payload(b"", payload.uri, payload.metadata)))
    return Payload(payload.data, rest.uri, rest.metadata) if payload.data else rest


def _size(payload: Payload) -> int:
    return len(payload.data) + len(payload.uri) + len(wire.metadata_text(payload.metadata))
