"""The gateway's view of its shards, and the default kind: objects in its own process."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

from ndcmh.core.arrays import Ids
from ndcmh.core.codes import code_bytes
from ndcmh.core.items import Items
from ndcmh.core.query import Queries, Scope
from ndcmh.core.results import Results
from ndcmh.core.threads import thread_count
from ndcmh.search import engine
from ndcmh_server.shard import Changes, Counts, Shard, shares
from ndcmh_server.state import State
from ndcmh_server.store.database import damaged
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.store import Store

R = TypeVar("R")

INLINE_S = 0.0005  # work that is quicker to do at once than to hand to a thread
INLINE_IDS = 100

# A method of Shard, and its arguments for each shard.
Step = tuple[str, list[tuple[Any, ...]]]


def loading_steps(reader: Reader, n_shards: int) -> Iterator[Step]:
    """Yield the calls that load shards from the store."""
    for table, n_bits in reader.state().catalog.tables.items():
        most = reader.stored_bytes(table)[0] // (8 + code_bytes(n_bits))
        for items in reader.chunks(table):
            yield "load_chunk", [(table, share, most) for share in shares(items, n_shards)]
        for change in reader.log(table):
            yield "load_change", [(table, share) for share in shares(change, n_shards)]
    yield "finish_loading", [(reader.sequence,)] * n_shards


def summed(counts: Sequence[Mapping[int, int]]) -> Counts:
    """Add up the shards' counts of each table."""
    total = Counter[int]()
    for each in counts:
        total.update(each)
    return dict(total)


def check_loaded(state: State, counts: Sequence[Mapping[int, int]]) -> None:
    loaded = summed(counts)
    if any(loaded.get(table, 0) != head.items for table, head in state.heads.items()):
        raise damaged("a table does not have the number of items that was recorded")


class Shards(ABC):
    """All the shards of one cloud."""

    n_shards: int
    lanes: int  # the searches worth running at once

    @abstractmethod
    async def load(self, store: Store) -> None:
        """Load every shard from the store, which nothing is writing yet."""

    @abstractmethod
    async def ask(self, method: str, *arguments: Any) -> list[Any]:
        """Return each shard's answer to a reading method of Shard."""

    @abstractmethod
    async def search(
        self, sequence: int, table: int, queries: Queries, scope: Scope, allow_partial: bool
    ) -> Results:
        """Return the merged hits of all shards."""

    async def get(self, sequence: int, table: int, ids: Ids, n_bits: int) -> list[Items]:
        """Return each shard's items among `ids`."""
        return await self.ask("get", sequence, table, ids, n_bits)

    @abstractmethod
    async def _prepare(self, arguments: list[tuple[Any, ...]], then: Callable[[Any], R]) -> R:
        """Call `prepare` on each shard, and `then` in a thread on the list of their answers."""

    @abstractmethod
    async def retain(self, sequences: Collection[int]) -> None:
        """Let the shards forget all other snapshots. No write is under way."""

    async def write(
        self,
        sequence: int,
        writes: Sequence[Changes],
        dropped: Collection[int],
        commit: Callable[[list[Counts]], R],
    ) -> R:
        """Have every shard prepare `writes`, then `commit` the counts of each, in a thread."""
        n = self.n_shards
        divided = [{table: shares(change, n) for table, change in w.items()} for w in writes]
        own = [[{t: parts[shard] for t, parts in w.items()} for w in divided] for shard in range(n)]
        return await self._prepare(
            [(sequence, each, dropped) for each in own],
            lambda answers: commit(list(map(summed, zip(*answers, strict=True)))),
        )

    async def build_trie(self) -> bool:
        """Have each shard build one missing trie. Return whether any did."""
        return any(await self.ask("build_trie"))

    @property
    def down(self) -> int:
        """The replicas that are not answering."""
        return 0

    async def close(self) -> None:  # noqa: B027
        """Release the shards."""


class LocalShards(Shards):
    """Shards in this process, which one pass of the threaded engine searches together."""

    def __init__(self, n_shards: int) -> None:
        self.n_shards, self.lanes = n_shards, thread_count()
        self._shards = [Shard() for _ in range(n_shards)]

    def _run(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        pairs = zip(self._shards, arguments, strict=True)
        return [getattr(shard, method)(*own) for shard, own in pairs]

    async def load(self, store: Store) -> None:
        def load() -> None:
            with closing(store.reader()) as reader:
                for step in loading_steps(reader, self.n_shards):
                    counts = self._run(*step)
                check_loaded(reader.state(), counts)

        await asyncio.to_thread(load)

    async def ask(self, method: str, *arguments: Any) -> list[Any]:
        return await asyncio.to_thread(self._run, method, [arguments] * self.n_shards)

    async def search(
        self, sequence: int, table: int, queries: Queries, scope: Scope, allow_partial: bool
    ) -> Results:
        segments = [each for s in self._shards for each in s.table(sequence, table).segments]
        if engine.longest_seconds(segments, len(queries), scope) <= INLINE_S:
            return engine.search(segments, queries, scope)
        return await asyncio.to_thread(engine.search, segments, queries, scope, thread_count())

    async def get(self, sequence: int, table: int, ids: Ids, n_bits: int) -> list[Items]:
        if len(ids) * self.n_shards > INLINE_IDS:
            return await super().get(sequence, table, ids, n_bits)
        return [shard.get(sequence, table, ids, n_bits) for shard in self._shards]

    async def _prepare(self, arguments: list[tuple[Any, ...]], then: Callable[[Any], R]) -> R:
        return await asyncio.to_thread(lambda: then(self._run("prepare", arguments)))

    async def retain(self, sequences: Collection[int]) -> None:
        self._run("retain", [(sequences,)] * self.n_shards)
