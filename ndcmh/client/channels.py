"""One connection to one server, over gRPC's asyncio API or its blocking one.

The two kinds have the same coroutines, so all the code above them is written once. The blocking
kind's coroutines block instead of suspending; `blocking.py` runs them without an event loop.
"""

import asyncio
import math
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import grpc

from ndcmh.client import forking
from ndcmh.client.watchdog import Watchdog
from ndcmh.errors import DeadlineExceededError, FailedPreconditionError, UnavailableError
from ndcmh.protocol.pacing import KEEPALIVE_S
from ndcmh.protocol.security import Credentials, is_loopback

Metadata = tuple[tuple[str, str], ...]
R = TypeVar("R")

OPTIONS = (
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", round(1000 * KEEPALIVE_S)),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new client inherits an old one's backoff
    ("grpc.enable_retries", 0),  # `Failover` retries instead
)


class Stream(Protocol):
    """An open call whose replies are a stream of serialised messages."""

    async def send(self, data: bytes) -> None:
        """Send a message. If the call has ended, the next `receive` says why."""

    async def receive(self, timeout_s: float | None) -> bytes | None:
        """Return the next message, or None at the end. Raise DeadlineExceededError if late."""

    def cancel(self) -> None:
        """End the call, if it has not ended."""


class Channel(ABC):
    """A connection that is made on first use, and made again after `close` or a fork."""

    API: Any  # the module grpc, or grpc.aio

    def __init__(self, address: str, credentials: Credentials) -> None:
        self.address = address
        self._tls = credentials.for_channel(address)
        self._options = (*OPTIONS, ("grpc.enable_http_proxy", int(not is_loopback(address))))
        self._connection: Any = None

    @abstractmethod
    def check_usable(self) -> None:
        """Raise FailedPreconditionError if this process or event loop may not use the channel."""

    @abstractmethod
    async def call(
        self, path: str, parts: Sequence[bytes], metadata: Metadata, timeout_s: float | None
    ) -> bytes:
        """Send one request, whole or in fragments, and return the one reply."""

    @abstractmethod
    def open_two_way(self, path: str, metadata: Metadata) -> Stream:
        """Open a stream of requests and replies."""

    @abstractmethod
    def open_download(self, path: str, request: bytes, metadata: Metadata) -> Stream:
        """Open the stream of replies to one request."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Wait, in the way that suits this kind of channel."""

    @abstractmethod
    async def compute(self, work: Callable[[], R]) -> R:
        """Return the result of slow work, without holding up an event loop."""

    @abstractmethod
    async def close(self) -> None:
        """Close the connection, and end the calls on it."""

    @property
    def _is_connected(self) -> bool:
        return self._connection is not None and not forking.is_inherited(self._connection)

    def _connected(self) -> Any:
        """Return gRPC's channel."""
        if not self._is_connected:
            self._connection = forking.track(self._connect())
        return self._connection

    def _connect(self) -> Any:
        if self._tls is None:
            return self.API.insecure_channel(self.address, self._options)
        return self.API.secure_channel(self.address, self._tls, self._options)

    def _start_call(
        self, path: str, parts: Sequence[bytes], metadata: Metadata, timeout_s: float | None
    ) -> Any:
        connection = self._connected()
        if len(parts) == 1:  # on the wire a stream of one message is a unary call, which is cheaper
            return connection.unary_unary(path)(parts[0], timeout=timeout_s, metadata=metadata)
        return connection.stream_unary(path)(iter(parts), timeout=timeout_s, metadata=metadata)


