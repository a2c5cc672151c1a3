"""One connection to one server, over gRPC's asyncio API or its blocking one.

Both kinds have the same coroutines. The blocking kind's never suspend, which lets
`blocking.Client` run the very code of `AsyncClient` without an event loop.
"""

import asyncio
import math
import os
import queue
import threading
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import grpc

from ndcmh.client import forking
from ndcmh.errors import DeadlineExceededError, FailedPreconditionError, UnavailableError
from ndcmh.protocol.pacing import KEEPALIVE_S

Metadata = tuple[tuple[str, str], ...]

OPTIONS = (
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", round(1000 * KEEPALIVE_S)),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new client inherits an old one's backoff
    ("grpc.enable_retries", 0),  # `Transport` knows what is safe to retry
)


class Stream(Protocol):
    """An open call on which messages flow both ways."""

    async def send(self, data: bytes) -> None: ...
    async def receive(self, timeout_s: float | None) -> bytes | None: ...
    def cancel(self) -> None: ...


def _late(timeout_s: float | None) -> DeadlineExceededError:
    return DeadlineExceededError(f"no answer came within {timeout_s:g} s")


class AsyncChannel:
    """A connection for use on one event loop."""

    API: Any = grpc.aio

    def __init__(self, address: str, tls: grpc.ChannelCredentials | None, direct: bool) -> None:
        self.address, self._tls, self._channel = address, tls, None
        self._options = (*OPTIONS, ("grpc.enable_http_proxy", int(not direct)))
        self._callables: dict[tuple[str, str], Any] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def check_loop(self) -> None:
        """Raise if the connection was made on another event loop than the running one."""
        forking.check_asyncio()
        if self._channel is None:
            self._loop = asyncio.get_running_loop()
        elif self._loop is not asyncio.get_running_loop():
            raise FailedPreconditionError(
                "this client was first used on another event loop; make one inside each "
                "asyncio.run(), or use the blocking client"
            )

    def _connect(self) -> Any:
        if self._tls is None:
            return self.API.insecure_channel(self.address, self._options)
        return self.API.secure_channel(self.address, self._tls, self._options)

    def _callable(self, shape: str, path: str) -> Any:
        if self._channel is None or forking.is_inherited(self._channel):
            self._callables = {}
            self._channel = forking.track(self._connect())  # only now, on the running loop
        if (found := self._callables.get((shape, path))) is None:
            found = self._callables[shape, path] = getattr(self._channel, shape)(path)
        return found

    async def call(
        self, path: str, parts: Sequence[bytes], metadata: Metadata, timeout_s: float | None
    ) -> bytes:
        """Send one request, whole or in fragments, and return the one reply."""
        return await self._start(path, parts, metadata, timeout_s)  # type: ignore[no-any-return]

    def _start(
        self, path: str, parts: Sequence[bytes], metadata: Metadata, timeout_s: float | None
    ) -> Any:
        # On the wire, a stream of one message is a unary call, and that is cheaper to make.
        shape, request = (
            ("unary_unary", parts[0]) if len(parts) == 1 else ("stream_unary", iter(parts))
        )
        return self._callable(shape, path)(request, timeout=timeout_s, metadata=metadata)

    def open(self, path: str, metadata: Metadata, only: bytes | None = None) -> Stream:
        """Open a stream of requests, or one that answers the `only` request."""
        if only is None:
            return _AsyncStream(self._callable("stream_stream", path)(metadata=metadata))
        return _AsyncStream(self._callable("unary_stream", path)(only, metadata=metadata))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        channel, self._channel, self._callables = self._channel, None, {}
        if channel is None or forking.is_inherited(channel):
            return
        if (closing := channel.close()) is not None:
            await closing


class _AsyncStream:
    def __init__(self, call: Any) -> None:
        self._call = forking.track(call)

    async def send(self, data: bytes) -> None:
        forking.check_asyncio()
        try:
            await self._call.write(data)
        except (asyncio.InvalidStateError, grpc.RpcError):
            return  # the call has ended, and `receive` will say why

    async def receive(self, timeout_s: float | None) -> bytes | None:
        forking.check_asyncio()
        try:
            async with asyncio.timeout(timeout_s):
                data = await self._call.read()
        except TimeoutError:
            raise _late(timeout_s) from None
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            raise UnavailableError("the connection was closed") from None
        return None if data is grpc.aio.EOF else data

    def cancel(self) -> None:
        if not forking.is_inherited(self._call):
            self._call.cancel()


class BlockingChannel(AsyncChannel):
    """A connection that any number of threads may share."""

    API = grpc

    def check_loop(self) -> None:
        """Any thread will do."""

    async def call(
        self, path: str, parts: Sequence[bytes], metadata: Metadata, timeout_s: float | None
    ) -> bytes:
        return self._start(path, parts, metadata, timeout_s)  # type: ignore[no-any-return]

    def open(self, path: str, metadata: Metadata, only: bytes | None = None) -> Stream:
        shape = "stream_stream" if only is None else "unary_stream"
        return _BlockingStream(self._callable(shape, path), metadata, only)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class _BlockingStream:
    def __init__(self, start: Any, metadata: Metadata, only: bytes | None) -> None:
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        requests = iter(self._outbox.get, None) if only is None else only
        self._call = forking.track(start(requests, metadata=metadata))

    async def send(self, data: bytes) -> None:
        self._outbox.put(data)

    async def receive(self, timeout_s: float | None) -> bytes | None:
        if forking.is_inherited(self._call):  # as good as broken, so a search is sent again
            raise UnavailableError("this call began before the process was forked; make it again")
        deadlines = _deadlines(os.getpid())
        due = deadlines[self] = time.monotonic() + (timeout_s or math.inf)
        try:
            return next(self._call, None)
        except grpc.RpcError:
            if time.monotonic() >= due:
                raise _late(timeout_s) from None
            raise
        finally:
            del deadlines[self]

    def cancel(self) -> None:
        if not forking.is_inherited(self._call):
            self._call.cancel()
            self._outbox.put(None)  # ends gRPC's thread that waits on it

    __del__ = cancel


@cache
def _deadlines(pid: int) -> dict[_BlockingStream, float]:
    """Return the streams that a thread cancels when due; gRPC's deadlines cover whole calls."""
    deadlines: dict[_BlockingStream, float] = {}

    def cancel_the_late() -> None:
        for stream, due in deadlines.copy().items():
            if time.monotonic() >= due:
                stream.cancel()

    def watch() -> None:
        while True:
            time.sleep(0.05)
            cancel_the_late()

    threading.Thread(target=watch, name="ndcmh deadlines", daemon=True).start()
    return deadlines
