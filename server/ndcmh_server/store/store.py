"""Store: the one writer of a data folder."""

import json
import secrets
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ndcmh.codes import key_ids
from ndcmh.errors import AlreadyExistsError
from ndcmh.items import NO_PAYLOAD, Items
from ndcmh.limits import MIB
from ndcmh.records import Receipt, Records
from ndcmh_server.catalog import Catalog
from ndcmh_server.shard import Change, Changes
from ndcmh_server.state import State
from ndcmh_server.store import blobs, database
from ndcmh_server.store.database import explained
from ndcmh_server.store.reader import CATALOG, HEAD, Reader
from ndcmh_server.store.shelf import LAST_ID, Shelf

REMEMBERED_S = 24 * 3600
REMEMBERED_REQUESTS = 1_000_000
IDLE_READERS = 8
MODEL_PIECE = 4 * MIB
STEP_PAGES = 256  # housekeeping holds up a write for one such step at most


class Request(NamedTuple):
    """A caller's name for a write, and a digest of what it asked."""

    id: str
    fingerprint: int

    @property
    def number(self) -> int:
        return int(key_ids([self.id])[0])


@dataclass
class Write:
    """Everything that one sequence number changes."""

    catalog: Catalog
    changes: Changes = field(default_factory=dict)
    details: Records | None = None  # the keys and payloads of an upsert
    model_file: bytes | None = None  # of the model that `catalog` adds


class Entry(NamedTuple):
    """A write as it is committed."""

    request: Request
    write: Write
    receipt: Receipt


def write_fact(connection: sqlite3.Connection, owner: int, number: int, value: Any) -> None:
    Shelf(connection, "facts", owner).put([(number, json.dumps(value).encode())])


def begin_epoch(connection: sqlite3.Connection, sequence: int) -> None:
    write_fact(connection, 0, HEAD, {"epoch": secrets.token_hex(4), "sequence": sequence})


