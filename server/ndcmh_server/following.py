"""One follower's change stream: a snapshot if it needs one, and then the backlog as it grows."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace

import numpy as np

from ndcmh.core.arrays import Ids
from ndcmh.core.limits import MIB
from ndcmh.core.records import Records
from ndcmh.protocol import changes, wire
from ndcmh.runtime.calls import Call
from ndcmh.runtime.passes import REPLY_COPIES
from ndcmh.v1 import cloud_pb2 as pb
from ndcmh_server import exports
from ndcmh_server.catalog import Catalog, Collection
from ndcmh_server.cloud import Cloud
from ndcmh_server.reading import naming_damage
from ndcmh_server.slow_reads import SlowReads
from ndcmh_server.snapshot import in_thread
from ndcmh_server.state import State

BATCH_BYTES = MIB  # of the backlog's memory, converted at a time
REPLY_BYTES = 32_000  # so that a slow link shows life while much is on its way
INLINE_BYTES = 50_000  # so little is converted sooner than it is handed to a thread
PROGRESS_S = 0.25  # how soon a follower hears of writes that changed nothing of its own

_Listed = tuple[int, str, Records | Ids]  # a sequence number, a modality and its change


def new_run() -> str:
    """Return a name for this run of the cloud."""
    return secrets.token_hex(6)


def _lineage(state: State, collection: Collection) -> str:
    """Name a collection's tables. It may gain more, but loses them only all at once."""
    return f"{state.epoch}-{collection.number}-{min(collection.tables.values(), default=0)}"


