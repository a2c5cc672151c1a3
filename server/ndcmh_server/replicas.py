"""RayShards: shards as Ray actors, each with replicas on different machines."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace
from typing import Any

import ray

from ndcmh import limits
from ndcmh.cluster import live_nodes
from ndcmh.codes import check_count
from ndcmh.errors import DataLossError, FailedPreconditionError, NdcmhError, UnavailableError
from ndcmh.query import Queries, Scope
from ndcmh.results import Results
from ndcmh.search import engine
from ndcmh_server.replica import Replica
from ndcmh_server.rows import in_thread
from ndcmh_server.shards import R, Shards, check_loaded, loading_steps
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
        self.n_shards, self._n_replicas = (
            check_count("shards", n_shards),
            check_count("replicas", n_replicas),
        )
        limits.SHARDS.check(n_shards * n_replicas)
        self.replicas: dict[tuple[int, int], Replica] = {}
        self._groups: list[Any] = []
        self._keepers: list[asyncio.Task[None]] = []
        self._prepared: list[tuple[Any, ...]] = []  # the newest writes, maybe uncommitted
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
                replica.backlog = [write for write in own if write[0] >= reader.sequence]
            steps = loading_steps(reader, self.n_shards)
            while step := await in_thread(next, steps, None):
                counts = await asyncio.gather(
                    *(r.result(step[0], *step[1][r.shard]) for r in replicas)
                )
            if len(replicas) == self.n_shards * self._n_replicas:
                check_loaded(reader.state(), counts[:: self._n_replicas])
        for replica in replicas:
            while replica.backlog:
                sequence, writes, dropped = replica.backlog.pop(0)
                await replica.result("prepare", sequence, writes, dropped)
                await replica.result("retain", (sequence, sequence + len(writes)))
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

    async def _ask_shard(self, shard: int, method: str, arguments: tuple[Any, ...]) -> Any:
        """Return the first answer, or error, of a shard. A slow replica's fellow is asked too."""
        untried = sorted(self._serving(shard), key=lambda replica: -len(replica.unanswered))
        waiting: set[asyncio.Future[Any]] = set()
        answer, start = _reloading(shard), time.monotonic()
        while untried or waiting:
            if untried:
                waiting.add(untried.pop().call(method, *arguments))
            patience_s = max(LEAST_HEDGE_S, 4 * self._usual_s) if untried else None
            done, waiting = await asyncio.wait(
                waiting, timeout=patience_s, return_when=asyncio.FIRST_COMPLETED
            )
            for future in done:
                if not isinstance(answer := future.result(), UnavailableError):
                    self._usual_s += 0.1 * (time.monotonic() - start - self._usual_s)
                    return answer
        return answer

    async def _ask_all(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        return await asyncio.gather(
            *(self._ask_shard(s, method, arguments) for s in range(self.n_shards))
        )

    async def ask(self, method: str, *arguments: Any) -> list[Any]:
        return _raising(await self._ask_all(method, arguments))

    async def search(
        self, sequence: int, table: int, queries: Queries, scope: Scope, allow_partial: bool
    ) -> Results:
        answers = await self._ask_all("search", (sequence, table, queries, scope))
        missing = tuple(
            s for s, a in enumerate(answers) if allow_partial and isinstance(a, UnavailableError)
        )
        parts = _raising([answer for shard, answer in enumerate(answers) if shard not in missing])
        merged = engine.merge(parts or [Results.empty(len(queries))], scope.k)
        return replace(merged, missing_shards=missing)

    async def _prepare(self, arguments: list[tuple[Any, ...]], then: Callable[[Any], R]) -> R:
        serving = [self._serving(shard) for shard in range(self.n_shards)]
        if [] in serving:
            raise _reloading(serving.index([]))
        self._prepared, self._wants_tries, self._retained = arguments, True, None
        for replica in self.replicas.values():
            if replica.backlog is not None and replica.pid:
                replica.backlog.append(arguments[replica.shard])
        calls = [[(r, r.call("prepare", *arguments[r.shard])) for r in own] for own in serving]
        counts: list[Any] = [_reloading(shard) for shard in range(self.n_shards)]
        for replica, call in (pair for own in calls for pair in own):
            if isinstance(answer := await call, NdcmhError):
                replica.lose("it missed a write")
            else:
                counts[replica.shard] = answer
        return await asyncio.to_thread(then, _raising(counts))

    async def _tell_all(self, method: str, *arguments: Any) -> list[Any]:
        serving = [replica for replica in self.replicas.values() if replica.is_serving]
        return await asyncio.gather(*(replica.call(method, *arguments) for replica in serving))

    async def retain(self, sequences: Collection[int]) -> None:
        if self._retained != sequences:
            self._retained = sequences
            await self._tell_all("retain", sequences)

    async def build_trie(self) -> bool:
        if self._wants_tries:
            self._wants_tries = False
            if any(await self._tell_all("build_trie")):  # one was built, or could not be yet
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


def _raising(answers: list[Any]) -> list[Any]:
    for answer in answers:
        if isinstance(answer, NdcmhError):
            raise answer
    return answers