class Store:
    """Opens, or creates, a data folder. Any thread may call it; writes take turns."""

    def __init__(self, folder: Path) -> None:
        self.path, self.scratch = folder / database.FILE_NAME, folder / "scratch"
        self._turn, self._idle = threading.Lock(), list[sqlite3.Connection]()
        with ExitStack() as opened, explained():
            opened.callback(database.lock_folder(folder).release)
            if not self.path.exists():
                if self.path.with_name(f"{self.path.name}-wal").exists():
                    raise database.damaged(f"{self.path} is missing, but its log is there")
                with database.creating(self.path) as new:
                    begin_epoch(new, 0)
                    write_fact(new, 0, CATALOG, Catalog().to_json())
            self._connection = database.connect(self.path)
            opened.callback(self._connection.close)
            database.verify(self._connection, self.path)
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.execute("PRAGMA cache_size = -32768")
            shutil.rmtree(self.scratch, ignore_errors=True)  # backups that a crash cut short
            self._opened = opened.pop_all()

    def close(self) -> None:
        with self._turn:
            while self._idle:
                self._idle.pop().close()
            self._opened.close()

    def reader(self) -> Reader:
        """Begin a read of the store as it is now. Close it soon: it holds back the WAL."""
        try:
            connection = self._idle.pop()
        except IndexError:
            with explained():
                connection = database.connect(self.path, shared=True)
        return Reader(connection, self._take_back)

    def _take_back(self, connection: sqlite3.Connection) -> None:
        self._idle.append(connection) if len(self._idle) < IDLE_READERS else connection.close()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._turn, database.transaction(self._connection) as connection:
            yield connection

    def receipt_of(self, request: Request) -> Receipt | None:
        """Return the receipt that this request was already given, if any."""
        with self._turn, explained():
            found = Shelf(self._connection, "requests").get([request.number])
        for data in found.values():
            _, fingerprint, *receipt = json.loads(data)
            if fingerprint != request.fingerprint:
                raise AlreadyExistsError(
                    f"the request id {request.id!r} was used for another write"
                )
            return Receipt(*receipt)
        return None

    def commit(self, entries: Sequence[Entry], before: State, after: State) -> None:
        """Make the steps from `before` to `after` durable, or raise and change nothing."""
        with self._writing() as connection:
            _put_receipts(connection, [entry for entry in entries if entry.request.id])
            write_fact(connection, 0, HEAD, {"epoch": after.epoch, "sequence": after.sequence})
            for table, head in after.heads.items():
                if head is not before.heads.get(table):
                    write_fact(connection, table, HEAD, head._asdict())
            catalog = before.catalog
            for _, write, receipt in entries:
                if write.catalog is not catalog:
                    _put_catalog(connection, catalog, write.catalog, write.model_file)
                    catalog = write.catalog
                for table, change in write.changes.items():
                    logged = receipt.sequence, blobs.encode_change(change)
                    Shelf(connection, "log", table).put([logged])
                    _put_details(connection, table, change, write.details)

    def replace_chunks(self, table: int, first: int, stop: int | None, items: Items) -> None:
        """Make `items` the compacted form of the ids from `first` up to `stop` (None: the end)."""
        last = LAST_ID if stop is None else stop - 1
        with self._writing() as connection:
            if Shelf(connection, "facts", table).is_empty():  # dropped meanwhile
                return
            chunks, parts = Shelf(connection, "chunks", table), [items]
            if stop is not None and (blob := chunks.last_up_to(last)):
                straddling = blobs.decode_change(blob)
                if isinstance(straddling, Items):
                    parts.append(straddling.take((straddling.ids >= stop).nonzero()[0]))
            chunks.remove_range(first, last)
            chunks.put((int(part.ids[0]), blobs.encode_change(part)) for part in parts if len(part))

    def trim_log(self, table: int, sequence: int, most: int) -> bool:
        """Drop the oldest `most` log rows up to `sequence`. Return whether there may be more."""
        with self._writing() as connection:
            return Shelf(connection, "log", table).remove_range(0, sequence, most) == most

    def tidy(self) -> bool:
        """Forget some old requests and return some free pages. Return whether there is more."""
        with self._turn, explained():
            more = self._forget_requests()
            pages, free = (
                self._connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count")
            )
            if free <= max(8, pages // 16):
                return more
            self._connection.executescript(f"PRAGMA incremental_vacuum({STEP_PAGES})")
            return True

    def _forget_requests(self) -> bool:
        run = self._connection.execute
        newest = run("SELECT max(rowid) FROM requests").fetchone()[0]
        for rowid, data in run(
            "SELECT rowid, data FROM requests ORDER BY rowid LIMIT 1 OFFSET 255"
        ).fetchall():
            if (
                rowid < newest - REMEMBERED_REQUESTS
                or json.loads(data)[0] < time.time() - REMEMBERED_S
            ):
                run("DELETE FROM requests WHERE rowid <= ?", (rowid,))
                return True
        return False

    def checkpoint(self) -> bool:
        """Empty the WAL into the main file. Return False at once if a reader still needs it."""
        with self._turn, explained():
            self._connection.execute("PRAGMA busy_timeout = 0")
            try:
                return not self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                self._connection.execute("PRAGMA busy_timeout = 5000")


def _put_receipts(connection: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    requests, now = Shelf(connection, "requests"), int(time.time())
    records = {
        request.number: json.dumps([now, request.fingerprint, *receipt]).encode()
        for request, _, receipt in entries
    }
    if len(records) < len(entries) or requests.get(records):
        raise AlreadyExistsError("the request id was used before")
    requests.put(records.items())


def _put_catalog(
    connection: sqlite3.Connection, before: Catalog, after: Catalog, model_file: bytes | None
) -> None:
    write_fact(connection, 0, CATALOG, after.to_json())
    for owner in before.numbers - after.numbers:
        for name in database.SHELVES:
            Shelf(connection, name, owner).remove_range()
    for version in after.models.keys() - before.models.keys():
        data = model_file or b""
        pieces = ((at, data[at : at + MODEL_PIECE]) for at in range(0, len(data), MODEL_PIECE))
        Shelf(connection, "models", after.models[version].number).put(pieces)


def _put_details(
    connection: sqlite3.Connection, table: int, change: Change, details: Records | None
) -> None:
    keys, payloads = Shelf(connection, "keys", table), Shelf(connection, "payloads", table)
    ids = change.ids if isinstance(change, Items) else change
    payloads.remove(ids)
    if details is None:
        return keys.remove(ids)
    if details.keys:
        pairs = [
            (n, key.encode()) for n, key in zip(ids.tolist(), details.keys, strict=True) if key
        ]
        stored, new = keys.get([number for number, _ in pairs]), dict[int, bytes]()
        for number, key in pairs:
            if (taken := stored.get(number) or new.setdefault(number, key)) != key:
                raise AlreadyExistsError(
                    f"the keys {key.decode()!r} and {taken.decode()!r} have the same id; rename one"
                )
        keys.put(sorted(new.items()))
    last = dict(zip(ids.tolist(), details.payloads, strict=True)) if details.payloads else {}
    return payloads.put((n, blobs.encode_payload(p)) for n, p in last.items() if p != NO_PAYLOAD)
