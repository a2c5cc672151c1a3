"""Cloud: one writer and many readers of a store and its shards, agreeing on sequence numbers."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from ndcmh.records import Receipt
from ndcmh_server.shards import Shards
from ndcmh_server.state import State
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.store import Request, Store, Write

Plan = Callable[[State], Awaitable[Write]]


class View(NamedTuple):
    """A state that stays readable while it is held, and the stored details of that same moment."""

    state: State
    reader: Reader | None


class Cloud:
    """Runs on one event loop.

    A write first has the shards prepare a new snapshot, which nothing reads. Then it commits to
    the store, which decides it, and only then becomes the state that readers start from.
    """

    def __init__(self, store: Store, shards: Shards) -> None:
        self.store, self.shards = store, shards
        with closing(store.reader()) as reader:
            self.state = reader.state()
        self._committing = self.state  # a reader of the store may see it before `state` moves
        self._pins = Counter[int]()
        self._readers: dict[int, Reader] = {}
        self._reader_pins = Counter[int]()
        self._turn = asyncio.Lock()
        self._writes: set[asyncio.Task[Receipt]] = set()
        self._catalog_changed = asyncio.Event()

    @contextmanager
    def view(self, *, with_details: bool = False) -> Iterator[View]:
        """Hold the newest state; `with_details` adds a reader of keys, payloads and models."""
        state, reader = self.state, None
        if with_details:
            reader = self._readers.get(state.sequence) or self.store.reader()
            state = state if reader.sequence == state.sequence else self._committing
            if self._readers.setdefault(state.sequence, reader) is not reader:
                reader.close()
                reader = self._readers[state.sequence]
            self._reader_pins[state.sequence] += 1
        self._pins[state.sequence] += 1
        try:
            yield View(state, reader)
        finally:
            _release(self._pins, state.sequence)
            if with_details and _release(self._reader_pins, state.sequence):
                self._readers.pop(state.sequence).close()

    async def write(self, request: Request, plan: Plan) -> Receipt:
        """Commit what `plan` makes of the newest state. Once begun, cancelling does not stop it."""
        await self._turn.acquire()
        task = asyncio.create_task(self._write(request, plan))
        self._writes.add(task)
        task.add_done_callback(self._written)
        return await asyncio.shield(task)

    def _written(self, task: asyncio.Task[Receipt]) -> None:
        self._writes.discard(task)
        self._turn.release()
        if not task.cancelled():
            task.exception()  # seen, even if the caller has gone

    async def _write(self, request: Request, plan: Plan) -> Receipt:
        if request.id and (earlier := await asyncio.to_thread(self.store.receipt_of, request)):
            return earlier
        before = self.state
        write = await plan(before)
        is_same = write.catalog is before.catalog
        dropped = [] if is_same else list(before.heads.keys() - write.catalog.tables)
        counts = await self.shards.prepare(before.sequence + 1, write.changes, dropped)
        after = self._committing = before.following(write.catalog, counts)
        changed = sum(abs(n - before.heads.get(table, (0,))[0]) for table, n in counts.items())
        receipt = Receipt(after.sequence, after.epoch, changed)
        await asyncio.to_thread(self.store.commit, write, before, after, request, receipt)
        self.state = after
        if not is_same:
            self._catalog_changed.set()
            self._catalog_changed = asyncio.Event()
        await self.shards.retain(set(self._pins), after.sequence)
        return receipt

    async def release_snapshots(self) -> None:
        """Free what the last write had to keep for readers that have since finished."""
        async with self._turn:
            await self.shards.retain(set(self._pins), self.state.sequence)

    async def states(self) -> AsyncIterator[State]:
        """Yield the newest state now, and after each change to the catalog."""
        while True:
            changed = self._catalog_changed
            yield self.state
            await changed.wait()

    async def settle(self) -> None:
        """Wait for the write in progress, if there is one."""
        async with self._turn:
            return


def _release(pins: Counter[int], sequence: int) -> bool:
    """Drop one pin, and return whether it was the last."""
    pins[sequence] -= 1
    return not pins[sequence] and pins.pop(sequence) == 0
