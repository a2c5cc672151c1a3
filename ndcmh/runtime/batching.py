"""Running together the requests that are waiting at the same moment."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ndcmh.errors import InvalidInputError, ResourceExhaustedError
from ndcmh.protocol.pacing import LONGEST_WAIT_S as LONGEST_WAIT_S

K = TypeVar("K", bound=Hashable)
A = TypeVar("A")
R = TypeVar("R")


@dataclass(slots=True)
class _Job(Generic[A, R]):
    argument: A
    share: float
    since: float
    answer: asyncio.Future[R]


class Batcher(Generic[K, A, R]):
    """Hands jobs of one key to `run` together, on up to `lanes` batches at a time.

    No job waits for company: a batch is whatever gathered while the lanes were busy. A batch that
    fails with the error `halved_on` is run again in halves, so that a bad job fails alone.
    """

    def __init__(
        self,
        run: Callable[[K, list[A]], Awaitable[Sequence[R]]],
        lanes: int,
        halved_on: type[Exception] = InvalidInputError,
    ) -> None:
        self._run, self._lanes, self._halved_on = run, lanes, halved_on
        self._waiting: dict[K, deque[_Job[A, R]]] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._busy = 0
        self.batches = self.jobs = 0

    def admit(self) -> None:
        """Refuse new work while old work has waited too long, whatever each job costs."""
        for queue in self._waiting.values():  # the first has waited longest for its turn
            if time.monotonic() - queue[0].since > LONGEST_WAIT_S:
                raise ResourceExhaustedError(
                    f"overloaded: requests are waiting over {LONGEST_WAIT_S:g} s; try again later"
                )
            return

    def submit(self, key: K, argument: A, share: float) -> Awaitable[R]:
        """Queue a job that fills `share` of a batch. If it is cancelled in time, it never runs."""
        job: _Job[A, R] = _Job(argument, share, time.monotonic(), asyncio.Future())
        self._waiting.setdefault(key, deque()).append(job)
        if self._busy < self._lanes:
            self._busy += 1
            worker = asyncio.create_task(self._work())
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)
        return job.answer

    async def _work(self) -> None:
        try:
            while self._waiting:
                key = next(iter(self._waiting))
                queue, batch, filled = self._waiting.pop(key), list[_Job[A, R]](), 0.0
                while queue and (not batch or filled + queue[0].share <= 1):
                    if not (job := queue.popleft()).answer.done():
                        batch.append(job)
                        filled += job.share
                if queue:
                    self._waiting[key] = queue  # to the back, so that keys take turns
                await self._answer(key, batch)
                if self._waiting:
                    await asyncio.sleep(0)  # `run` may never have yielded
        finally:
            self._busy -= 1

    async def _answer(self, key: K, batch: list[_Job[A, R]]) -> None:
        if not (batch := [job for job in batch if not job.answer.done()]):
            return
        self.batches, self.jobs = self.batches + 1, self.jobs + len(batch)
        try:
            results = await self._run(key, [job.argument for job in batch])
        except Exception as error:
            if len(batch) > 1 and isinstance(error, self._halved_on):
                await self._answer(key, batch[: len(batch) // 2])
                await self._answer(key, batch[len(batch) // 2 :])
                return
            _fail(batch, error)
        else:
            for job, result in zip(batch, results, strict=True):
                if not job.answer.done():
                    job.answer.set_result(result)


def _fail(batch: list[_Job[A, R]], error: Exception) -> None:
    """Fail the jobs, and empty the list: it is in the error's traceback, and would form a cycle."""
    while batch:
        if not (answer := batch.pop().answer).done():
            answer.set_exception(error)
