"""Carrying one call of any shape to a method that takes a request and returns a reply."""

import asyncio
import logging
import math
import time
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, nullcontext
from functools import partial
from inspect import isasyncgenfunction
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from ndcmh.core import limits
from ndcmh.errors import (
    DeadlineExceededError,
    InvalidInputError,
    LimitExceededError,
    NdcmhError,
    ResourceExhaustedError,
    UnavailableError,
)
from ndcmh.protocol import fragments
from ndcmh.protocol.security import Guard
from ndcmh.protocol.status import error_message, status_of
from ndcmh.runtime.metrics import Metrics

log = logging.getLogger(__name__)

R = TypeVar("R")

MOST_REQUESTS = 8192
MOST_HELD_BYTES = 1024 * limits.MIB
UNREAD_S = 5.0
STALL_S = 15.0  # how far an upload may fall behind the slowest rate
SLOWEST_BYTES_PER_S = 4 * 1024
SLOWEST_BUSY_BYTES_PER_S = 32 * 1024  # once an eighth of the memory is held
STREAM_REQUESTS = 16
STREAM_BYTES = 16 * limits.MIB


class Load:
    """What a server is holding for its callers. `lent_bytes` of it are with work in threads."""

    def __init__(self) -> None:
        self.calls = self.requests = self.held_bytes = self.lent_bytes = 0
        self.is_draining = False
        self._borrowers, self._repaid = asyncio.Lock(), asyncio.Event()

    @property
    def callers_bytes(self) -> int:
        """The memory that a slow caller can keep from others. Loans return by themselves."""
        return self.held_bytes - self.lent_bytes

    def take(self, n_bytes: int) -> None:
        """Count memory against the budget, or refuse."""
        if self.held_bytes + n_bytes > MOST_HELD_BYTES:
            raise ResourceExhaustedError(
                f"overloaded: requests in progress hold {MOST_HELD_BYTES:,} bytes; try again later"
            )
        self.held_bytes += n_bytes

    async def lend(self, n_bytes: int) -> None:
        """Take memory until `repay`, waiting in turn for earlier loans to be repaid if need be."""
        async with self._borrowers:
            # Several loans together leave a quarter of the budget to the requests that arrive.
            while self.lent_bytes and self.held_bytes + n_bytes > 0.75 * MOST_HELD_BYTES:
                self._repaid.clear()
                await self._repaid.wait()
            self.take(n_bytes)
            self.lent_bytes += n_bytes

    def repay(self, n_bytes: int) -> None:
        self.held_bytes -= n_bytes
        self.lent_bytes -= n_bytes
        self._repaid.set()

    def __enter__(self) -> None:
        """Count a request as in progress, or refuse it."""
        if self.is_draining:
            raise UnavailableError("the server is shutting down")
        if self.requests >= MOST_REQUESTS:
            raise ResourceExhaustedError(
                f"overloaded: {MOST_REQUESTS:,} requests are in progress; try again later"
            )
        self.requests += 1

    def __exit__(self, *_: object) -> None:
        self.requests -= 1


