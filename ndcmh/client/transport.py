"""Making calls: fragments, retries, failing over to another address, and typed errors."""

import copy
import time
from collections import defaultdict
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import aclosing, suppress
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from ndcmh.client.channels import AsyncChannel, Metadata, Stream
from ndcmh.core import limits
from ndcmh.errors import InvalidInputError, NdcmhError, UnavailableError
from ndcmh.protocol import fragments
from ndcmh.protocol.security import Credentials, is_loopback
from ndcmh.protocol.status import error_from

R = TypeVar("R")
OnBytes = Callable[[int], None] | None

TIMEOUT_S, RETRY_S = 60.0, 3.0
IDLE_STREAMS, IDLE_TOKENS = 64, 8
AHEAD = 4  # requests sent on a stream before the first reply is awaited


class _Method(NamedTuple):
    path: str
    reply_kind: Any
    takes_stream: bool
    gives_stream: bool


@cache
def _method(service: Any, name: str) -> _Method:
    method = service.methods_by_name[name]
    path, reply_kind = f"/{service.full_name}/{name}", GetMessageClass(method.output_type)
    return _Method(path, reply_kind, method.client_streaming, method.server_streaming)


def _parts(request: Any) -> list[bytes]:
    data = request.SerializeToString()
    limits.MESSAGE_BYTES.check(len(data))
    if len(data) > fragments.WIRE_BYTES and not hasattr(request, "fragment"):
        limits.Limit("bytes in this kind of request", fragments.WIRE_BYTES).check(len(data))
    return list(fragments.split(type(request), data))


def raise_error(reply: Any) -> Any:
    """Return a stream's reply, unless it reports that its request failed."""
    if reply.HasField("error"):
        raise error_from(reply.error.code, reply.error.message)
    return reply


class Transport:
    """Calls one service at the first of its addresses that answers.

    Every call is safe to repeat, since writes carry a request id. So an unavailable server is
    tried again, or the next address is, for up to `retry_s` seconds.
    """

    def __init__(
        self,
        service: Any,
        channel_kind: type[AsyncChannel],
        addresses: str | Sequence[str],
        credentials: Credentials | None,
        timeout_s: float | None,
        retry_s: float,
    ) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else list(addresses)
        if not listed:
            raise InvalidInputError("give at least one address")
        credentials = credentials or Credentials.load()
        if not isinstance(credentials, Credentials):
            raise InvalidInputError("give a token as Credentials(token=...)")
        self._channels = [
            channel_kind(address, credentials.for_channel(address), is_loopback(address))
            for address in map(str.strip, listed)
        ]
        self._service, self._timeout_s, self._retry_s = service, timeout_s, retry_s
        self._idle: dict[tuple[AsyncChannel, str, Metadata], list[Stream]] = defaultdict(list)
        self._metadata = _authorization(credentials.token)

    def with_token(self, token: str | None) -> Self:
        """Return a transport that shares these connections, but presents `token`."""
        twin = copy.copy(self)
        twin._metadata = _authorization(token)
        return twin

    async def close(self) -> None:
        for key in list(self._idle):
            for stream in self._take_idle(key):
                stream.cancel()
        for channel in self._channels:
            await channel.close()

    def _take_idle(self, key: tuple[AsyncChannel, str, Metadata]) -> Iterator[Stream]:
        idle = self._idle.pop(key, [])
        with suppress(IndexError):  # another thread may be taking them too
            while True:
                yield idle.pop()

    async def call(self, name: str, request: Any, on_bytes: OnBytes = None) -> Any:
        """Return the one reply to `request`, whatever the shape of the method.

        On a two-way stream, `on_bytes` is told the size of each part of the reply, and may raise.
        """
        method = _method(self._service, name)
        if method.gives_stream and not method.takes_stream:
            async with aclosing(self.download(name, request)) as replies:
                async for reply in replies:
                    return reply
            raise UnavailableError("the server ended the stream without a reply")
        parts = _parts(request)
        if method.gives_stream:
            return await self._retrying(
                lambda channel: self._round_trip(channel, method, parts, on_bytes)
            )
        data = await self._retrying(
            lambda channel: channel.call(method.path, parts, self._metadata, self._timeout_s)
        )
        return method.reply_kind.FromString(data)

    async def _retrying(self, attempt: Callable[[AsyncChannel], Awaitable[R]]) -> R:
        failures, give_up = 0, 0.0
        while True:
            (channel := self._channels[0]).check_loop()
            try:
                try:
                    return await attempt(channel)
                except grpc.RpcError as error:
                    raise _typed(error, channel) from None
            except UnavailableError:
                failures, give_up = failures + 1, give_up or time.monotonic() + self._retry_s
                if self._channels[0] is channel:
                    self._channels[:] = [*self._channels[1:], channel]
                # A stream that went stale while idle says nothing, so each address gets two tries.
                rounds = failures // len(self._channels)
                if rounds >= 2 and time.monotonic() >= give_up:
                    raise
                if rounds >= 2:
                    await channel.sleep(min(0.01 * 2 ** min(rounds, 8), 0.25))

    async def _round_trip(
        self, channel: AsyncChannel, method: _Method, parts: list[bytes], on_bytes: OnBytes
    ) -> Any:
        """Ask on a stream, and keep it for the next request: that is cheaper than a call."""
        key = channel, method.path, self._metadata
        try:
            stream = self._idle.get(key, []).pop()
        except IndexError:
            stream = channel.open(method.path, self._metadata)
        try:
            for part in parts:
                await stream.send(part)
            reply = await self._receive(stream, method, self._timeout_s, on_bytes)
            if reply is None:
                raise UnavailableError(f"{channel.address} ended the stream without a reply")
        except BaseException:
            for stale in (stream, *self._take_idle(key)):  # its fellows are as likely to be stale
                stale.cancel()
            raise
        if key not in self._idle and len(self._idle) >= IDLE_TOKENS:  # a fog node has many callers'
            for stale in self._take_idle(next(iter(self._idle.copy()), key)):
                stale.cancel()
        if len(self._idle[key]) < IDLE_STREAMS:
            self._idle[key].append(stream)
        else:
            stream.cancel()
        return raise_error(reply)

    @staticmethod
    async def _receive(
        stream: Stream, method: _Method, timeout_s: float | None, on_bytes: OnBytes = None
    ) -> Any:
        joiner = fragments.Joiner(method.reply_kind)
        while (data := await stream.receive(timeout_s)) is not None:
            if on_bytes is not None:
                on_bytes(len(data))
            if (reply := joiner.add(data)) is not None:
                return reply
        return None

    async def download(
        self, name: str, request: Any, *, patient: bool = False
    ) -> AsyncGenerator[Any, None]:
        """Yield the replies to `request`. A `patient` call waits for each without a deadline."""
        method, timeout_s = _method(self._service, name), None if patient else self._timeout_s
        (data,) = _parts(request)

        async def begin(channel: AsyncChannel) -> tuple[AsyncChannel, Stream, Any]:
            stream = channel.open(method.path, self._metadata, data)
            try:
                return channel, stream, await self._receive(stream, method, timeout_s)
            except BaseException:
                stream.cancel()
                raise

        channel, stream, reply = await self._retrying(begin)
        try:
            while reply is not None:
                yield reply
                reply = await self._receive(stream, method, timeout_s)
        except grpc.RpcError as error:
            raise _typed(error, channel) from None
        finally:
            stream.cancel()

    async def converse(
        self, inputs: Iterable[Any] | AsyncIterable[Any], request_of: Callable[[Any], Any]
    ) -> AsyncGenerator[Any, None]:
        """Yield the reply, or the error, of each input's search, keeping a few requests in flight.

        If the stream breaks, the unanswered requests are sent again on a new one.
        """
        method = _method(self._service, "SearchStream")
        stream: Stream | None = None
        unanswered: list[list[bytes] | NdcmhError] = []

        async def send(to: Stream, parts: list[bytes] | NdcmhError) -> None:
            for part in parts if isinstance(parts, list) else ():
                await to.send(part)

        async def next_reply(channel: AsyncChannel) -> Any:
            nonlocal stream
            try:
                if stream is None:
                    stream = channel.open(method.path, self._metadata)
                    for parts in unanswered:
                        await send(stream, parts)
                reply = await self._receive(stream, method, self._timeout_s)
                if reply is None or reply.error.code == grpc.StatusCode.UNAVAILABLE.value[0]:
                    raise UnavailableError(reply.error.message if reply else "the stream ended")
                return reply
            except BaseException:
                if stream is not None:
                    stream.cancel()
                stream = None
                raise

        async def answer() -> Any:
            first = unanswered[0]
            reply = first if isinstance(first, NdcmhError) else await self._retrying(next_reply)
            del unanswered[0]
            return reply

        try:
            async for each in _each(inputs):
                try:
                    parts: list[bytes] | NdcmhError = _parts(request_of(each))
                except InvalidInputError as error:
                    parts = error
                # The server stops reading behind large replies, so a large request waits its turn.
                while unanswered and isinstance(parts, list) and len(parts[0]) > 60_000 // AHEAD:
                    yield await answer()
                unanswered.append(parts)
                if stream is not None:
                    await send(stream, parts)
                if len(unanswered) >= AHEAD:
                    yield await answer()
            while unanswered:
                yield await answer()
        finally:
            if stream is not None:
                stream.cancel()


