"""Cloud: one writer and many readers of a store and its shards, agreeing on sequence numbers."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from ndcmh.errors import NdcmhError
from ndcmh.records import Receipt
from ndcmh.rpc.batching import Batcher
from ndcmh_server.shard import Counts
from ndcmh_server.shards import Shards
from ndcmh_server.state import State
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.store import Entry, Request, Store, Write

Plan = Callable[[State], Awaitable[Write]]


class View(NamedTuple):
    """A state that stays readable while it is held, and the stored details of that same moment."""

    state: State
    reader: Reader | None


class Cloud:
    """Runs on one event loop.

    A write first has the shards prepare a new snapshot, which nothing reads. Then it commits to
    the store, which decides it, and only then becomes the state that readers start from. Writes
    that wait at the same moment share a snapshot and a commit, but each has a sequence number.
    """

    def __init__(self, store: Store, shards: Shards) -> None:
        self.store, self.shards = store, shards
        with closing(store.reader()) as reader:
            self.state = reader.state()
        self._committing = self.state  # a reader of the store may see it before `state` moves
        self._pins = Counter[int]()
        self._readers: dict[int, Reader] = {}  # the newest lingers, since opening one takes time
        self._reader_pins = Counter[int]()
        self.n_commits = 0
        self._turn = asyncio.Lock()
        self._writes = Batcher(self._write_group, lanes=1, halved_on=NdcmhError)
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
            if with_details:
                _release(self._reader_pins, state.sequence)
                if self._turn.locked():
                    self._close_idle_readers()

    def _close_idle_readers(self) -> None:
        """An open reader keeps SQLite's write-ahead log from being reused."""
        for sequence in self._readers.keys() - self._reader_pins.keys():
            self._readers.pop(sequence).close()

    async def write(self, request: Request, plan: Plan, share: float = 1) -> Receipt:
        """Commit what `plan` makes of the newest state. If cancelled, it may still commit.

        A write that fills a `share` of a commit may follow others in it, and its plan then sees
        their catalog but not their items.
        """
        return await self._writes.submit(None, (request, plan), share)

    async def _write_group(self, _: None, group: list[tuple[Request, Plan]]) -> list[Receipt]:
        async with self._turn:
            try:
                return await self._commit(group)
            except NdcmhError:
                # A repeated request fails, in the store at the latest. Alone, it gets its receipt.
                (request, _plan), *others = group
                if others or not request.id:
                    raise
                if earlier := await asyncio.to_thread(self.store.receipt_of, request):
                    return [earlier]
                raise

    async def _commit(self, group: list[tuple[Request, Plan]]) -> list[Receipt]:
        self._close_idle_readers()
        before = planned = self.state
        writes: list[Write] = []
        for _, plan in group:
            if writes:
                await asyncio.sleep(0)  # each plan may parse a request
            writes.append(write := await plan(planned))
            if write.catalog is not planned.catalog:
                planned = replace(planned, catalog=write.catalog)

        def commit(counts: list[Counts]) -> list[Receipt]:
            state, entries = before, []
            for (request, _), write, own in zip(group, writes, counts, strict=True):
                changed = sum(abs(n - state.heads.get(table, (0,))[0]) for table, n in own.items())
                state = state.following(write.catalog, own)
                entries.append(Entry(request, write, Receipt(state.sequence, state.epoch, changed)))
            self._committing = state
            self.store.commit(entries, before, state)
            return [entry.receipt for entry in entries]

        dropped = [] if planned is before else list(before.heads.keys() - planned.catalog.tables)
        steps = [write.changes for write in writes]
        receipts = await self.shards.write(before.sequence, steps, dropped, commit)
        self.state, self.n_commits = self._committing, self.n_commits + 1
        if planned is not before:
            self._catalog_changed.set()
            self._catalog_changed = asyncio.Event()
        await self.shards.retain({*self._pins, self.state.sequence})
        return receipts

    async def release_snapshots(self) -> None:
        """Free what the last write had to keep for readers that have since finished."""
        self._close_idle_readers()
        async with self._turn:
            await self.shards.retain({*self._pins, self.state.sequence})

    async def states(self) -> AsyncIterator[State]:
        """Yield the newest state now, and after each change to the catalog."""
        while True:
            changed = self._catalog_changed
            yield self.state
            await changed.wait()

    async def close(self) -> None:
        """Once no caller is left, wait for any write in progress and let go of the store."""
        async with self._turn:
            self._close_idle_readers()


def _release(pins: Counter[int], sequence: int) -> None:
    pins[sequence] -= 1
    if not pins[sequence]:
        del pins[sequence]
