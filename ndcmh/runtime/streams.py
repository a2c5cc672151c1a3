"""Reading requests and writing replies, without letting a slow caller keep memory from others."""

import asyncio
import math
from functools import partial
from typing import Any

import grpc

from ndcmh.errors import (
    DeadlineExceededError,
    InvalidInputError,
    NdcmhError,
    ResourceExhaustedError,
)
from ndcmh.protocol import fragments
from ndcmh.protocol.methods import Method
from ndcmh.runtime.admission import Load
from ndcmh.runtime.calls import Call

REQUEST_COPIES = 2  # a request is in memory as bytes, and parsed

STALL_S = 15.0  # how far an upload may fall behind the slowest rate
SLOWEST_BYTES_PER_S = 4 * 1024
SLOWEST_BUSY_BYTES_PER_S = 32 * 1024
BUSY_SHARE = 1 / 8  # of the memory budget

UNREAD_S = 5.0  # how long a reply may go unread while memory is short
SHORT_SHARE = 1 / 2  # of the memory budget


class ServerStream:
    """The server's end of one gRPC call. Its requests are fingerprinted if the method `writes`."""

    def __init__(self, context: Any, method: Method, load: Load, *, writes: bool) -> None:
        self._context = context
        self._method = method
        self._load = load
        self._writes = writes
        self.token = _bearer_token(context)

    @property
    def peer(self) -> str:
        """The caller's address."""
        return str(self._context.peer())

    def parse_request(self, data: bytes, call: Call) -> Any:
        """Return the request of a method that takes no stream."""
        self._measure(call, data)
        return fragments.parse(self._method.request_type, data)

    async def read_request(self, call: Call) -> Any:
        """Return the next request, whose memory `call` then holds, or None at the stream's end.

        An error that spoils only this request is returned in its place. One that spoils the
        stream is raised.
        """
        joiner = fragments.Joiner(self._method.request_type, partial(self._measure, call))
        try:
            return await self._join_fragments(joiner, call)
        finally:
            joiner.clear()

    async def read_only_request(self, call: Call) -> Any:
        """Return the request of a stream that must hold exactly one."""
        request = await self.read_request(call)
        if isinstance(request, NdcmhError):
            raise request
        if request is not None:
            deadline = asyncio.get_running_loop().time() + STALL_S
            extra = await self._read_before(deadline, "the stream was not closed after its request")
            if extra is grpc.aio.EOF:
                return request
        raise InvalidInputError(f"{self._method.name} takes exactly one request a call")

    async def write_reply(self, data: bytes) -> None:
        """Send a serialised reply, in fragments if it is large.

        Raises:
            ResourceExhaustedError: The caller left it unread while memory was short.
        """
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def give_up_if_memory_is_short() -> None:
            nonlocal timer
            if self._load.callers_share > SHORT_SHARE:
                timeout.reschedule(loop.time())
            else:
                timer = loop.call_later(UNREAD_S, give_up_if_memory_is_short)

        for part in fragments.split(self._method.reply_type, data):
            timer = loop.call_later(UNREAD_S, give_up_if_memory_is_short)
            try:
                async with asyncio.timeout(None) as timeout:
                    await self._context.write(part)
            except TimeoutError:
                raise ResourceExhaustedError("a reply went unread while memory was short") from None
            finally:
                timer.cancel()

    def _measure(self, call: Call, request: bytes) -> None:
        call.request_bytes = len(request)
        if self._writes:
            call.fingerprint = fragments.fingerprint(self._method.request_type, request)

    async def _join_fragments(self, joiner: fragments.Joiner, call: Call) -> Any:
        deadline = math.inf
        data = await self._context.read()  # between requests, a stream may be idle for ever
        while data is not grpc.aio.EOF:
            try:
                request = joiner.add(data or b"")
                call.hold(REQUEST_COPIES * len(data))
            except NdcmhError as error:
                if joiner.is_midway:
                    raise
                return error.with_traceback(None)  # which would keep the request in memory
            if request is not None:
                return request
            now = asyncio.get_running_loop().time()
            deadline = min(deadline, now + STALL_S) + self._slowest_upload_s(len(data))
            problem = "the request's next fragment did not come in time"
            data = await self._read_before(deadline, problem)
        if joiner.is_midway:
            raise InvalidInputError("the stream ended before the last fragment of its request")
        return None

    def _slowest_upload_s(self, n_bytes: int) -> float:
        """Return how long a fragment of this size may take, at the slowest rate allowed now."""
        is_busy = self._load.callers_share > BUSY_SHARE
        rate = SLOWEST_BUSY_BYTES_PER_S if is_busy else SLOWEST_BYTES_PER_S
        return min(n_bytes, fragments.WIRE_BYTES) / rate

    async def _read_before(self, deadline: float, problem: str) -> Any:
        """Return the next message or EOF, or report `problem` at `deadline` on the loop's clock."""
        try:
            async with asyncio.timeout_at(deadline):
                return await self._context.read()
        except TimeoutError:
            raise DeadlineExceededError(
                f"{problem}, so nothing was done; send it again, or in smaller requests"
            ) from None


def _bearer_token(context: Any) -> str | None:
    for name, value in context.invocation_metadata() or ():
        if name == "authorization":
            scheme, _, token = value.partition(" ")
            return str(token.strip()) if scheme.lower() == "bearer" else None
    return None
