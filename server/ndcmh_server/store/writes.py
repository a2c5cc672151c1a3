"""A write, and the rows that it changes."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ndcmh.core.arrays import Ids
from ndcmh.core.codes import key_ids
from ndcmh.core.items import NO_PAYLOAD, Items
from ndcmh.core.limits import MIB
from ndcmh.core.records import Receipt, Records
from ndcmh.core.sources import UNKNOWN
from ndcmh.errors import AlreadyExistsError
from ndcmh_server.catalog import Catalog
from ndcmh_server.shards.shard import Changes
from ndcmh_server.state import State
from ndcmh_server.store import blobs, database, metadata
from ndcmh_server.store.bucket import Bucket

MODEL_PIECE = 4 * MIB
GROWTH = 3  # new rows go to the WAL and to the main file, and leave gaps in their pages
ROWS_AT_ONCE = 20_000
DETAIL_ROW_BYTES = 60  # what a key's or payload's row takes on the disk beyond its data


class Request(NamedTuple):
    """A caller's name for a write, and a digest of what it asked.

    `skipped` is kept with its receipt: the positions of the items that a fog node left out.
    """

    id: str
    fingerprint: int
    skipped: Sequence[int] = ()

    @property
    def number(self) -> int:
        return int(key_ids([self.id])[0])


class Outcome(NamedTuple):
    """What a request is told, each time that it is made."""

    receipt: Receipt
    skipped: Sequence[int] = ()


@dataclass
class Write:
    """Everything that one sequence number changes."""

    catalog: Catalog
    changes: Changes = field(default_factory=dict)
    # By table, for the items to upsert. Those of other tables keep their keys and payloads.
    details: Mapping[int, Records] = field(default_factory=dict)
    model_file: tuple[str, bytes] | None = None  # a version in `catalog`, and its file
    size_bytes: int = 0  # about how much an upsert, an edit or a model adds to the store
    copies: Collection[int] = ()  # the tables in `changes` that only repeat a delete or an edit
    changed: int | None = None  # for the receipt, if it is not the change in the tables' counts

    @property
    def disk_bytes(self) -> int:
        """The room that committing it takes: in the WAL, and again in the main file."""
        deletes = (ids for ids in self.changes.values() if not isinstance(ids, Items))
        return GROWTH * self.size_bytes + 2 * sum(ids.nbytes for ids in deletes)


class Entry(NamedTuple):
    """A write as it is committed."""

    request: Request
    write: Write
    receipt: Receipt


def read_outcome(connection: sqlite3.Connection, request: Request) -> Outcome | None:
    """Return what this request was already told, if anything."""
    for data in Bucket(connection, "requests").get([request.number]).values():
        _, fingerprint, sequence, epoch, changed, *skipped = json.loads(data)
        if fingerprint != request.fingerprint:
            raise AlreadyExistsError(f"the request id {request.id!r} was used for another write")
        return Outcome(Receipt(sequence, epoch, changed), skipped)
    return None


def put_entries(
    connection: sqlite3.Connection,
    entries: Sequence[Entry],
    before: State,
    after: State,
    *,
    put_off_deletes: bool = False,
) -> bool:
    """Write the steps from `before` to `after`, inside the caller's transaction.

    With `put_off_deletes`, deleted items' keys and payloads are left to `cleanup`. Return
    whether any were.
    """
    _put_receipts(connection, [entry for entry in entries if entry.request.id])
    for owner, number, value in metadata.differences(before, after):
        metadata.write(connection, owner, number, value)
    if after.catalog is not before.catalog:
        for owner in before.catalog.numbers - after.catalog.numbers:
            Bucket(connection, "facts", owner).remove_range()
            metadata.write(connection, owner, metadata.DROPPED, True)
    unfinished: dict[int, list[int]] = {}
    for _, write, receipt in entries:
        if write.model_file:
            version, data = write.model_file
            pieces = ((at, data[at : at + MODEL_PIECE]) for at in range(0, len(data), MODEL_PIECE))
            model = Bucket(connection, "models", write.catalog.models[version].number)
            model.remove_range()  # publishing a damaged one again mends it
            model.put(pieces)
        for table, change in write.changes.items():
            Bucket(connection, "log", table).put([(receipt.sequence, blobs.encode_change(change))])
            if isinstance(change, Items):
                if (records := write.details.get(table)) is not None:
                    _put_keys(Bucket(connection, "keys", table), records)
                    _put_payloads(Bucket(connection, "payloads", table), records)
            elif put_off_deletes:
                unfinished.setdefault(table, []).append(receipt.sequence)
            else:
                _remove_details(connection, table, change)
    for table, sequences in unfinished.items():
        metadata.write(connection, table, metadata.DELETED, sequences)
    return bool(unfinished)


def _put_receipts(connection: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    requests, now = Bucket(connection, "requests"), int(time.time())
    records = {
        request.number: json.dumps([now, request.fingerprint, *receipt, *request.skipped]).encode()
        for request, _, receipt in entries
    }
    if len(records) < len(entries) or requests.get(records):
        raise AlreadyExistsError("the request id was used before")
    requests.put(records.items())


def _remove_details(connection: sqlite3.Connection, table: int, ids: Ids) -> None:
    for name in database.DETAILS:
        Bucket(connection, name, table).remove(ids)


def _slices(records: Records) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the rows and ids of items, a few at a time. They are in id order, as SQLite likes."""
    order = np.argsort(records.ids, kind="stable")
    for start in range(0, len(order), ROWS_AT_ONCE):
        rows = order[start : start + ROWS_AT_ONCE]
        yield rows.tolist(), records.ids[rows].tolist()


def _put_keys(bucket: Bucket, records: Records) -> None:
    if not (keys := records.keys):
        return
    for rows, ids in _slices(records):
        pairs = [(n, keys[row].encode()) for row, n in zip(rows, ids, strict=True) if keys[row]]
        stored, new = bucket.get([number for number, _ in pairs]), dict[int, bytes]()
        for number, key in pairs:
            if (taken := stored.get(number) or new.setdefault(number, key)) != key:
                raise AlreadyExistsError(
                    f"the keys {key.decode()!r} and {taken.decode()!r} have the same id; rename one"
                )
        bucket.put(new.items())


def _put_payloads(bucket: Bucket, records: Records) -> None:
    """Replace the items' payloads and sources, which share a row."""
    if not records.payloads and records.sources is None:
        return bucket.remove(records.ids)
    payloads = records.payloads or [NO_PAYLOAD] * len(records)
    sources = [UNKNOWN] * len(records) if records.sources is None else records.sources.tolist()
    for rows, ids in _slices(records):
        last_rows = dict(zip(ids, rows, strict=True))
        bare = {
            n for n, row in last_rows.items() if not sources[row] and payloads[row] is NO_PAYLOAD
        }
        bucket.remove(np.fromiter(bare, np.uint64))
        bucket.put(
            (number, blobs.encode_payload(payloads[row], sources[row]))
            for number, row in last_rows.items()
            if number not in bare
        )
    return None
