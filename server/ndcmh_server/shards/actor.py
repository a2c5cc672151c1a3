"""The Ray actor that holds one copy of one shard, and may outlive its gateway."""

import os
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import ray

from ndcmh.errors import NdcmhError, UnavailableError
from ndcmh_server.shards.base import R, ShardWrites
from ndcmh_server.shards.shard import Counts, Shard

PING_S = 0.5
IN_USE_S = 3 * PING_S  # a gateway that is alive pings within this
LEAST_KEEP_S = 10.0  # a gateway may stall for a while


class Tenancy(NamedTuple):
    """What a gateway tells its actors about itself.

    Attributes:
        gateway: Names this run of it. An actor obeys only one.
        home: Names its machine and data folder, which only one gateway has at a time.
        source: A digest of the code that it and its shards run.
        n_shards: How many shards it has.
        keep_s: How long its actors wait for a successor.
    """

    gateway: str
    home: str
    source: str
    n_shards: int
    keep_s: float


class TakenOver(NamedTuple):
    """An actor that has a new gateway, and its tables' counts."""

    shard: int
    node: str
    pid: int
    counts: Counts


class KeptShard(Shard):
    """A shard that knows which commit each snapshot was made for.

    A sequence number is not enough: its write may have failed, or the store be another copy.
    """

    def __init__(self) -> None:
        super().__init__()
        self._commit_ids: dict[int, str] = {}

    def finish_loading_commit(self, sequence: int, commit_id: str) -> Counts:
        counts = self.finish_loading(sequence)
        self._commit_ids = {sequence: commit_id}
        return counts

    def prepare_commit(self, part: ShardWrites) -> list[Counts]:
        counts = self.prepare(part.sequence, part.writes, part.dropped)
        self._commit_ids[part.sequence + len(part.writes)] = part.commit_id
        return counts

    def retain(self, sequences: Collection[int]) -> None:
        self._commit_ids = {n: each for n, each in self._commit_ids.items() if n in sequences}
        super().retain(sequences)

    def holds(self, sequence: int, commit_id: str) -> bool:
        return self._commit_ids.get(sequence) == commit_id

    def counts(self, sequence: int) -> Counts:
        return {number: len(table) for number, table in self._tables(sequence).items()}


_WRITES = (KeptShard.finish_loading_commit, KeptShard.prepare_commit, KeptShard.retain)


@ray.remote(num_cpus=0, max_concurrency=8, concurrency_groups={"health": 2})  # type: ignore[call-overload]
class ShardActor:
    """Ray does not restart it: an empty one would be of no use, so the gateway makes a new one."""

    def __init__(self, tenancy: Tenancy, number: int) -> None:
        self._shard = KeptShard()
        self._tenancy = tenancy
        self._number = number
        self._writing = threading.Lock()  # so that no write of a gateway follows its successor's
        self._pinged_at = time.monotonic()
        threading.Thread(target=self._exit_when_abandoned, daemon=True).start()

    def call(
        self, gateway: str, method: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> R | NdcmhError:
        try:
            if method not in _WRITES:
                self._check_gateway(gateway)
                return method(self._shard, *args, **kwargs)
            with self._writing:
                self._check_gateway(gateway)
                return method(self._shard, *args, **kwargs)
        except NdcmhError as error:
            return error  # raised, it would be taken for the actor's own failure
        except MemoryError:
            return UnavailableError("a shard is out of memory; try again")

    @ray.method(concurrency_group="health")
    def ping(self, gateway: str) -> int:
        """Return the process id."""
        self._check_gateway(gateway)
        self._pinged_at = time.monotonic()
        return os.getpid()

    @ray.method(concurrency_group="health")
    def take_over(self, new: Tenancy, sequence: int, commit_id: str) -> TakenOver | bool:
        """Serve a new gateway, if the last has gone and this shard is what its store holds.

        Otherwise return whether this actor is of no more use to anyone.
        """
        old = self._tenancy
        with self._writing:
            is_same_kind = (new.source, new.n_shards) == (old.source, old.n_shards)
            fits = is_same_kind and self._shard.holds(sequence, commit_id)
        if not (fits or new.home == old.home) or self._is_in_use():
            return False
        with self._writing:
            if self._tenancy is not old:
                return False
            if not (fits and self._shard.holds(sequence, commit_id)):
                return new.home == old.home
            self._tenancy, self._pinged_at = new, time.monotonic()
            self._shard.retain([sequence])
        node = ray.get_runtime_context().get_node_id()
        return TakenOver(self._number, node, os.getpid(), self._shard.counts(sequence))

    def _is_in_use(self) -> bool:
        pinged_at = self._pinged_at
        time.sleep(max(0, pinged_at + IN_USE_S - time.monotonic()))
        return self._pinged_at != pinged_at

    def _check_gateway(self, gateway: str) -> None:
        if gateway != self._tenancy.gateway:
            raise TakenOverError("another gateway has taken it over")

    def _exit_when_abandoned(self) -> None:
        while time.monotonic() - self._pinged_at < max(self._tenancy.keep_s, LEAST_KEEP_S):
            time.sleep(PING_S)
        os._exit(0)  # Ray's own way to exit works only inside a call


class TakenOverError(Exception):
    """The caller is no longer this actor's gateway."""