class AsyncChannel(Channel):
    """A connection for use on one event loop."""

    API = grpc.aio
    _loop: asyncio.AbstractEventLoop

    def check_usable(self) -> None:
        forking.check_not_forked_from_asyncio()
        if self._connection is None:
            self._loop = asyncio.get_running_loop()
        elif self._loop is not asyncio.get_running_loop():
            raise FailedPreconditionError(
                "this client was first used on another event loop; make one inside each "
                "asyncio.run(), or use the blocking client"
            )

    async def call(
        self, path: str, parts: Sequence[bytes], metadata: Metadata, timeout_s: float | None
    ) -> bytes:
        reply: bytes = await self._start_call(path, parts, metadata, timeout_s)
        return reply

    def open_two_way(self, path: str, metadata: Metadata) -> Stream:
        return _AsyncStream(self._connected().stream_stream(path)(metadata=metadata))

    def open_download(self, path: str, request: bytes, metadata: Metadata) -> Stream:
        return _AsyncStream(self._connected().unary_stream(path)(request, metadata=metadata))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def compute(self, work: Callable[[], R]) -> R:
        return await asyncio.to_thread(work)

    async def close(self) -> None:
        if self._is_connected:
            connection, self._connection = self._connection, None
            await connection.close()


class _AsyncStream:
    def __init__(self, call: Any) -> None:
        self._call = forking.track(call)

    async def send(self, data: bytes) -> None:
        forking.check_not_forked_from_asyncio()
        with suppress(asyncio.InvalidStateError, grpc.RpcError):
            await self._call.write(data)

    async def receive(self, timeout_s: float | None) -> bytes | None:
        forking.check_not_forked_from_asyncio()
        try:
            async with asyncio.timeout(timeout_s):
                data = await self._call.read()
        except TimeoutError:
            raise _timed_out(timeout_s) from None
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            raise UnavailableError("the connection was closed") from None  # gRPC cancelled it
        return None if data is grpc.aio.EOF else data

    def cancel(self) -> None:
        if not forking.is_inherited(self._call):
            self._call.cancel()


class BlockingChannel(Channel):
    """A connection that any number of threads may share."""

    API = grpc
    _watchdog: Watchdog

    def check_usable(self) -> None:
        forking.check_not_forked_from_asyncio()

    async def call(
        self, path: str, parts: Sequence[bytes], metadata: Metadata, timeout_s: float | None
    ) -> bytes:
        reply: bytes = self._start_call(path, parts, metadata, timeout_s)
        return reply

    def open_two_way(self, path: str, metadata: Metadata) -> Stream:
        outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        call = self._connected().stream_stream(path)(iter(outbox.get, None), metadata=metadata)
        return _BlockingStream(call, outbox, self._watchdog)

    def open_download(self, path: str, request: bytes, metadata: Metadata) -> Stream:
        call = self._connected().unary_stream(path)(request, metadata=metadata)
        return _BlockingStream(call, queue.SimpleQueue(), self._watchdog)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def compute(self, work: Callable[[], R]) -> R:
        return work()

    async def close(self) -> None:
        if self._is_connected:
            connection, self._connection = self._connection, None
            connection.close()
            self._watchdog.stop()

    def _connect(self) -> Any:
        self._watchdog = Watchdog()  # a forked child has lost the old one's timer
        return super()._connect()


class _BlockingStream:
    """A thread of gRPC's sends what is put in `outbox`, until it finds None."""

    def __init__(
        self, call: Any, outbox: queue.SimpleQueue[bytes | None], watchdog: Watchdog
    ) -> None:
        self._call = forking.track(call)
        self._outbox = outbox
        self._watchdog = watchdog

    async def send(self, data: bytes) -> None:
        self._outbox.put(data)

    async def receive(self, timeout_s: float | None) -> bytes | None:
        if forking.is_inherited(self._call):  # as good as broken, so a search is sent again
            raise UnavailableError("this call began before the process was forked; make it again")
        deadline = time.monotonic() + (timeout_s or math.inf)
        try:
            self._watchdog.watch(self._call, deadline)
            return next(self._call, None)
        except grpc.RpcError:
            if time.monotonic() >= deadline:
                raise _timed_out(timeout_s) from None
            raise
        finally:
            self._watchdog.unwatch(self._call)

    def cancel(self) -> None:
        if not forking.is_inherited(self._call):
            self._call.cancel()
            self._outbox.put(None)

    def __del__(self) -> None:
        self.cancel()


def _timed_out(timeout_s: float | None) -> DeadlineExceededError:
    return DeadlineExceededError(f"no answer came within {timeout_s:g} s")
