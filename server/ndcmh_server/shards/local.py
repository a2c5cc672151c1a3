"""LocalShards, the default: objects in the gateway's own process."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import closing
from typing import Concatenate

from ndcmh.core.arrays import Ids
from ndcmh.core.items import Items
from ndcmh.core.query import Queries, Scope
from ndcmh.core.results import Results
from ndcmh.core.threads import thread_count
from ndcmh.runtime.passes import INLINE_IDS, search_segments
from ndcmh_server.shards.base import P, R, Shards, ShardWrites
from ndcmh_server.shards.loading import check_loaded, loading_steps
from ndcmh_server.shards.shard import Counts, Shard
from ndcmh_server.store.store import Store


class LocalShards(Shards):
    """Shards in this process, which one pass of the threaded engine searches together."""

    def __init__(self, n_shards: int) -> None:
        self.n_shards, self.lanes = n_shards, thread_count()
        self._shards = [Shard() for _ in range(n_shards)]

    async def load(self, store: Store) -> None:
        await asyncio.to_thread(self._load, store)

    def _load(self, store: Store) -> None:
        with closing(store.reader()) as reader:
            for steps in loading_steps(reader, self.n_shards):
                for shard, step in zip(self._shards, steps, strict=True):
                    step(shard)
            counts = [shard.finish_loading(reader.sequence) for shard in self._shards]
            check_loaded(reader.state(), counts)

    async def each(
        self, method: Callable[Concatenate[Shard, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        return await asyncio.to_thread(
            lambda: [method(shard, *args, **kwargs) for shard in self._shards]
        )

    async def search(
        self, sequence: int, table: int, queries: Queries, scope: Scope, allow_partial: bool
    ) -> Results:
        segments = [each for s in self._shards for each in s.table(sequence, table).segments]
        return await search_segments(segments, queries, scope)

    async def get(self, sequence: int, table: int, ids: Ids, n_bits: int) -> list[Items]:
        if len(ids) * self.n_shards > INLINE_IDS:
            return await super().get(sequence, table, ids, n_bits)
        return [shard.get(sequence, table, ids, n_bits) for shard in self._shards]

    async def _prepare(
        self, parts: list[ShardWrites], then: Callable[[list[list[Counts]]], R]
    ) -> R:
        def prepare_then() -> R:
            pairs = zip(self._shards, parts, strict=True)
            return then([shard.prepare(p.sequence, p.writes, p.dropped) for shard, p in pairs])

        return await asyncio.to_thread(prepare_then)

    async def retain(self, sequences: Collection[int]) -> None:
        for shard in self._shards:
            shard.retain(sequences)
