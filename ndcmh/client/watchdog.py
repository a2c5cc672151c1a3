"""A timeout for each read of a blocking gRPC stream. gRPC's own deadlines cover whole calls."""

import math
import threading
import time

import grpc


class Watchdog:
    """Cancels the calls whose reads outlast their deadlines. Threads may share it.

    One timer serves all reads, and is left running between them, since starting one for each
    would add half to the cost of a search.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[grpc.Call, float] = {}
        self._timer: threading.Timer | None = None
        self._fires_at = math.inf

    def watch(self, call: grpc.Call, deadline: float) -> None:
        """Cancel `call` when time.monotonic() reaches `deadline`, unless `unwatch` comes first."""
        with self._lock:
            self._deadlines[call] = deadline
            self._fire_by(deadline)

    def unwatch(self, call: grpc.Call) -> None:
        """Forget the deadline of `call`."""
        with self._lock:
            self._deadlines.pop(call, None)

    def stop(self) -> None:
        """End the timer's thread."""
        with self._lock:
            self._clear_timer()

    def _fire_by(self, deadline: float) -> None:
        if deadline < self._fires_at:
            self._clear_timer()
            wait_s = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
            self._timer = threading.Timer(wait_s, self._cancel_late_calls)
            self._timer.daemon = True
            self._timer.start()
            self._fires_at = deadline

    def _clear_timer(self) -> None:
        self._fires_at = math.inf
        if self._timer is not None:
            self._timer.cancel()

    def _cancel_late_calls(self) -> None:
        with self._lock:
            self._clear_timer()
            now = time.monotonic()
            for call, deadline in self._deadlines.items():
                if deadline <= now:
                    call.cancel()
                else:
                    self._fire_by(deadline)
