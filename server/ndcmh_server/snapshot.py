"""Snapshot: one state of the cloud, which stays readable while any request uses it."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from ndcmh.core.arrays import Ids
from ndcmh_server.state import State
from ndcmh_server.store.reader import Reader

P = ParamSpec("P")
R = TypeVar("R")


class Rows(Protocol):
    """The store's rows at one sequence number. A quick read is not worth handing to a thread."""

    async def sizes(self, bucket: str, table: int, ids: Ids, is_quick: bool) -> dict[int, int]:
        """Return the bytes in the row of each of `ids` that has one."""

    async def get(self, bucket: str, table: int, ids: Ids, is_quick: bool) -> dict[int, bytes]:
        """Return the row of each of `ids` that has one."""


class Snapshot:
    """A state, whose codes the shards keep, and optionally a read transaction at the same moment.

    Attributes:
        n_users: The requests that are using it. They share it, since a transaction is slow to open.
    """

    def __init__(self, state: State, reader: Reader | None = None) -> None:
        self.state, self._reader = state, reader
        self.opened_at = time.monotonic()
        self.n_users = 0
        self._n_threads = 0

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()

    async def read(
        self, method: Callable[Concatenate[Reader, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call a method of Reader in a thread."""
        reader = self._transaction()
        self._n_threads += 1
        try:
            return await in_thread(lambda: method(reader, *args, **kwargs))
        finally:
            self._n_threads -= 1

    async def sizes(self, bucket: str, table: int, ids: Ids, is_quick: bool) -> dict[int, int]:
        if is_quick and not self._n_threads:  # or it would wait for that thread
            return self._transaction().sizes(bucket, table, ids)
        return await self.read(Reader.sizes, bucket, table, ids)

    async def get(self, bucket: str, table: int, ids: Ids, is_quick: bool) -> dict[int, bytes]:
        if is_quick and not self._n_threads:
            return self._transaction().rows(bucket, table, ids)
        return await self.read(Reader.rows, bucket, table, ids)

    def _transaction(self) -> Reader:
        assert self._reader is not None, "take the snapshot with_rows"
        return self._reader


async def in_thread(function: Callable[..., R], *arguments: Any) -> R:
    """Run `function` in a thread. If cancelled, wait for it: it uses what the caller will close."""
    task = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.wait([task])
            task.exception()
