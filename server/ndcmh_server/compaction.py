"""Rewriting a table's rows in the store, once its history takes too much room."""

import logging
from contextlib import closing

import numpy as np

from ndcmh.core.codes import code_bytes
from ndcmh.core.items import Items
from ndcmh.errors import NdcmhError, ResourceExhaustedError
from ndcmh_server.cloud import Cloud
from ndcmh_server.reading import read_page
from ndcmh_server.snapshot import in_thread
from ndcmh_server.state import TableHead
from ndcmh_server.store.bucket import LAST_ID
from ndcmh_server.store.reader import Reader

log = logging.getLogger(__name__)

WASTE = 0.3  # the share of a table's live bytes that its history may take before it is compacted
LEAST_WASTE_BYTES = 65_536
LOG_ROW_BYTES = 256  # what a log row costs to keep and replay, beyond its data
QUICK_LOG_BYTES = 32 << 20
TRIM_BYTES = 8 << 20


class Compactor:
    """Looks after the tables that were written since it last looked."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._seen: dict[int, TableHead] = {}
        self._shrunk: dict[int, TableHead] = {}
        self._item_bytes: dict[int, float] = {}  # per table, tags included, when last compacted

    async def compact_due_tables(self) -> bool:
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

    async def _shrink_rows(self, bucket: str, table: int, n_bits: int) -> list[int]:
        """Keep only the live items of each row. Return the ids of the rows that are deletes."""
        cloud, first, deletes = self._cloud, 0, list[int]()
        while first <= LAST_ID:
            with cloud.snapshot(with_rows=True) as snapshot:
                state = snapshot.state
                row = await snapshot.read(Reader.change_from, bucket, table, first)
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
                cloud.stop_sharing()  # or the step would wait for it
                live = items.take(np.flatnonzero(is_live))
                await in_thread(cloud.store.shrink_row, bucket, table, number, live)
        cloud.stop_sharing()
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
            with cloud.snapshot() as snapshot:
                items, stop = await read_page(cloud.shards, snapshot.state, table, first, n_bits)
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
