"""The gateway's handle on one copy of one shard."""

import asyncio
from collections.abc import Callable
from typing import Any, Concatenate, Self

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ndcmh.cluster import NAMESPACE
from ndcmh.errors import NdcmhError, UnavailableError
from ndcmh_server.shards.actor import (
    PING_S,
    KeptShard,
    ShardActor,
    TakenOver,
    TakenOverError,
    Tenancy,
)
from ndcmh_server.shards.base import P, R, ShardWrites
from ndcmh_server.shards.survivors import new_actor_name

MISSED_PINGS = 8


class Replica:
    """One incarnation of a replica, on one Ray node. Once it is lost, calls to it fail at once."""

    def __init__(self, tenancy: Tenancy, shard: int, node: str) -> None:
        self._tenancy = tenancy
        self._actor: Any = None
        self.shard, self.node, self.pid = shard, node, 0
        self.lost: asyncio.Future[str] = asyncio.Future()
        self.backlog: list[ShardWrites] | None = []  # writes to catch up on; None once it has
        self.unanswered: set[asyncio.Future[Any]] = set()

    @classmethod
    def of_survivor(cls, tenancy: Tenancy, actor: Any, found: TakenOver) -> Self:
        """Return the handle on an actor that was taken over, which serves at once."""
        replica = cls(tenancy, found.shard, found.node)
        replica._actor, replica.pid, replica.backlog = actor, found.pid, None
        replica._watching = asyncio.create_task(replica._watch())
        return replica

    @property
    def is_serving(self) -> bool:
        return self.backlog is None and not self.lost.done()

    def start(
        self, method: Callable[Concatenate[KeptShard, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R | NdcmhError]:
        """Start a method of Shard. Its future gives the result, or the error as a value."""
        return self._started(self._actor.call.remote(self._tenancy.gateway, method, args, kwargs))

    async def call(
        self, method: Callable[Concatenate[KeptShard, P], R], /, *args: P.args, **kwargs: P.kwargs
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
                reason = str(error).strip().splitlines()[-1]
                self.lose(reason, ends_actor=not isinstance(error, TakenOverError))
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

    def lose(self, reason: str, *, ends_actor: bool = True) -> None:
        """Stop using the actor."""
        if self.lost.done():
            return
        self.lost.set_result(reason)
        for answer in self.unanswered:
            if not answer.done():
                answer.set_result(self._failure())
        if ends_actor and self._actor is not None:
            # Off the loop, since it waits for Ray's head, which may be away.
            asyncio.get_running_loop().run_in_executor(None, ray.kill, self._actor)

    async def place(self) -> None:
        """Start the actor, and watch it from then on."""
        creator = ShardActor.options(  # type: ignore[attr-defined]
            name=new_actor_name(self._tenancy),
            namespace=NAMESPACE,
            lifetime="detached" if self._tenancy.keep_s else None,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.node, soft=False),
        )
        self._actor = await asyncio.to_thread(creator.remote, self._tenancy, self.shard)
        if isinstance(answer := await self._ping(), NdcmhError):
            raise answer
        self.pid = answer
        self._watching = asyncio.create_task(self._watch())

    def _ping(self) -> asyncio.Future[int | NdcmhError]:
        return self._started(self._actor.ping.remote(self._tenancy.gateway))

    async def _watch(self) -> None:
        """Ping the actor until it is lost. Ray notices a dead one, but not a frozen one."""
        while not self.lost.done():
            ping = self._ping()
            for _ in range(MISSED_PINGS):  # many short waits, since this process may stall too
                await asyncio.wait([self.lost], timeout=PING_S)
                if ping.done():
                    break
            else:
                self.lose(f"no answer for {MISSED_PINGS * PING_S:g} s")
