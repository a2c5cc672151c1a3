"""The cloud's background work: tries for new segments, compaction, and giving back disk space."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import closing

import numpy as np

from ndcmh.codes import code_bytes
from ndcmh.errors import NdcmhError, ResourceExhaustedError
from ndcmh.items import Items
from ndcmh_server.cloud import Cloud
from ndcmh_server.reading import read_page
from ndcmh_server.rows import in_thread
from ndcmh_server.state import TableHead
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.shelf import LAST_ID

log = logging.getLogger(__name__)

PERIOD_S = 0.25
RETRY_PERIODS = 8
WASTE = 0.3  # the share of a table's live bytes that its history may take before it is compacted
LEAST_WASTE_BYTES = 65_536
LOG_ROW_BYTES = 256  # what a log row costs to keep and replay, beyond its data
QUICK_LOG_BYTES = 32 << 20
TRIM_BYTES = 8 << 20


async def _repeat(what: str, step: Callable[[], Awaitable[object]]) -> None:
    """Run `step` for ever. Whatever makes it fail, such as a lack of memory, may pass."""
    while True:
        await asyncio.sleep(PERIOD_S)
        try:
            await step()
        except Exception as error:
            is_foreseen = isinstance(error, NdcmhError | MemoryError)
            log.warning("%s is put off: %r", what, error, exc_info=not is_foreseen)
            await asyncio.sleep(RETRY_PERIODS * PERIOD_S)


class Upkeep:
    """Looks after the tables that were written since it last looked."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._seen: dict[int, TableHead] = {}
        self._shrunk: dict[int, TableHead] = {}
        self._item_bytes: dict[int, float] = {}  # per table, tags included, when last compacted
        self._tidied: object = None
        self._checkpointed: object = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:  # which, if cancelled, waits for all three
            group.create_task(_repeat("freeing memory", self._cloud.release_snapshots))
            group.create_task(_repeat("indexing segments", self._cloud.shards.build_trie))
            group.create_task(_repeat("compaction", self._keep_disk))

    async def _keep_disk(self) -> None:
        cloud = self._cloud
        progress = cloud.state.sequence, cloud.held_numbers()
        if progress != self._tidied:
            await self._tidy()  # first, since compaction may need the room
            is_done = await self._compact_due_tables()
            await self._tidy()
            if is_done:
                self._tidied = progress
            else:
                await asyncio.sleep(RETRY_PERIODS * PERIOD_S)
        elif progress != self._checkpointed and await in_thread(cloud.store.checkpoint):
            self._checkpointed = progress  # only once writes pause

    async def _tidy(self) -> None:
        while await in_thread(self._cloud.store.tidy, self._cloud.held_numbers()):
            pass

    async def _compact_due_tables(self) -> bool:
        """Look at each table that has changed. Return whether all of them could be seen to."""
        state, is_done = self._cloud.state, True
        for table, n_bits in state.catalog.tables.items():
            head = state.heads[table]
            if self._seen.get(table) == head:
                continue
            try:
                await self._compact_if_due(table, n_bits, head)
                self._seen[table] = head
            except NdcmhError as error:
                log.warning("compaction of table %d is put off: %s", table, error)
                is_done = False
        return is_done

    async def _compact_if_due(self, table: int, n_bits: int, head: TableHead) -> None:
        chunk_bytes, log_rows, log_bytes = await in_thread(self._stored_bytes, table)
        if not log_rows and head.items:
            self._item_bytes[table] = chunk_bytes / head.items
        live = head.items * self._item_bytes.get(table, 8 + code_bytes(n_bits))
        waste = chunk_bytes + log_bytes - live + log_rows * LOG_ROW_BYTES
        waste += max(0, log_bytes - QUICK_LOG_BYTES) / 2  # live or not, it is slower to load
        if self._cloud.store.is_short_of_room:
            await self._shrink_in_place(table, n_bits, head)
        if log_rows and waste > WASTE * live + LEAST_WASTE_BYTES:
            try:
                await self.compact(table, n_bits, max(1, TRIM_BYTES * log_rows // log_bytes))
            except ResourceExhaustedError:
                await self._shrink_in_place(table, n_bits, head)
                raise

    async def _shrink_in_place(self, table: int, n_bits: int, head: TableHead) -> None:
        """Take deleted items out of a table's rows, and then the deletes. It adds no row."""
        if self._shrunk.get(table) == head:
            return
        covered = self._cloud.state.sequence
        deletes = await self._shrink_rows("log", table, n_bits)
        if deletes:
            await self._shrink_rows("chunks", table, n_bits)
        for number in deletes:
            if number <= covered:
                await in_thread(self._cloud.store.shrink_row, "log", table, number, None)
        self._shrunk[table] = head

    async def _shrink_rows(self, shelf: str, table: int, n_bits: int) -> list[int]:
        """Keep only the live items of each row. Return the ids of the rows that are deletes."""
        cloud, first, deletes = self._cloud, 0, list[int]()
        while first <= LAST_ID:
            with cloud.shared_reader() as reader, cloud.pinned() as state:
                row = await reader.call(Reader.change_from, shelf, table, first)
                if row is None:
                    break
                number, items = row
                first = number + 1
                if not isinstance(items, Items):
                    deletes.append(number)
                    continue
                found = await cloud.shards.get(state.sequence, table, items.ids, n_bits)
            is_live = np.isin(items.ids, np.concatenate([each.ids for each in found]))
            if not is_live.all():
                cloud.retire_reader()  # or the step would wait for it
                live = items.take(np.flatnonzero(is_live))
                await in_thread(cloud.store.shrink_row, shelf, table, number, live)
        cloud.retire_reader()
        return deletes

    def _stored_bytes(self, table: int) -> tuple[int, int, int]:
        with closing(self._cloud.store.reader()) as reader:
            return reader.stored_bytes(table)

    async def compact(self, table: int, n_bits: int, trim_rows: int) -> None:
        """Rewrite a table's chunks from memory, a page at a time, then drop the log behind them.

        Replaying the log over chunks that already hold some of it gives the same table. So each
        page may come from a later state than the last, and a crash at any point is harmless.
        """
        cloud, n_items = self._cloud, 0
        covered, first = cloud.state.sequence, 0
        while True:
            with cloud.pinned() as state:
                items, stop = await read_page(cloud.shards, state, table, first, n_bits)
            await in_thread(cloud.store.replace_chunks, table, first, stop, items)
            n_items += len(items)
            if stop is None:
                break
            first = stop
        while await in_thread(cloud.store.trim_log, table, covered, min(trim_rows, 2000)):
            pass
        if n_items:
            self._item_bytes[table] = (await in_thread(self._stored_bytes, table))[0] / n_items
        log.debug("compacted table %d: %d items", table, n_items)
