"""A replica's file, from which a node that restarts can answer without the cloud.

It is an SQLite database of three tables. `log` holds the changes that build the items, `model` the
model's file, and `head` a row of JSON with everything else, including checksums of those two. Each
save is one transaction, so a crash leaves an earlier whole state. The cloud has the truth, so a
file that cannot be read or written is just removed.
"""

import fcntl
import json
import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import chain, count
from pathlib import Path
from typing import IO, Any, NamedTuple

from ndcmh.core.limits import MIB
from ndcmh.errors import DataLossError, NdcmhError
from ndcmh.hashing.model import HashModel
from ndcmh.v1 import cloud_pb2 as pb
from ndcmh_fog.replicas import tables
from ndcmh_fog.replicas.rights import Accepted
from ndcmh_fog.replicas.tables import Tables

log = logging.getLogger(__name__)

FORMAT = 1
FILE_NAME = "replica.sqlite"
ROW_BYTES = 1000  # what a row of the log costs to replay, beyond its data
LEAST_HISTORY_BYTES = 2 * MIB  # the log is written anew once this, and half the rest, is history
RETRY_S = 60.0  # after a failure to write

_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 8000000;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS log (number INTEGER PRIMARY KEY, data BLOB);
    CREATE TABLE IF NOT EXISTS model (data BLOB);
    CREATE TABLE IF NOT EXISTS head (data BLOB, crc INTEGER);
"""


class Saved(NamedTuple):
    """A whole state of a collection. `confirmed_at` is when it was the newest, by `time.time`."""

    header: pb.FollowHeader
    model: HashModel
    tables: Tables
    sequence: int
    confirmed_at: float
    accepted: Accepted


def claim_folder(parent: Path) -> tuple[Path, IO[bytes]]:
    """Return a numbered folder that no other node uses, and its lock, to be closed.

    It is the one that changed last, since a node that stopped earlier may have left items that
    were deleted since, and tokens that were withdrawn.
    """
    used = [folder for folder in parent.glob("*") if folder.name.isdecimal()]
    numbered = (parent / str(number) for number in count())
    for folder in chain(sorted(used, key=_changed_at, reverse=True), numbered):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("ab")
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return folder, lock
        lock.close()
    raise AssertionError("unreachable")


def _changed_at(folder: Path) -> int:
    """Return when a file in the folder was last written, made or removed, in nanoseconds."""
    newest = 0
    for path in (*folder.glob("*"), folder):
        with suppress(FileNotFoundError):  # a running node's files come and go
            newest = max(newest, path.stat().st_mtime_ns)
    return newest


class Disk:
    """Any thread may call it. Only the constructor raises."""

    def __init__(self, parent: Path) -> None:
        folder, self._lock = claim_folder(parent)
        self.path = folder / FILE_NAME
        self._turn = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._head: dict[str, Any] = {}  # empty while the file holds no state
        self._retry_at = 0.0

    def close(self) -> None:
        with self._turn:
            self._disconnect()
            self._lock.close()

    def load(self) -> Saved | None:
        """Return the stored state, if there is one and it is whole."""
        with self._turn:
            if not self.path.exists():
                return None
            try:
                return self._read()
            except (sqlite3.Error, UnicodeError, OSError, NdcmhError) as error:
                log.warning("removing %s, which cannot be used: %s", self.path, error)
                self.remove()
                return None

    def save(self, state: Saved, changes: Sequence[pb.Change] | None) -> None:
        """Store a state. `changes` lead to it from the last one, or are None after a snapshot."""
        with self._turn:
            if time.monotonic() < self._retry_at or self._lock.closed:
                return
            try:
                with self._connected() as connection:
                    self._write(connection, state, changes)
            except (sqlite3.Error, OSError) as error:
                log.warning("cannot write %s, so a restart needs the cloud: %s", self.path, error)
                self._retry_at = time.monotonic() + RETRY_S
                self.remove()

    def remove(self) -> None:
        """Forget the stored state."""
        with self._turn:
            self._disconnect()
            self._head = {}
            for suffix in ("", "-wal", "-shm") if not self._lock.closed else ():
                with suppress(OSError):
                    self.path.with_name(FILE_NAME + suffix).unlink()

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = sqlite3.connect(self.path, check_same_thread=False)
            self._connection.executescript(_SCHEMA)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _read(self) -> Saved:
        connection = self._connected()
        data, crc = connection.execute("SELECT data, crc FROM head").fetchone() or (b"", None)
        if _crc([data]) != crc or (head := json.loads(data))["format"] != FORMAT:
            raise DataLossError("its head is damaged, missing or of another format")
        model_files = list(_column(connection, "model"))
        if _crc(model_files) != head["model_crc"]:
            raise DataLossError("its model is damaged")
        if _crc(_column(connection, "log")) != head["log_crc"]:
            raise DataLossError("its items are damaged")
        header = pb.FollowHeader.FromString(bytes.fromhex(head["header"]))
        messages = map(pb.Change.FromString, _column(connection, "log"))
        accepted = Accepted(**head["accepted"] | {"digests": tuple(head["accepted"]["digests"])})
        self._head = head
        return Saved(
            header,
            HashModel.from_bytes(model_files[0]),
            tables.applied({}, messages, header.collection.n_bits),
            head["sequence"],
            head["confirmed_at"],
            accepted,
        )

    def _write(
        self, connection: sqlite3.Connection, state: Saved, changes: Sequence[pb.Change] | None
    ) -> None:
        head = self._head
        if changes is None or not head or _is_mostly_history(head):
            connection.execute("DELETE FROM log")
            head["log_crc"] = head["history_bytes"] = 0
            pages = tables.snapshot(state.tables, state.header.collection.n_bits)
            head["snapshot_bytes"] = self._append(connection, pages)
        else:
            head["history_bytes"] += self._append(connection, changes)
        if head.get("model") != state.model.version:
            data = state.model.to_bytes()
            connection.execute("DELETE FROM model")
            connection.execute("INSERT INTO model VALUES (?)", [data])
            head |= {"model": state.model.version, "model_crc": _crc([data])}
        head |= {
            "format": FORMAT,
            "header": state.header.SerializeToString().hex(),
            "sequence": state.sequence,
            "confirmed_at": state.confirmed_at,
            "accepted": asdict(state.accepted),
        }
        data = json.dumps(head).encode()
        connection.execute(
            "INSERT OR REPLACE INTO head (rowid, data, crc) VALUES (1, ?, ?)", [data, _crc([data])]
        )

    def _append(self, connection: sqlite3.Connection, changes: Iterable[pb.Change]) -> int:
        """Add rows to the log, and return what they cost."""
        n_bytes = 0
        for change in changes:
            data = change.SerializeToString()
            connection.execute("INSERT INTO log (data) VALUES (?)", [data])
            self._head["log_crc"] = zlib.crc32(data, self._head["log_crc"])
            n_bytes += ROW_BYTES + len(data)
        return n_bytes


def _is_mostly_history(head: dict[str, Any]) -> bool:
    return bool(head["history_bytes"] > LEAST_HISTORY_BYTES + head["snapshot_bytes"] / 2)


def _column(connection: sqlite3.Connection, table: str) -> Iterator[bytes]:
    return (data for (data,) in connection.execute(f"SELECT data FROM {table} ORDER BY rowid"))


def _crc(rows: Iterable[object]) -> int:
    crc = 0
    for data in rows:
        if not isinstance(data, bytes):
            raise DataLossError("a row is damaged")
        crc = zlib.crc32(data, crc)
    return crc
