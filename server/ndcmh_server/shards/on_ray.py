"""RayShards: shards as Ray actors, each with replicas on different machines."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Concatenate

import ray

from ndcmh.cluster import live_nodes
from ndcmh.core import limits
from ndcmh.core.arrays import Ids
from ndcmh.core.codes import check_count
from ndcmh.core.items import Items
from ndcmh.core.query import Queries, Scope
from ndcmh.core.results import Results
from ndcmh.errors import DataLossError, FailedPreconditionError, NdcmhError, UnavailableError
from ndcmh.search import engine
from ndcmh.search.kernels import compile_kernels
from ndcmh_server.shards.base import P, R, Shards, ShardWrites
from ndcmh_server.shards.loading import check_loaded, loading_steps
from ndcmh_server.shards.replica import Replica
from ndcmh_server.shards.shard import Counts, Shard, shares
from ndcmh_server.snapshot import in_thread
from ndcmh_server.store.store import Store

log = logging.getLogger(__name__)

BUNDLE = {"CPU": 0.01}  # next to nothing, but it keeps shards off a head that offers no CPU
PLACEMENT_S = 30.0
LEAST_HEDGE_S = 0.03
RETRY_S = 0.5


class RayShards(Shards):
    """A lost replica is replaced by one that the gateway loads from its store, over Ray."""

    lanes = 4  # enough batches in flight to hide the round trip

    def __init__(self, n_shards: int, n_replicas: int) -> None:
        self.n_shards = check_count("shards", n_shards)
        self._n_replicas = check_count("replicas", n_replicas)
        limits.SHARDS.check(n_shards * n_replicas)
        compile_kernels()  # the gateway merges hits, and no request should wait for the compiler
        self.replicas: dict[tuple[int, int], Replica] = {}
        self._groups: list[Any] = []
        self._keepers: list[asyncio.Task[None]] = []
        self._prepared: list[ShardWrites] = []  # the newest writes, maybe uncommitted
        self._retained: object = None
        self._wants_tries = False
        self._usual_s = 0.0

    async def load(self, store: Store) -> None:
        await asyncio.to_thread(self._place)
        slots = [
            (shard, copy) for shard in range(self.n_shards) for copy in range(self._n_replicas)
        ]
        first = [self._new_replica(*slot) for slot in slots]
        await self._load(store, first)
        self._keepers = [asyncio.create_task(self._keep(store, *slot)) for slot in slots]

    def _place(self) -> None:
        machines = sum(node["Resources"].get("CPU", 0) > 0 for node in live_nodes())
        if machines < self._n_replicas:
            raise FailedPreconditionError(
                f"{self._n_replicas} replicas need as many Ray nodes with a CPU, not {machines}"
            )
        for _ in range(self.n_shards):
            self._groups.append(
                ray.util.placement_group([BUNDLE] * self._n_replicas, "STRICT_SPREAD")
            )
        if not all(group.wait(PLACEMENT_S) for group in self._groups):
            raise FailedPreconditionError(
                f"cannot place the shards: fewer than {self._n_replicas} Ray nodes have CPU free"
            )

    def _new_replica(self, shard: int, copy: int) -> Replica:
        self.replicas[shard, copy] = Replica(shard, self._groups[shard], copy)
        return self.replicas[shard, copy]

    async def _keep(self, store: Store, shard: int, copy: int) -> None:
        while True:
            reason = await asyncio.shield(self.replicas[shard, copy].lost)
            log.warning("replica %d of shard %d is lost: %s", copy, shard, reason)
            start, replica = time.monotonic(), self._new_replica(shard, copy)
            try:
                await self._load(store, [replica])
                log.info(
                    "replica %d of shard %d is back after %.1f s",
                    copy,
                    shard,
                    time.monotonic() - start,
                )
            except (NdcmhError, MemoryError) as error:
                replica.lose(repr(error))
                await asyncio.sleep(RETRY_S * (100 if isinstance(error, DataLossError) else 1))

    async def _load(self, store: Store, replicas: list[Replica]) -> None:
        """Load one state of the store, then the writes that were prepared since."""
        await asyncio.gather(*(replica.placed() for replica in replicas))
        with closing(store.reader()) as reader:
            for replica in replicas:
                own = self._prepared[replica.shard : replica.shard + 1]
                replica.backlog = [part for part in own if part.sequence >= reader.sequence]
            remaining = loading_steps(reader, self.n_shards)
            while steps := await in_thread(next, remaining, None):
                await asyncio.gather(*(each.call(steps[each.shard]) for each in replicas))
            counts = await asyncio.gather(
                *(each.call(Shard.finish_loading, reader.sequence) for each in replicas)
            )
            if len(replicas) == self.n_shards * self._n_replicas:
                check_loaded(reader.state(), counts[:: self._n_replicas])
        for replica in replicas:
            while replica.backlog:
                part = replica.backlog.pop(0)
                await replica.call(Shard.prepare, *part)
                await replica.call(Shard.retain, (part.sequence, part.sequence + len(part.writes)))
            replica.backlog, self._wants_tries = None, True
            log.info(
                "shard %d has a replica in process %d of node %s",
                replica.shard,
                replica.pid,
                replica.node[:8],
            )

    def _serving(self, shard: int) -> list[Replica]:
        own = (self.replicas[shard, copy] for copy in range(self._n_replicas))
        return [replica for replica in own if replica.is_serving]

    @property
    def down(self) -> int:
        return sum(not replica.is_serving for replica in self.replicas.values())

    async def _first_answer(
        self, shard: int, start: Callable[[Replica], asyncio.Future[R | NdcmhError]]
    ) -> R | NdcmhError:
        """Return the first answer, or error, of a shard. If one replica is slow, ask another."""
        untried = sorted(self._serving(shard), key=lambda replica: -len(replica.unanswered))
        waiting: set[asyncio.Future[R | NdcmhError]] = set()
        answer: R | NdcmhError = _reloading(shard)
        started_at = time.monotonic()
        while untried or waiting:
            if untried:
                waiting.add(start(untried.pop()))
            patience_s = max(LEAST_HEDGE_S, 4 * self._usual_s) if untried else None
            done, waiting = await asyncio.wait(
                waiting, timeout=patience_s, return_when=asyncio.FIRST_COMPLETED
            )
            for future in done:
                answer = future.result()
                if not isinstance(answer, UnavailableError):
                    self._usual_s += 0.1 * (time.monotonic() - started_at - self._usual_s)
                    return answer
        return answer

    async def _answers(
        self, method: Callable[Concatenate[Shard, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[R | NdcmhError]:
        """Return each shard's answer, or its error as a value."""

        def start(replica: Replica) -> asyncio.Future[R | NdcmhError]:
            return replica.start(method, *args, **kwargs)

        return await asyncio.gather(*(self._first_answer(s, start) for s in range(self.n_shards)))

    async def each(
        self, method: Callable[Concatenate[Shard, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        return _raising(await self._answers(method, *args, **kwargs))

    async def search(
        self, sequence: int, table: int, queries: Queries, scope: Scope, allow_partial: bool
    ) -> Results:
        answers = await self._answers(Shard.search, sequence, table, queries, scope)
        missing = tuple(
            shard
            for shard, answer in enumerate(answers)
            if allow_partial and isinstance(answer, UnavailableError)
        )
        parts = _raising([answer for shard, answer in enumerate(answers) if shard not in missing])
        merged = engine.merge(parts or [Results.empty(len(queries))], scope.k)
        return replace(merged, missing_shards=missing)

    async def get(self, sequence: int, table: int, ids: Ids, n_bits: int) -> list[Items]:
        """A shard that is down matters only if it holds one of the ids."""
        answers = await self._answers(Shard.get, sequence, table, ids, n_bits)
        owned = shares(ids, self.n_shards)
        needed = [answer for answer, own in zip(answers, owned, strict=True) if len(own)]
        return _raising(needed) or [Items.empty(n_bits)]

    async def _prepare(
        self, parts: list[ShardWrites], then: Callable[[list[list[Counts]]], R]
    ) -> R:
        for shard in range(self.n_shards):
            if not self._serving(shard):
                raise _reloading(shard)
        self._prepared, self._wants_tries, self._retained = parts, True, None
        for replica in self.replicas.values():
            if replica.backlog is not None and replica.pid:
                replica.backlog.append(parts[replica.shard])
        calls = {
            each: each.start(Shard.prepare, *parts[each.shard]) for each in self._all_serving()
        }
        counts: list[list[Counts] | NdcmhError] = [*map(_reloading, range(self.n_shards))]
        for replica, call in calls.items():
            answer = await call
            if isinstance(answer, NdcmhError):
                replica.lose("it missed a write")
            else:
                counts[replica.shard] = answer
        return await asyncio.to_thread(then, _raising(counts))

    def _all_serving(self) -> list[Replica]:
        return [replica for replica in self.replicas.values() if replica.is_serving]

    async def retain(self, sequences: Collection[int]) -> None:
        if self._retained != sequences:
            self._retained = sequences
            await asyncio.gather(
                *(replica.start(Shard.retain, sequences) for replica in self._all_serving())
            )

    async def build_trie(self) -> bool:
        if self._wants_tries:
            self._wants_tries = False
            answers = await asyncio.gather(
                *(replica.start(Shard.build_trie) for replica in self._all_serving())
            )
            if any(answers):  # one was built, or could not be yet
                self._wants_tries = True
        return self._wants_tries

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        for replica in self.replicas.values():
            replica.lose("the gateway is stopping")
        for group in self._groups:
            ray.util.remove_placement_group(group)


def _reloading(shard: int) -> UnavailableError:
    return UnavailableError(f"shard {shard} is reloading, and has no other replica; try again")


def _raising(answers: Sequence[R | NdcmhError]) -> list[R]:
    results = []
    for answer in answers:
        if isinstance(answer, NdcmhError):
            raise answer
        results.append(answer)
    return results
