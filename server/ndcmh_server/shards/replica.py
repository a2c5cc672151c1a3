"""One copy of one shard, as a Ray actor, and the gateway's handle on it."""

import asyncio
import os
from collections.abc import Callable
from typing import Any, Concatenate

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ndcmh.errors import NdcmhError, UnavailableError
from ndcmh_server.shards.base import P, R, ShardWrites
from ndcmh_server.shards.shard import Shard

PING_S = 0.5
MISSED_PINGS = 8


@ray.remote(num_cpus=0, max_concurrency=8, concurrency_groups={"health": 1})  # type: ignore[call-overload]
class ShardActor:
    """Ray does not restart it: an empty one would be of no use, so the gateway makes a new one."""

    def __init__(self) -> None:
        self._shard = Shard()

    def call(
        self, method: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> R | NdcmhError:
        try:
            return method(self._shard, *args, **kwargs)
        except NdcmhError as error:
            return error  # raised, it would be taken for the actor's own failure
        except MemoryError:
            return UnavailableError("a shard is out of memory; try again")

    @ray.method(concurrency_group="health")
    def whereabouts(self) -> tuple[str, int]:
        return ray.get_runtime_context().get_node_id(), os.getpid()


class Replica:
    """One incarnation of a replica. Once it is lost, every call to it fails at once."""

    def __init__(self, shard: int, group: Any, bundle: int) -> None:
        strategy = PlacementGroupSchedulingStrategy(group, bundle)
        self._actor = ShardActor.options(scheduling_strategy=strategy).remote()  # type: ignore[attr-defined]
        self.shard, self.node, self.pid = shard, "", 0
        self.lost: asyncio.Future[str] = asyncio.Future()
        self.backlog: list[ShardWrites] | None = []  # writes to catch up on; None once it has
        self.unanswered: set[asyncio.Future[Any]] = set()

    @property
    def is_serving(self) -> bool:
        return self.backlog is None and not self.lost.done()

    def start(
        self, method: Callable[Concatenate[Shard, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R | NdcmhError]:
        """Start a method of Shard. Its future gives the result, or the error as a value."""
        return self._started(self._actor.call.remote(method, args, kwargs))

    async def call(
        self, method: Callable[Concatenate[Shard, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Run a method of Shard, raising its error."""
        answer = await self.start(method, *args, **kwargs)
        if isinstance(answer, NdcmhError):
            raise answer
        return answer

    def _started(self, reference: Any) -> asyncio.Future[Any]:
        answer: asyncio.Future[Any] = asyncio.Future()

        def settle(remote: asyncio.Future[Any]) -> None:
            if error := remote.exception():
                self.lose(str(error).strip().splitlines()[-1])
            self.unanswered.discard(answer)
            if not answer.done():
                answer.set_result(self._failure() if error else remote.result())

        self.unanswered.add(answer)
        asyncio.wrap_future(reference.future()).add_done_callback(settle)
        if self.lost.done():
            answer.set_result(self._failure())
        return answer

    def _failure(self) -> UnavailableError:
        return UnavailableError(
            f"shard {self.shard} lost a replica ({self.lost.result()}); try again"
        )

    def lose(self, reason: str) -> None:
        if not self.lost.done():
            self.lost.set_result(reason)
            for answer in self.unanswered:
                if not answer.done():
                    answer.set_result(self._failure())
            ray.kill(self._actor)

    async def placed(self) -> None:
        """Wait until Ray has found the actor a machine, and watch it from then on."""
        if isinstance(answer := await self._started(self._actor.whereabouts.remote()), NdcmhError):
            raise answer
        self.node, self.pid = answer
        self._watching = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        """Ping the actor until it is lost. Ray notices a dead one, but not a frozen one."""
        while not self.lost.done():
            ping = self._started(self._actor.whereabouts.remote())
            for _ in range(MISSED_PINGS):  # many short waits, since this process may stall too
                await asyncio.wait([self.lost], timeout=PING_S)
                if ping.done():
                    break
            else:
                self.lose(f"no answer for {MISSED_PINGS * PING_S:g} s")
