"""Store: the one writer of a data folder."""

import sqlite3
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from ndcmh.core.items import Items
from ndcmh.core.limits import MIB
from ndcmh.errors import NdcmhError, ResourceExhaustedError, UnavailableError
from ndcmh_server.state import State
from ndcmh_server.store import blobs, cleanup, database, facts, opening, writes
from ndcmh_server.store.database import explained
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.reserve import Reserve
from ndcmh_server.store.shelf import LAST_ID, Shelf
from ndcmh_server.store.writes import Entry, Outcome, Request

R = TypeVar("R")

IDLE_READERS = 8
STEP_PAGES = 256  # housekeeping holds up a write for one such step at most
ROW_PAGES = 4  # that removing one item's key and payload may change
GROWTH = 3  # a write needs room in the WAL and in the main file, and leaves gaps in their pages
MOST_WAL_BYTES = 16 * MIB
READER_WAIT_S = 1.0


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
        self._has_unfinished_deletes = True
        with ExitStack() as opened, explained():
            opened.enter_context(database.locked(folder))
            self._reserve = Reserve(folder)
            opened.callback(self._reserve.close)
            self._step_pages = min(STEP_PAGES, self._reserve.size_bytes // database.PAGE_BYTES // 8)
            with self._reserve.lent():
                opening.create_if_absent(self.path)
                self._connection = database.connect(self.path)
                opened.callback(self._connection.close)
                self._acknowledged = opening.prepare_for_writing(self._connection, self.path)
                opened.callback(self._acknowledged.close)
                self._connection.execute("PRAGMA cache_size = -32768")
                self._catch_up()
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
        n_bytes = GROWTH * sum(entry.write.size_bytes for entry in entries)

        def commit(*, put_off_deletes: bool = False) -> None:
            self._catch_up()
            if n_bytes and not self._reserve.leaves_room_for(n_bytes):
                raise database.full()
            self._has_unfinished_deletes = put_off_deletes
            try:
                with database.transaction(self._connection):
                    writes.put_entries(
                        self._connection, entries, before, after, put_off_deletes=put_off_deletes
                    )
            except UnavailableError:
                self._is_in_doubt = True
                raise
            self._acknowledged.record(after.sequence)

        with self._turn:
            self._settle()
            with suppress(ResourceExhaustedError):
                return commit()
            with self._reserve.lent():
                self._make_room()
                if not n_bytes:
                    commit(put_off_deletes=True)
                    return self._make_room()
            return commit()

    def _settle(self) -> None:
        """Overwrite a commit that is in doubt, so that a crash can no longer bring it about."""
        if not self._is_in_doubt:
            return
        try:
            with self._reserve.lent(), database.transaction(self._connection):
                self._connection.execute(f"PRAGMA user_version = {database.FORMAT}")
        except ResourceExhaustedError as error:
            raise database.in_doubt(error) from None
        self._is_in_doubt = False

    def _catch_up(self) -> None:
        """Do what must come before any other change: finish deletes, and bound the WAL."""
        if self._has_unfinished_deletes:
            with explained():
                for _ in cleanup.finish_deletes(self._connection, self._step_pages // ROW_PAGES):
                    self._checkpoint(READER_WAIT_S)
            self._has_unfinished_deletes = False
        # SQLite reuses the WAL only at a moment when nobody reads it, which may never come.
        if (size := self._wal.stat().st_size) > self._wal_limit:
            self._wal_limit = size + MOST_WAL_BYTES
            self._checkpoint(READER_WAIT_S)

    def _make_room(self) -> None:
        """Free all the disk space that can be, as far as the room that there is allows."""
        with suppress(NdcmhError), explained():
            self._checkpoint(READER_WAIT_S)
            self._catch_up()
            while self._remove_some(in_use=(), keep_pages=False):
                self._checkpoint(READER_WAIT_S)

    def _remove_some(self, in_use: Collection[int], *, keep_pages: bool) -> bool:
        connection = self._connection
        for owner in cleanup.dropped_owners(connection):
            if owner not in in_use:
                self.swept.add(owner)
                return cleanup.remove_dropped(connection, owner, self._step_pages)
        if cleanup.forget_requests(connection):
            return True
        return cleanup.return_pages(connection, self._step_pages, keep_some=keep_pages)

    def _housekeeping(self, step: Callable[[], R], n_bytes: int = 0) -> R:
        """Make one step that needs `n_bytes`. It may take half the reserve, but no more."""
        n_bytes *= GROWTH
        with self._turn, explained():
            self._settle()
            with suppress(ResourceExhaustedError), explained():
                if self._reserve.leaves_room_for(n_bytes):
                    self._catch_up()
                    return step()
            with self._reserve.lent():
                self._checkpoint(READER_WAIT_S)
                self._catch_up()
                if n_bytes and self._reserve.free_bytes() < n_bytes + self._reserve.size_bytes / 2:
                    raise database.full()
                result = step()
                self._checkpoint(READER_WAIT_S)
                return result

    def replace_chunks(self, table: int, first: int, stop: int | None, items: Items) -> None:
        """Make `items` the compacted form of the ids from `first` up to `stop` (None: the end)."""
        last = LAST_ID if stop is None else stop - 1

        def replace() -> None:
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

        self._housekeeping(replace, items.ids.nbytes + items.codes.nbytes)

    def shrink_row(self, shelf: str, table: int, number: int, live: Items) -> None:
        """Replace a chunk or a logged upsert by those of its items that are `live`."""

        def shrink() -> None:
            with database.transaction(self._connection) as connection:
                rows = Shelf(connection, shelf, table)
                if rows.remove_range(number, number) and len(live):
                    rows.put([(number, blobs.encode_change(live))])

        self._housekeeping(shrink)

    def trim_log(self, table: int, sequence: int, most: int) -> bool:
        """Drop the oldest `most` log rows up to `sequence`. Return whether there may be more."""

        def trim() -> bool:
            with database.transaction(self._connection) as connection:
                return Shelf(connection, "log", table).remove_range(0, sequence, most) == most

        return self._housekeeping(trim)

    def tidy(self, in_use: Collection[int] = ()) -> bool:
        """Remove a little of what is no longer needed. Return whether there may be more.

        Dropped tables and models that are `in_use` by a reader are left for later.
        """
        return self._housekeeping(lambda: self._remove_some(in_use, keep_pages=True))

    def checkpoint(self) -> bool:
        """Empty the WAL into the main file. Return False at once if a reader still needs it."""
        return self._housekeeping(lambda: self._checkpoint(0))

    def _checkpoint(self, wait_s: float) -> bool:
        """Empty the WAL into the main file, unless a reader needs it for more than `wait_s`."""
        run = self._connection.execute
        with explained():
            run(f"PRAGMA busy_timeout = {wait_s * 1000:.0f}")
            try:
                is_busy = run("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                run("PRAGMA busy_timeout = 5000")
        if not is_busy:
            self._wal_limit = MOST_WAL_BYTES
        return not is_busy
