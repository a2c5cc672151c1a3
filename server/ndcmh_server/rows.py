"""Reading items' keys and payloads from the event loop."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ndcmh.core.arrays import Ids
from ndcmh_server.store.reader import Reader

R = TypeVar("R")


class Rows(Protocol):
    """The store's rows at one sequence number. A quick read is not worth handing to a thread."""

    async def sizes(self, shelf: str, table: int, ids: Ids, is_quick: bool) -> dict[int, int]:
        """Return the bytes in the row of each of `ids` that has one."""

    async def get(self, shelf: str, table: int, ids: Ids, is_quick: bool) -> dict[int, bytes]:
        """Return the row of each of `ids` that has one."""


class SharedReader:
    """A read transaction that several requests use, since opening one takes time."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.opened_at = reader, time.monotonic()
        self.n_users = self._n_threads = 0

    async def call(self, method: Callable[..., R], *arguments: Any, is_quick: bool = False) -> R:
        """Call a method of Reader: at once if it is quick, and would not wait for a thread."""
        if is_quick and not self._n_threads:
            return method(self.reader, *arguments)
        self._n_threads += 1
        try:
            return await in_thread(method, self.reader, *arguments)
        finally:
            self._n_threads -= 1

    async def sizes(self, shelf: str, table: int, ids: Ids, is_quick: bool) -> dict[int, int]:
        return await self.call(Reader.sizes, shelf, table, ids, is_quick=is_quick)

    async def get(self, shelf: str, table: int, ids: Ids, is_quick: bool) -> dict[int, bytes]:
        return await self.call(Reader.rows, shelf, table, ids, is_quick=is_quick)


async def in_thread(function: Callable[..., R], *arguments: Any) -> R:
    """Run `function` in a thread. If cancelled, wait for it: it uses what the caller will close."""
    task = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.wait([task])
            task.exception()