async def _each(inputs: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    if isinstance(inputs, AsyncIterable):
        async for each in inputs:
            yield each
    else:
        for each in inputs:
            yield each


def _authorization(token: str | None) -> Metadata:
    return (("authorization", f"Bearer {token}"),) if token else ()


def _typed(error: Any, channel: AsyncChannel) -> NdcmhError:
    code, details = error.code(), error.details() or ""
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return InvalidInputError(f"{channel.address} is not the right service: cloud or fog?")
    if details == "Internal error from Core":  # grpc.aio's word for a write to a call that ended
        return UnavailableError(f"{channel.address} closed the call")
    if "failed to connect" in details:
        cause = details.rpartition("last error: ")[2].rpartition(f"{channel.address}: ")[2]
        details = (
            f"cannot reach {channel.address}; is it running, with the same TLS setting? ({cause})"
        )
    return error_from(code.value[0], details)


class BaseClient:
    """What the cloud's and the fog's clients share.

    Args:
        address: HOST:PORT, or several to fail over between.
        credentials: TLS settings and a token; by default plain TCP, and the token in NDCMH_TOKEN.
        timeout_s: How long to wait for each reply.
        retry_s: How long to keep trying while no server is available.
    """

    SERVICE: Any

    def __init__(
        self,
        address: str | Sequence[str],
        credentials: Credentials | None = None,
        *,
        timeout_s: float | None = TIMEOUT_S,
        retry_s: float = RETRY_S,
        _channel: type[AsyncChannel] = AsyncChannel,
    ) -> None:
        self._transport = Transport(
            self.SERVICE, _channel, address, credentials, timeout_s, retry_s
        )

    def with_token(self, token: str | None) -> Self:
        """Return a client that shares this one's connections, but presents `token`."""
        twin = copy.copy(self)
        twin._transport = self._transport.with_token(token)
        return twin

    async def close(self) -> None:
        """Close the connections."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
