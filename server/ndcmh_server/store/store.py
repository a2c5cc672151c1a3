"""Store: the one writer of a data folder."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from ndcmh.core.items import Items
from ndcmh.core.limits import MIB
from ndcmh.errors import ResourceExhaustedError, UnavailableError
from ndcmh_server.state import State
from ndcmh_server.store import blobs, database, metadata, opening, reserve, writes
from ndcmh_server.store.bucket import LAST_ID, Bucket
from ndcmh_server.store.database import explained
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.reserve import Reserve
from ndcmh_server.store.space import FOR_DELETES, FOR_FREEING, FOR_GROWTH, DiskSpace
from ndcmh_server.store.writes import Entry, Outcome, Request

log = logging.getLogger(__name__)

R = TypeVar("R")

IDLE_READERS = 8
COMMIT_BYTES = 24 * database.PAGE_BYTES  # the pages that any commit may change
OPENING_BYTES = MIB


class Store:
    """Opens, or creates, a data folder. Any thread may call it; writes take turns."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / database.FILE_NAME
        self._turn = threading.Lock()
        self._idle: list[sqlite3.Connection] = []
        self._is_in_doubt = False  # a commit failed, but may be whole in the WAL
        with ExitStack() as opened:
            opened.enter_context(database.locked(folder))
            was_upgraded = (folder / reserve.FILE_NAME).exists()
            self._reserve = Reserve(folder)
            opened.callback(self._reserve.close)
            with opening.needing_room(folder), explained(), self._reserve.lent(OPENING_BYTES):
                opening.check_or_create(self.path)
                self._connection = database.connect(self.path)
                opened.callback(self._connection.close)
                self._acknowledged = opening.prepare(self._connection, self.path, was_upgraded)
                opened.callback(self._acknowledged.close)
                self._connection.execute("PRAGMA cache_size = -32768")
                self._space = DiskSpace(self._connection, self.path, self._reserve)
            self._opened = opened.pop_all()

    @property
    def is_short_of_room(self) -> bool:
        return not self._reserve.is_whole

    def is_swept(self, owner: int) -> bool:
        """Return whether the rows of a dropped table or model have begun to be removed."""
        return owner in self._space.swept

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
        if len(self._idle) < IDLE_READERS:
            self._idle.append(connection)
        else:
            connection.close()

    def outcome_of(self, request: Request) -> Outcome | None:
        """Return what this request was already told, if anything."""
        with self._turn, explained():
            self._settle()
            return writes.read_outcome(self._connection, request)

    def commit(self, entries: Sequence[Entry], before: State, after: State) -> None:
        """Make the steps from `before` to `after` durable.

        Raises UnavailableError if they may or may not be. After any other error they are not.
        On a full disk, writes that add nothing are committed in the room of the reserve.
        """

        def commit(is_short: bool) -> None:
            try:
                with database.transaction(self._connection):
                    is_unfinished = writes.put_entries(
                        self._connection, entries, before, after, put_off_deletes=is_short
                    )
            except UnavailableError:
                self._is_in_doubt = True
                raise
            self._acknowledged.record(after.sequence)
            self._space.has_unfinished_deletes |= is_unfinished

        n_bytes = COMMIT_BYTES + sum(entry.write.disk_bytes for entry in entries)
        if any(entry.write.size_bytes or entry.write.model_file for entry in entries):
            share = FOR_GROWTH
        elif after.catalog is not before.catalog and after.catalog.removes_from(before.catalog):
            share = FOR_FREEING
        else:
            share = FOR_DELETES
        try:
            self._change(commit, n_bytes, share)
        except Exception:
            if self._acknowledged.sequence != after.sequence:
                raise
            log.exception("freeing room failed after a commit")  # which stands

    def _change(self, change: Callable[[bool], R], n_bytes: int, share: float) -> R:
        with self._turn:
            self._settle()
            return self._space.run(change, n_bytes, share)

    def _settle(self) -> None:
        """Overwrite a commit that is in doubt, so that a crash can no longer bring it about."""
        if not self._is_in_doubt:
            return
        try:
            with self._reserve.lent(COMMIT_BYTES), database.transaction(self._connection):
                self._connection.execute(f"PRAGMA user_version = {database.FORMAT}")
        except ResourceExhaustedError as error:
            raise database.in_doubt(error) from None
        self._is_in_doubt = False

    def checkpoint(self) -> bool:
        """Move the WAL into the main file. Return False at once if a reader still needs it."""
        with self._turn, explained():
            return self._space.empty_wal()

    def tidy(self, in_use: Collection[int] = ()) -> bool:
        """Remove a little of what is no longer needed. Return whether there may be more.

        Dropped tables and models that are `in_use` by a reader stay, unless room is short.
        """
        with self._turn, explained():
            self._settle()
            return self._space.tidy(in_use)

    def replace_chunks(self, table: int, first: int, stop: int | None, items: Items) -> None:
        """Make `items` the compacted form of the ids from `first` up to `stop` (None: the end)."""
        last = LAST_ID if stop is None else stop - 1

        def replace(_: bool) -> None:
            with database.transaction(self._connection) as connection:
                if not Bucket(connection, "facts", table).get([metadata.HEAD]):  # dropped meanwhile
                    return
                chunks, parts = Bucket(connection, "chunks", table), [items]
                if stop is not None and (blob := chunks.last_up_to(last)):
                    straddling = blobs.decode_change(blob)
                    if isinstance(straddling, Items):
                        parts.append(straddling.take((straddling.ids >= stop).nonzero()[0]))
                chunks.remove_range(first, last)
                chunks.put((int(p.ids[0]), blobs.encode_change(p)) for p in parts if len(p))

        self._change(replace, writes.GROWTH * (items.ids.nbytes + items.codes.nbytes), FOR_GROWTH)

    def shrink_row(self, bucket: str, table: int, number: int, live: Items | None) -> None:
        """Replace a chunk or a row of the log by those of its items that are `live`, if any."""
        blob = blobs.encode_change(live) if live else b""

        def shrink(_: bool) -> None:
            if self._space.has_unfinished_deletes:  # whose rows in the log must stay
                raise database.full()
            with database.transaction(self._connection) as connection:
                rows = Bucket(connection, bucket, table)
                if rows.remove_range(number, number) and blob:
                    rows.put([(number, blob)])

        self._change(shrink, COMMIT_BYTES + len(blob) * 9 // 8, FOR_FREEING)

    def trim_log(self, table: int, sequence: int, most: int) -> bool:
        """Drop the oldest `most` log rows up to `sequence`. Return whether there may be more."""

        def trim(_: bool) -> bool:
            with database.transaction(self._connection) as connection:
                return Bucket(connection, "log", table).remove_range(0, sequence, most) == most

        return self._change(trim, COMMIT_BYTES, FOR_DELETES)