class Call:
    """One request in progress: who sent it, and the memory held for it.

    A write has a `fingerprint`, by which a repeat of it is recognised.
    """

    __slots__ = ("fingerprint", "held_bytes", "load", "request_bytes", "token")

    def __init__(self, load: Load, token: str | None) -> None:
        self.load, self.token, self.held_bytes = load, token, 0
        self.fingerprint = self.request_bytes = 0

    def hold(self, n_bytes: int) -> None:
        """Count memory against the server's budget until the reply is sent, or refuse."""
        self._check_fits(n_bytes)
        self.load.take(n_bytes)
        self.held_bytes += n_bytes

    def release(self, down_to: int = 0) -> None:
        """Give back what was held: all of it, or what was added since it was `down_to`."""
        self.load.held_bytes -= self.held_bytes - down_to
        self.held_bytes = down_to

    async def in_thread(self, n_bytes: int, work: Callable[[], R]) -> R:
        """Run `work`, which takes `n_bytes` until it ends, once that much memory is free."""
        self._check_fits(n_bytes)
        await self.load.lend(n_bytes)
        running = asyncio.get_running_loop().run_in_executor(None, work)
        running.add_done_callback(lambda _: self.load.repay(n_bytes))
        return await asyncio.shield(running)  # a thread cannot be cancelled

    def _check_fits(self, n_bytes: int) -> None:
        """Refuse what even an idle server has no room for, so that nobody tries it again."""
        if (needed := self.held_bytes + n_bytes) > MOST_HELD_BYTES:
            raise LimitExceededError(
                f"bytes of memory for one request: {needed:,} is past the limit of "
                f"{MOST_HELD_BYTES:,}; send or ask for less at a time"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Endpoint:
    """One method of a service, behind the checks, limits and measurements that all share."""

    def __init__(
        self,
        method: Any,
        answer: Callable[[Any, Call], Any],
        writes: bool,
        guard: Guard,
        load: Load,
        metrics: Metrics,
    ) -> None:
        self.method, self.answer, self.writes = method, answer, writes
        self.guard, self.load, self.record = guard, load, metrics.recorder(method.name)
        self.request_kind = GetMessageClass(method.input_type)
        self.reply_kind: Any = GetMessageClass(method.output_type)

    def handler(self) -> Any:
        """Return the gRPC handler. Messages reach it as bytes, so that bad ones get a status."""
        shapes: dict[tuple[bool, bool], tuple[Any, Any]] = {
            (False, False): (grpc.unary_unary_rpc_method_handler, self._single),
            (True, False): (grpc.stream_unary_rpc_method_handler, self._single),
            (False, True): (grpc.unary_stream_rpc_method_handler, self._download),
            (True, True): (grpc.stream_stream_rpc_method_handler, self._conversation),
        }
        wrap, serve = shapes[self.method.client_streaming, self.method.server_streaming]

        async def handle(incoming: Any, context: Any) -> Any:
            self.load.calls += 1
            try:
                limits.STREAMS.check(self.load.calls)
                token = _token(context)
                self.guard.check(token, writes=self.writes)
                return await serve(incoming, context, token)
            except (grpc.aio.BaseError, asyncio.InvalidStateError):
                return None  # the caller has gone
            except Exception as error:
                code, text = status_of(error)
                self._failed(code, text, context)
            finally:
                self.load.calls -= 1
            return await context.abort(code, text)

        return wrap(handle)

    def _failed(self, code: grpc.StatusCode, text: str, context: Any) -> None:
        self.record(code, None)
        is_notable = code.name in ("UNAUTHENTICATED", "PERMISSION_DENIED", "DATA_LOSS")
        level = logging.WARNING if is_notable else logging.DEBUG
        if log.isEnabledFor(level):
            log.log(level, "%s from %s: %s %r", self.method.name, context.peer(), code.name, text)

    async def _reply(self, request: Any, call: Call) -> bytes:
        start = time.perf_counter()
        with self.load:
            data: bytes = (await self.answer(request, call)).SerializeToString()
        limits.MESSAGE_BYTES.check(len(data))
        self.record(grpc.StatusCode.OK, time.perf_counter() - start)
        return data

    async def _read(self, context: Any, call: Call) -> Any:
        """Return the stream's next request, the error that it alone has, or None at the end."""
        joiner = fragments.Joiner(self.request_kind, partial(self._note, call))
        try:
            return await self._join(context, call, joiner)
        finally:
            joiner.clear()

    def _note(self, call: Call, request: bytes) -> None:
        call.request_bytes = len(request)
        if self.writes:
            call.fingerprint = zlib.crc32(request, zlib.crc32(self.method.input_type.name.encode()))

    async def _join(self, context: Any, call: Call, joiner: fragments.Joiner) -> Any:
        data, due = await context.read(), math.inf  # between requests, a stream may be idle
        while data is not grpc.aio.EOF:
            try:
                request = joiner.add(data or b"")
                call.hold(2 * len(data))
            except NdcmhError as error:
                if joiner.is_midway:
                    raise
                return error.with_traceback(None)  # which would keep the request in memory
            if request is not None:
                return request
            due = min(due, asyncio.get_running_loop().time() + STALL_S) + self._time_for(len(data))
            data = await _read_by(context, due, "the request's next fragment did not come in time")
        if joiner.is_midway:
            raise InvalidInputError("the stream ended before the last fragment of its request")
        return None

    def _time_for(self, n_bytes: int) -> float:
        """Return the seconds that a fragment earns its upload, in which the next one must come."""
        is_busy = 8 * self.load.callers_bytes > MOST_HELD_BYTES
        rate = SLOWEST_BUSY_BYTES_PER_S if is_busy else SLOWEST_BYTES_PER_S
        return min(n_bytes, fragments.WIRE_BYTES) / rate

    async def _write(self, context: Any, data: bytes) -> None:
        """Send a reply, unless the caller leaves it unread while memory is short."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if 2 * self.load.callers_bytes > MOST_HELD_BYTES:
                patience.reschedule(loop.time())
            else:
                timer = loop.call_later(UNREAD_S, check)

        for part in fragments.split(self.reply_kind, data):
            timer = loop.call_later(UNREAD_S, check)
            try:
                async with asyncio.timeout(None) as patience:
                    await context.write(part)
            except TimeoutError:
                raise ResourceExhaustedError("a reply went unread while memory was short") from None
            finally:
                timer.cancel()

    async def _single(self, incoming: Any, context: Any, token: str | None) -> bytes:
        with Call(self.load, token) as call:
            if self.method.client_streaming:
                request = await self._read(context, call)
                if isinstance(request, NdcmhError):
                    raise request
                due = asyncio.get_running_loop().time() + STALL_S
                complaint = "the stream was not closed after its request"
                if request is None or await _read_by(context, due, complaint) is not grpc.aio.EOF:
                    raise InvalidInputError(f"{self.method.name} takes exactly one request a call")
            else:
                call.hold(2 * len(incoming))
                self._note(call, incoming)
                request = fragments.parse(self.request_kind, incoming)
            data = await self._reply(request, call)
        if len(data) > fragments.WIRE_BYTES:
            raise LimitExceededError(
                f"bytes in a unary reply: {len(data):,} is past the limit of "
                f"{fragments.WIRE_BYTES:,}; ask for less, or use SearchStream"
            )
        return data

    async def _download(self, incoming: bytes, context: Any, token: str | None) -> None:
        request = fragments.parse(self.request_kind, incoming)
        with Call(self.load, token) as call:
            self._note(call, incoming)
            if not isasyncgenfunction(self.answer):
                return await self._write(context, await self._reply(request, call))
            # A watch never ends by itself, so draining does not wait for it.
            with nullcontext() if self.method.name == "Watch" else self.load:
                async with aclosing(self.answer(request, call)) as replies:
                    async for reply in replies:
                        await self._write(context, reply.SerializeToString())
                        call.release()
            return self.record(grpc.StatusCode.OK, None)

    async def _conversation(self, _: Any, context: Any, token: str | None) -> None:
        """Answer requests side by side, reply in order, and read no further ahead than is safe."""
        turns: deque[tuple[asyncio.Task[None], Call]] = deque()
        call = Call(self.load, token)
        try:
            async with asyncio.TaskGroup() as group:
                while (request := await self._read(context, call)) is not None:
                    before = turns[-1][0] if turns else None
                    turns.append(
                        (group.create_task(self._turn(context, request, call, before)), call)
                    )
                    del request  # or an idle stream would keep its last one in memory
                    call = Call(self.load, token)
                    if len(turns) > 1:
                        await asyncio.sleep(0)  # let it say how much it will hold
                    while turns and (
                        turns[0][0].done()
                        or len(turns) >= STREAM_REQUESTS
                        or sum(held.held_bytes for _, held in turns) > STREAM_BYTES
                    ):
                        await turns[0][0]
                        turns.popleft()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            for held in (call, *(held for _, held in turns)):
                held.release()

    async def _turn(
        self, context: Any, request: Any, call: Call, before: asyncio.Task[None] | None
    ) -> None:
        try:
            if isinstance(request, NdcmhError):
                raise request
            data = await self._reply(request, call)
        except Exception as error:
            self._failed(*status_of(error), context)
            data = self.reply_kind(error=error_message(error)).SerializeToString()
        if before is not None:
            await before
        await self._write(context, data)
        call.release()


async def _read_by(context: Any, due: float, complaint: str) -> Any:
    """Return the stream's next message or EOF, unless the loop's clock reaches `due` first."""
    try:
        async with asyncio.timeout_at(due):
            return await context.read()
    except TimeoutError:
        raise DeadlineExceededError(
            f"{complaint}, so nothing was done; send it again, or in smaller requests"
        ) from None


def _token(context: Any) -> str | None:
    for name, value in context.invocation_metadata() or ():
        if name == "authorization":
            scheme, _, token = value.partition(" ")
            return str(token.strip()) if scheme.lower() == "bearer" else None
    return None
