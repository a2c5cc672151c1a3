"""Reads that last as long as their caller likes, without holding back the write-ahead log.

An SQLite transaction would keep every page that is written while it is open. A slow read keeps
only the old keys and payloads that it has yet to reach, and finds the others in the newest state.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager

import numpy as np

from ndcmh.core.arrays import Ids, distinct
from ndcmh.core.limits import MIB
from ndcmh.errors import NdcmhError, NotFoundError, ResourceExhaustedError
from ndcmh.runtime.passes import INLINE_IDS
from ndcmh_server.cloud import Cloud
from ndcmh_server.shards.shard import ids_of
from ndcmh_server.snapshot import Snapshot
from ndcmh_server.state import State
from ndcmh_server.store.database import DETAILS
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.writes import Write

MOST_KEPT_BYTES = 128 * MIB  # by all slow reads together
KEPT_ROW_BYTES = 150  # the memory that a kept row takes beyond its data


class SlowRead:
    """The Rows of some tables at one sequence number."""

    def __init__(self, reads: "SlowReads", state: State, buckets: Collection[tuple[str, int]]):
        self.state = state
        self.kept_bytes = 0
        self._reads, self._cloud = reads, reads.cloud
        self._buckets = set(buckets)  # the (bucket, table) pairs that have rows still to be read
        self._first_unread: dict[int, int] = defaultdict(int)
        self._kept: dict[tuple[str, int], dict[int, bytes]] = defaultdict(dict)  # b"": had no row
        self._failure: NdcmhError | None = None

    async def sizes(self, bucket: str, table: int, ids: Ids, is_quick: bool) -> dict[int, int]:
        if not self._has_rows(bucket, table):
            return {}
        with self._cloud.snapshot(with_rows=True) as newest:
            kept, unchanged = self._split(bucket, table, ids)
            found = await newest.sizes(bucket, table, unchanged, is_quick)
        return found | {number: len(row) for number, row in kept.items()}

    async def get(self, bucket: str, table: int, ids: Ids, is_quick: bool) -> dict[int, bytes]:
        if not self._has_rows(bucket, table):
            return {}
        with self._cloud.snapshot(with_rows=True) as newest:
            kept, unchanged = self._split(bucket, table, ids)
            return await newest.get(bucket, table, unchanged, is_quick) | kept

    def _has_rows(self, bucket: str, table: int) -> bool:
        if self._failure:
            raise self._failure
        return (bucket, table) in self._buckets

    def check_not_swept(self, owner: int) -> None:
        """Raise if an open reader of the newest state may lack rows of this table or model."""
        if self._cloud.store.is_swept(owner):
            raise NotFoundError("what was being read has been dropped, and its room was needed")

    def _split(self, bucket: str, table: int, ids: Ids) -> tuple[dict[int, bytes], Ids]:
        """Return the old rows of those of `ids` that have changed, and the other ids."""
        self.check_not_swept(table)
        kept = self._kept[bucket, table]
        if not kept:
            return {}, ids
        changed = kept.keys() & set(ids.tolist())
        is_changed = np.isin(ids, np.fromiter(changed, np.uint64))
        return {number: kept[number] for number in changed if kept[number]}, ids[~is_changed]

    def advance(self, table: int, first_unread: int | None) -> None:
        """Forget a table's rows before `first_unread`, or all of them if that is None."""
        if first_unread is None:
            self._buckets -= {(bucket, table) for bucket in DETAILS}
        else:
            self._first_unread[table] = first_unread
        for bucket in DETAILS:
            kept = self._kept[bucket, table]
            for number in [n for n in kept if first_unread is None or n < first_unread]:
                self.kept_bytes -= KEPT_ROW_BYTES + len(kept.pop(number))

    def fail(self, error: NdcmhError) -> None:
        """Free what was kept. The next read raises `error`."""
        self._failure, self._buckets, self.kept_bytes = error, set(), 0
        self._kept = defaultdict(dict)

    async def before_commit(self, newest: Snapshot, writes: Sequence[Write]) -> None:
        """Keep the rows that `writes` are about to change. A failure here ends only this read."""
        try:
            for write in writes:
                for table, change in write.changes.items():
                    await self._keep(newest, table, ids_of(change))
        except NdcmhError as error:
            self.fail(error)

    async def _keep(self, newest: Snapshot, table: int, ids: Ids) -> None:
        buckets = [bucket for bucket in DETAILS if (bucket, table) in self._buckets]
        if not buckets or not len(ids := ids[ids >= self._first_unread[table]]):
            return
        n_bits = self.state.catalog.tables[table]
        found = await self._cloud.shards.get(self.state.sequence, table, ids, n_bits)
        present = distinct(np.concatenate([items.ids for items in found]))
        for bucket in buckets:
            kept = self._kept[bucket, table]
            new = np.array([n for n in present.tolist() if n not in kept], np.uint64)
            if not len(new):
                continue
            is_quick = len(new) <= INLINE_IDS
            sizes = await newest.sizes(bucket, table, new, is_quick)
            n_bytes = KEPT_ROW_BYTES * len(new) + sum(sizes.values())
            self.kept_bytes += n_bytes
            self._reads.bound_memory()
            if self._failure:
                return
            rows = await newest.get(bucket, table, new, is_quick and n_bytes < MIB)
            kept |= {number: rows.get(number, b"") for number in new.tolist()}


class SlowReads:
    """The slow reads of one cloud."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self._open: list[SlowRead] = []

    @asynccontextmanager
    async def begin(
        self, numbers_of: Callable[[State], Collection[int]], details: Sequence[str] = DETAILS
    ) -> AsyncIterator[SlowRead]:
        """Yield a read of the tables and models that `numbers_of` picks from the newest state.

        Only the buckets in `details` can be read.
        """
        cloud = self.cloud
        async with cloud.between_writes():
            with cloud.snapshot(with_rows=True) as newest:
                numbers = numbers_of(cloud.state)
                wanted = [(bucket, number) for bucket in details for number in numbers]
                buckets = await newest.read(Reader.having_rows, wanted)
            read = SlowRead(self, cloud.state, buckets)
            holding = cloud.hold(read.before_commit, numbers)
        with holding:
            self._open.append(read)
            try:
                yield read
            finally:
                self._open.remove(read)

    def bound_memory(self) -> None:
        """End the reads that keep the most, until the rest are within the limit."""
        while sum(read.kept_bytes for read in self._open) > MOST_KEPT_BYTES:
            max(self._open, key=lambda read: read.kept_bytes).fail(
                ResourceExhaustedError(
                    f"over {MOST_KEPT_BYTES // MIB} MiB of keys and payloads were replaced or "
                    "deleted before this call had read them; try again, and read faster"
                )
            )
