"""A server's Prometheus metrics. No label holds a caller's text."""

from collections.abc import Callable
from functools import cache
from typing import Any

import prometheus_client as prometheus
from grpc import StatusCode

from ndcmh.errors import FailedPreconditionError
from ndcmh.protocol.security import split_address

BUCKETS_S = (0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)


class Metrics:
    """One server's counters, histograms and gauges, and the HTTP server that exports them."""

    def __init__(self) -> None:
        registry = self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._requests = prometheus.Counter(
            "ndcmh_requests", "Requests answered", ("method", "code"), registry=registry
        )
        self._seconds = prometheus.Histogram(
            "ndcmh_request_seconds",
            "Time to a good answer",
            ("method",),
            buckets=BUCKETS_S,
            registry=registry,
        )
        self._http: Any = None

    def recorder(self, method: str) -> Callable[[StatusCode, float | None], None]:
        """Return the function that counts a request of `method`, and the seconds that it took."""
        counter = cache(lambda code: self._requests.labels(method, code.name))
        seconds = self._seconds.labels(method)

        def record(code: StatusCode, took_s: float | None) -> None:
            counter(code).inc()
            if took_s is not None:
                seconds.observe(took_s)

        return record

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Export ndcmh_`name`, which is read when it is scraped."""
        prometheus.Gauge(f"ndcmh_{name}", meaning, registry=self.registry).set_function(read)

    def listen(self, address: str) -> str:
        """Serve the metrics over HTTP, and return the address."""
        host, port = split_address(address)
        try:
            self._http, _ = prometheus.start_http_server(port, host.strip("[]"), self.registry)
        except OSError as error:
            raise FailedPreconditionError(f"cannot serve metrics on {address}: {error}") from None
        return f"{host}:{self._http.server_port}"

    def close(self) -> None:
        """Stop serving the metrics."""
        if self._http is not None:
            self._http.shutdown()
            self._http.server_close()
