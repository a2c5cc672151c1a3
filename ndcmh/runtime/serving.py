"""A gRPC server with health checks, reflection, metrics and graceful shutdown."""

import asyncio
import gc
import logging
import socket
import sys
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ndcmh.core import limits
from ndcmh.errors import FailedPreconditionError
from ndcmh.protocol import pacing
from ndcmh.protocol.keepalive import keepalive_options
from ndcmh.protocol.methods import methods_of
from ndcmh.protocol.security import Guard, split_address
from ndcmh.runtime.admission import Load
from ndcmh.runtime.endpoints import Endpoint, Rpc, StreamingRpc
from ndcmh.runtime.metrics import Metrics

log = logging.getLogger(__name__)

DRAIN_S = 7.0  # how long requests in progress have to finish at shutdown
OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.max_receive_message_length", limits.PAYLOAD_BYTES.most + 2 * limits.MIB),  # one item
    ("grpc.server.max_pending_requests", 2 * limits.STREAMS.most),
    ("grpc.server.max_pending_requests_hard_limit", 2 * limits.STREAMS.most),
    # A window that follows the bandwidth grows to hundreds of MB a stream on a busy machine, and
    # what gRPC has received but not handed over is outside the memory budget.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * limits.MIB),
    *keepalive_options(pacing.KEEPALIVE_S),  # frees the streams of devices that vanished
    ("grpc.http2.min_ping_interval_without_data_ms", round(1000 * pacing.PROBE_PING_S / 2)),
    ("grpc.keepalive_permit_without_calls", 1),
)


def tune_process() -> None:
    """Shorten waits for the GIL and the garbage collector, in a process that only serves."""
    sys.setswitchinterval(0.0002)
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` until the block ends. If it fails first, that is logged at once."""

    async def logged() -> None:
        try:
            await work
        except Exception:
            log.exception("background work stopped")

    task = asyncio.create_task(logged())
    try:
        await asyncio.sleep(0)
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class Service(Protocol):
    """What a Server serves. DESCRIPTOR is the protobuf ServiceDescriptor."""

    DESCRIPTOR: ClassVar[Any]

    def rpcs(self) -> Mapping[str, Rpc | StreamingRpc]:
        """Return what answers each method of DESCRIPTOR, by its name in the .proto file."""

    def export_metrics(self, metrics: Metrics) -> None:
        """Add the service's own gauges."""


@dataclass(frozen=True)
class Listener:
    """Where a server listens, and whom it admits.

    Attributes:
        address: HOST:PORT. Port 0 means any free port.
        guard: The TLS settings and tokens.
        metrics_address: The HOST:PORT for Prometheus metrics over HTTP, if they are wanted.
    """

    address: str = "127.0.0.1:0"
    guard: Guard = field(default_factory=Guard)
    metrics_address: str | None = None

    def check(self) -> None:
        """Raise if it is unsafe or impossible to listen, before any slow start-up work."""
        self.guard.for_port(self.address)
        host, port = split_address(self.address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            socket.create_server((host.strip("[]"), port), family=family).close()
        except OSError as error:
            reason = str(error.strerror).partition(" (while")[0].lower()
            raise FailedPreconditionError(
                f"cannot listen on {self.address}: {reason}; choose another with --listen"
            ) from None


class Server:
    """Serves a Service for the length of an `async with` block.

    Attributes:
        address: Where it listens, with the port that it was given if it asked for any.
        metrics_address: The same for its metrics, if it serves them.
    """

    address: str
    metrics_address: str | None = None

    def __init__(self, service: Service, listener: Listener) -> None:
        self.load = load = Load()
        self.metrics = metrics = Metrics()
        self._listener = listener
        self._name = service.DESCRIPTOR.full_name
        self._grpc = grpc.aio.server(options=OPTIONS)
        self._health = health.aio.HealthServicer()
        rpcs = service.rpcs()
        handlers = {
            name: Endpoint(method, rpcs[name], listener.guard, load, metrics).handler()
            for name, method in methods_of(service.DESCRIPTOR).items()
        }
        self._grpc.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(self._name, handlers)]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
        names = (self._name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._grpc)
        metrics.gauge("open_calls", "Calls and streams that are open", lambda: load.calls)
        metrics.gauge("requests_in_progress", "Requests being answered", lambda: load.requests)
        metrics.gauge("held_bytes", "Memory held for requests and replies", lambda: load.held_bytes)
        service.export_metrics(metrics)

    async def __aenter__(self) -> "Server":
        listener = self._listener
        listener.check()
        tls = listener.guard.for_port(listener.address)
        try:
            if tls is None:
                port = self._grpc.add_insecure_port(listener.address)
            else:
                port = self._grpc.add_secure_port(listener.address, tls)
        except RuntimeError:
            raise FailedPreconditionError(
                f"cannot listen on {listener.address}: the port is in use, or the TLS certificate "
                "and key do not match"
            ) from None
        self.address = f"{split_address(listener.address)[0]}:{port}"
        if listener.metrics_address:
            self.metrics_address = self.metrics.listen(listener.metrics_address)
        await self._health.set(self._name, health_pb2.HealthCheckResponse.SERVING)
        await self._grpc.start()
        log.debug("%s is listening on %s (TLS: %s)", self._name, self.address, tls is not None)
        return self

    async def __aexit__(self, *_: object) -> None:
        """Refuse new requests, let those in progress finish, then close idle streams too."""
        self.load.is_draining = True
        await self._health.enter_graceful_shutdown()
        log.info("%s is draining %d requests", self._name, self.load.requests)
        deadline = time.monotonic() + DRAIN_S
        while (self.load.requests or self.load.held_bytes) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self._grpc.stop(0.2)
        await asyncio.to_thread(self.metrics.close)
