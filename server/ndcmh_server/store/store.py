"""Store: the one writer of a data folder."""

import sqlite3
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ndcmh.core.items import Items
from ndcmh.core.limits import MIB
from ndcmh.errors import NdcmhError, ResourceExhaustedError, UnavailableError
from ndcmh_server.state import State
from ndcmh_server.store import blobs, cleanup, database, facts, opening, reserve, writes
from ndcmh_server.store.database import explained
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.reserve import Reserve
from ndcmh_server.store.shelf import LAST_ID, Shelf
from ndcmh_server.store.writes import Entry, Outcome, Request

R = TypeVar("R")

IDLE_READERS = 8
STEP_PAGES = 512  # housekeeping holds up a write for one such step at most
LEAST_STEP_PAGES = 16
COMMIT_BYTES = 24 * database.PAGE_BYTES  # the pages that any commit may change
OPENING_BYTES = MIB
MOST_WAL_BYTES = 16 * MIB
READER_WAIT_S = 1.0

# On a full disk, the share of the room that is left which one change may take.
FOR_GROWTH, FOR_DELETES, FOR_FREEING = 0.0, 0.5, 1.0


class Store:
    """Opens, or creates, a data folder. Any thread may call it; writes take turns.

    Attributes:
        swept: The dropped tables and models whose rows it has begun to remove.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / database.FILE_NAME
        self.swept: set[int] = set()
        self._wal = self.path.with_name(f"{self.path.name}-wal")
        self._turn, self._idle = threading.Lock(), list[sqlite3.Connection]()
        self._wal_limit = MOST_WAL_BYTES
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
                self._has_unfinished_deletes = any(
                    cleanup.steps_to_finish_deletes(self._connection, STEP_PAGES)
                )
            self._opened = opened.pop_all()

    @property
    def is_short_of_room(self) -> bool:
        return not self._reserve.is_whole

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
            self._has_unfinished_deletes |= is_unfinished

        n_bytes = COMMIT_BYTES + sum(entry.write.disk_bytes for entry in entries)
        if any(entry.write.details or entry.write.model_file for entry in entries):
            share = FOR_GROWTH
        elif after.catalog is not before.catalog and after.catalog.removes_from(before.catalog):
            share = FOR_FREEING
        else:
            share = FOR_DELETES
        self._change(commit, n_bytes, share)

    def _change(self, change: Callable[[bool], R], n_bytes: int, share: float) -> R:
        """Make a change that needs `n_bytes` of disk. It is told whether room is short."""
        with self._turn:
            self._settle()
            wal_bytes = self._bound_wal()  # as much again may go to the main file
            is_roomy = self._reserve.leaves_room_for(n_bytes + wal_bytes)
            if is_roomy and not self._has_unfinished_deletes:
                with suppress(ResourceExhaustedError), explained():
                    return change(False)
            self._free_room()
            if self._has_unfinished_deletes and share < FOR_FREEING:
                raise database.full()
            result = self._with_reserve(lambda: change(True), n_bytes, share)
            self._free_room()
            return result

    def _with_reserve(self, step: Callable[[], R], n_bytes: int, share: float) -> R:
        """Make a step and empty the WAL, if both fit beside the reserve or in `share` of it."""
        with explained():
            (pages,) = self._connection.execute("PRAGMA page_count").fetchone()
            n_bytes += max(0, pages * database.PAGE_BYTES - self.path.stat().st_size)
            fits = n_bytes <= share * self._reserve.available_bytes()
            if not fits and not self._reserve.leaves_room_for(n_bytes):
                raise database.full()
            with self._reserve.lent(n_bytes):
                result = step()
                self._checkpoint(READER_WAIT_S)
                return result

    def _free_room(self) -> None:
        """Free all the disk space that can be, as far as the room that there is allows."""
        with suppress(NdcmhError), explained():
            if self._wal.stat().st_size:
                self._with_reserve(lambda: None, 0, FOR_FREEING)
            if self._has_unfinished_deletes:
                pages = self._step_pages()
                for each in cleanup.steps_to_finish_deletes(self._connection, pages):
                    self._with_reserve(each, pages * database.PAGE_BYTES, FOR_FREEING)
                self._has_unfinished_deletes = False
            while step := self._next_cleanup(pages := self._step_pages(), (), keep_pages=False):
                self._with_reserve(step, pages * database.PAGE_BYTES, FOR_FREEING)

    def _step_pages(self) -> int:
        """Return the size of a step that takes no more than a quarter of the room that is left."""
        affordable = self._reserve.available_bytes() // 4 // database.PAGE_BYTES
        return max(LEAST_STEP_PAGES, min(STEP_PAGES, affordable))

    def _next_cleanup(
        self, most_pages: int, in_use: Collection[int], *, keep_pages: bool
    ) -> cleanup.Step | None:
        connection = self._connection
        for owner in cleanup.dropped_owners(connection):
            if owner not in in_use:
                self.swept.add(owner)
                return partial(cleanup.remove_dropped, connection, owner, most_pages)
        return cleanup.step_to_forget_requests(connection) or cleanup.step_to_return_pages(
            connection, most_pages, keep_some=keep_pages
        )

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

    def _bound_wal(self) -> int:
        """Empty a long WAL, and return its size. SQLite waits for a moment without any reader."""
        size = self._wal.stat().st_size
        if size <= self._wal_limit or not self._reserve.leaves_room_for(size):
            return size
        self._wal_limit = size + MOST_WAL_BYTES
        return 0 if self._checkpoint(READER_WAIT_S) else size

    def _checkpoint(self, wait_s: float) -> bool:
        """Empty the WAL into the main file, waiting for its readers. Return whether it could."""
        run = self._connection.execute
        run(f"PRAGMA busy_timeout = {wait_s * 1000:.0f}")
        try:
            is_done = not run("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except sqlite3.OperationalError:  # the WAL still has everything
            is_done = False
        run("PRAGMA busy_timeout = 5000")
        if is_done:
            self._wal_limit = MOST_WAL_BYTES
        return is_done

    def checkpoint(self) -> bool:
        """Empty the WAL into the main file. Return False at once if a reader still needs it."""
        with self._turn, explained():
            if self._reserve.leaves_room_for(self._wal.stat().st_size):
                return self._checkpoint(0)
            self._free_room()
            return True

    def tidy(self, in_use: Collection[int] = ()) -> bool:
        """Remove a little of what is no longer needed. Return whether there may be more.

        Dropped tables and models that are `in_use` by a reader stay, unless room is short.
        """
        with self._turn, explained():
            self._settle()
            needed = self._bound_wal() + STEP_PAGES * database.PAGE_BYTES
            if self._has_unfinished_deletes or not self._reserve.leaves_room_for(needed):
                self._free_room()
                return False
            step = self._next_cleanup(STEP_PAGES, in_use, keep_pages=True)
            if step is not None:
                step()
            return step is not None

    def replace_chunks(self, table: int, first: int, stop: int | None, items: Items) -> None:
        """Make `items` the compacted form of the ids from `first` up to `stop` (None: the end)."""
        last = LAST_ID if stop is None else stop - 1

        def replace(_: bool) -> None:
            with database.transaction(self._connection) as connection:
                if not Shelf(connection, "facts", table).get([facts.HEAD]):  # dropped meanwhile
                    return
                chunks, parts = Shelf(connection, "chunks", table), [items]
                if stop is not None and (blob := chunks.last_up_to(last)):
                    straddling = blobs.decode_change(blob)
                    if isinstance(straddling, Items):
                        parts.append(straddling.take((straddling.ids >= stop).nonzero()[0]))
                chunks.remove_range(first, last)
                chunks.put((int(p.ids[0]), blobs.encode_change(p)) for p in parts if len(p))

        self._change(replace, writes.GROWTH * (items.ids.nbytes + items.codes.nbytes), FOR_GROWTH)

    def shrink_row(self, shelf: str, table: int, number: int, live: Items | None) -> None:
        """Replace a chunk or a row of the log by those of its items that are `live`, if any."""
        blob = blobs.encode_change(live) if live else b""

        def shrink(_: bool) -> None:
            if self._has_unfinished_deletes:  # whose rows in the log must stay
                raise database.full()
            with database.transaction(self._connection) as connection:
                rows = Shelf(connection, shelf, table)
                if rows.remove_range(number, number) and blob:
                    rows.put([(number, blob)])

        self._change(shrink, COMMIT_BYTES + len(blob) * 9 // 8, FOR_FREEING)

    def trim_log(self, table: int, sequence: int, most: int) -> bool:
        """Drop the oldest `most` log rows up to `sequence`. Return whether there may be more."""

        def trim(_: bool) -> bool:
            with database.transaction(self._connection) as connection:
                return Shelf(connection, "log", table).remove_range(0, sequence, most) == most

        return self._change(trim, COMMIT_BYTES, FOR_DELETES)
