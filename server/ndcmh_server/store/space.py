"""DiskSpace: deciding whether a change fits on the disk, and freeing room when it does not."""

import sqlite3
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ndcmh.core.limits import MIB
from ndcmh.errors import NdcmhError, ResourceExhaustedError
from ndcmh_server.store import cleanup, database
from ndcmh_server.store.database import PAGE_BYTES, explained
from ndcmh_server.store.reserve import Reserve

R = TypeVar("R")

STEP_PAGES = 512  # cleaning up holds up a write for one such step at most
LEAST_STEP_PAGES = 16
MOST_WAL_BYTES = 16 * MIB
READER_WAIT_S = 1.0

# On a full disk, the share of the room that is left which one change may take.
FOR_GROWTH = 0.0
FOR_DELETES = 0.5
FOR_FREEING = 1.0


class DiskSpace:
    """Runs the changes of the store's writer, who calls it from one thread at a time.

    Attributes:
        swept: The dropped tables and models whose rows it has begun to remove.
        has_unfinished_deletes: Whether deleted items' keys and payloads are still to be removed.
            No item may be written until they are.
    """

    def __init__(self, connection: sqlite3.Connection, path: Path, reserve: Reserve) -> None:
        self._connection, self._path, self._reserve = connection, path, reserve
        self._wal = path.with_name(f"{path.name}-wal")
        self._wal_limit = MOST_WAL_BYTES
        self.swept: set[int] = set()
        self.has_unfinished_deletes = any(cleanup.steps_to_finish_deletes(connection, STEP_PAGES))

    def run(self, change: Callable[[bool], R], n_bytes: int, share: float) -> R:
        """Make a change that needs `n_bytes` of disk. It is told whether room is short.

        Raises:
            ResourceExhaustedError: It fits neither beside the reserve nor in `share` of it.
        """
        if self._is_roomy(n_bytes):
            with suppress(ResourceExhaustedError), explained():
                return change(False)
        self._free_room()
        if self.has_unfinished_deletes and share < FOR_FREEING:
            raise database.full()
        result = self._with_reserve(lambda: change(True), n_bytes, share)
        self._free_room()
        return result

    def tidy(self, in_use: Collection[int]) -> bool:
        """Remove a little of what is no longer needed. Return whether there may be more."""
        if not self._is_roomy(STEP_PAGES * PAGE_BYTES):
            self._free_room()
            return False
        step = self._next_cleanup(STEP_PAGES, in_use, keep_pages=True)
        if step is None:
            return False
        step()
        return True

    def empty_wal(self) -> bool:
        """Move the WAL into the main file. Return False at once if a reader still needs it."""
        if self._reserve.leaves_room_for(self._wal.stat().st_size):
            return self._checkpoint(0)
        self._free_room()
        return True

    def _is_roomy(self, n_bytes: int) -> bool:
        """Return whether `n_bytes` fit beside the reserve, even once the WAL is in the main file.

        It first empties a long WAL, which SQLite reuses only at a moment without any reader.
        """
        wal_bytes = self._wal.stat().st_size
        if wal_bytes > self._wal_limit and self._reserve.leaves_room_for(wal_bytes):
            self._wal_limit = wal_bytes + MOST_WAL_BYTES
            if self._checkpoint(READER_WAIT_S):
                wal_bytes = 0
        fits = self._reserve.leaves_room_for(n_bytes + wal_bytes)
        return fits and not self.has_unfinished_deletes

    def _with_reserve(self, step: Callable[[], R], n_bytes: int, share: float) -> R:
        """Make a step and empty the WAL, if both fit beside the reserve or in `share` of it."""
        with explained():
            (pages,) = self._connection.execute("PRAGMA page_count").fetchone()
            n_bytes += max(0, pages * PAGE_BYTES - self._path.stat().st_size)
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
            if self.has_unfinished_deletes:
                pages = self._affordable_pages()
                for each in cleanup.steps_to_finish_deletes(self._connection, pages):
                    self._with_reserve(each, pages * PAGE_BYTES, FOR_FREEING)
                self.has_unfinished_deletes = False
            while True:
                pages = self._affordable_pages()
                step = self._next_cleanup(pages, in_use=(), keep_pages=False)
                if step is None:
                    return
                self._with_reserve(step, pages * PAGE_BYTES, FOR_FREEING)

    def _affordable_pages(self) -> int:
        """Return the size of a step that takes no more than a quarter of the room that is left."""
        affordable = self._reserve.available_bytes() // 4 // PAGE_BYTES
        return max(LEAST_STEP_PAGES, min(STEP_PAGES, affordable))

    def _next_cleanup(
        self, most_pages: int, in_use: Collection[int], *, keep_pages: bool
    ) -> cleanup.Step | None:
        connection = self._connection
        for owner in cleanup.dropped_owners(connection):
            if owner not in in_use:
                self.swept.add(owner)
                return partial(cleanup.remove_dropped, connection, owner, most_pages)
        forgetting = cleanup.step_to_forget_requests(connection)
        return forgetting or cleanup.step_to_return_pages(connection, most_pages, keep_pages)

    def _checkpoint(self, wait_s: float) -> bool:
        """Move the WAL into the main file, waiting for its readers. Return whether it could."""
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