class Follower:
    """Keeps nothing but its place between replies, so a slow one costs the cloud no memory."""

    def __init__(
        self, cloud: Cloud, slow_reads: SlowReads, run: str, request: pb.FollowRequest, call: Call
    ) -> None:
        self._cloud, self._slow_reads, self._run = cloud, slow_reads, run
        self._request, self._call = request, call
        self._began_at = time.monotonic()
        self._sequence, self._lineage = request.sequence, request.lineage
        # An earlier run's later writes may have been undone, by putting back a copy of the folder.
        last_known = cloud.state.sequence if request.run == run else cloud.backlog.started_at
        if request.sequence > last_known:
            self._lineage = ""
        self._catalog: Catalog | None = None  # the one that `_described` was last compared with
        self._described: object = None

    async def replies(self) -> AsyncGenerator[pb.FollowReply, None]:
        """Yield the stream. It raises NotFoundError once the name stands for nothing."""
        while True:
            state = self._cloud.state
            collection = self._collection(state)
            is_same = _lineage(state, collection) == self._lineage
            if is_same and self._cloud.backlog.covers(collection.tables.values(), self._sequence):
                replies = self._catch_up(state)
            else:
                replies = self._snapshot()
            async with aclosing(replies):
                async for reply in replies:
                    yield reply
            await self._wait_for_news()

    def _collection(self, state: State) -> Collection:
        return state.catalog.resolve(self._request.collection)

    def _clock_ms(self) -> int:
        return int(1000 * (time.monotonic() - self._began_at))

    def _header(self, state: State, *, if_changed: bool = False) -> pb.FollowHeader | None:
        if if_changed and state.catalog is self._catalog:
            return None
        collection = self._collection(state)
        info, default = state.describe(collection), state.catalog.default_name()
        described = replace(info, counts={}), tuple(info.counts), default
        is_changed = described != self._described
        self._catalog, self._described = state.catalog, described
        if if_changed and not is_changed:
            return None
        return pb.FollowHeader(
            collection=wire.collection_message(info),
            default_name=default,
            epoch=state.epoch,
            lineage=_lineage(state, collection),
            run=self._run,
        )

    async def _snapshot(self) -> AsyncGenerator[pb.FollowReply, None]:
        clock_ms = self._clock_ms()
        async with self._slow_reads.begin(
            lambda state: self._collection(state).tables.values(), ["keys"]
        ) as read:
            state = read.state
            collection = self._collection(state)
            yield pb.FollowReply(header=self._header(state), starts_snapshot=True)
            tables = {} if self._request.without_snapshots else collection.tables
            with naming_damage(state):
                for modality, table in tables.items():
                    pages = exports.export(self._cloud, read, table, None, False, self._call)
                    async for records in pages:
                        page = [(state.sequence, modality, records)]
                        for reply in await in_thread(_replies_of, page):
                            yield reply
        self._sequence, self._lineage = state.sequence, _lineage(state, collection)
        yield pb.FollowReply(sequence=state.sequence, clock_ms=clock_ms)

    async def _catch_up(self, state: State) -> AsyncGenerator[pb.FollowReply, None]:
        """Yield the writes up to `state`, but stop if the backlog forgets one meanwhile."""
        clock_ms, header = self._clock_ms(), self._header(state, if_changed=True)
        modalities = {table: name for name, table in self._collection(state).tables.items()}
        while self._cloud.backlog.covers(modalities, self._sequence):
            replies = await self._next_changes(modalities, state.sequence)
            if header is not None:
                replies[0].header.CopyFrom(header)
                header = None
            if is_last := self._sequence == state.sequence:
                replies[-1].sequence, replies[-1].clock_ms = state.sequence, clock_ms
            for reply in replies:
                yield reply
            if is_last:
                return

    async def _next_changes(self, modalities: dict[int, str], through: int) -> list[pb.FollowReply]:
        listed: list[_Listed] = []
        n_bytes, reached = 0, through
        for step in self._cloud.backlog.steps(self._sequence, through):
            tables = [table for table in step.changes if table in modalities]
            listed += [(step.sequence, modalities[each], step.changes[each]) for each in tables]
            n_bytes += step.size_bytes if tables else 0
            if n_bytes >= BATCH_BYTES:
                reached = step.sequence
                break
        self._sequence = reached
        self._call.hold(int(REPLY_COPIES * n_bytes))
        if n_bytes <= INLINE_BYTES:
            return _replies_of(listed)
        return await in_thread(_replies_of, listed)

    async def _wait_for_news(self) -> None:
        """Return when the follower has something to hear, or has heard nothing for too long."""
        cloud, seen = self._cloud, self._sequence
        now = asyncio.get_running_loop().time()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(now + changes.HEARTBEAT_S) as timeout:
                while (state := cloud.state).catalog is self._catalog:
                    tables = self._collection(state).tables.values()
                    if not cloud.backlog.covers(tables, seen):
                        return
                    for step in cloud.backlog.steps(seen, state.sequence):
                        if not step.changes.keys().isdisjoint(tables):
                            return
                        timeout.reschedule(now + min(PROGRESS_S, changes.HEARTBEAT_S))
                    seen = state.sequence
                    await cloud.next_commit()


def _replies_of(listed: list[_Listed]) -> list[pb.FollowReply]:
    """Return one or more replies of about REPLY_BYTES, with these changes in order."""
    replies, n_bytes = [pb.FollowReply()], 0
    for sequence, modality, change in listed:
        for part in _parts(change):
            if n_bytes >= REPLY_BYTES / 2:
                replies.append(pb.FollowReply())
                n_bytes = 0
            message = changes.change_message(sequence, modality, part)
            replies[-1].changes.append(message)
            n_bytes += message.ByteSize()
    return replies


def _parts(change: Records | Ids) -> Iterator[Records | Ids]:
    if isinstance(change, Records):
        n_bytes = change.items.size_bytes + sum(map(len, change.keys or ()))
    else:
        n_bytes = change.nbytes
    n_parts = min(len(change), 1 + n_bytes // REPLY_BYTES)
    if n_parts <= 1:
        yield change
    else:
        yield from map(change.take, np.array_split(np.arange(len(change)), n_parts))
