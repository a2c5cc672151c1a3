"""What Linux knows of this process's connections to a server. gRPC shows none of it."""

import math
import socket
import struct
import sys
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

Peer = tuple[str, int]  # an IP address and a port

READINGS_PER_S = 10
_ESTABLISHED = 1  # in the first byte of struct tcp_info
# From struct tcp_info: retransmits, unacked, last_data_recv, last_ack_recv, rtt, bytes_received
# and notsent_bytes.
_TCP_INFO = struct.Struct("=2xB21xI24xII8xI56xQ8xI")


class TcpState(NamedTuple):
    """One established connection. The times are those of time.monotonic().

    Attributes:
        port: The local port.
        round_trip_s: The smoothed round trip, with the time spent in queues.
        received_at: When data last came. If none has, when the connection was made.
        acknowledged_at: When the other machine last acknowledged anything.
        has_received: Whether any data has come.
        is_in_flight: Whether any data is sent but not acknowledged.
        is_backed_up: Whether more data waits behind that.
        retransmissions: How many times in a row data was sent again in vain.
    """

    port: int
    round_trip_s: float
    received_at: float
    acknowledged_at: float
    has_received: bool
    is_in_flight: bool
    is_backed_up: bool
    retransmissions: int

    @property
    def progressed_at(self) -> float:
        """When a download or an upload last moved.

        A stopped server's machine still acknowledges, so that counts only while the link is what
        holds the data back.
        """
        downloaded_at = self.received_at if self.has_received else -math.inf
        uploaded_at = self.acknowledged_at if self.is_backed_up else -math.inf
        return max(downloaded_at, uploaded_at)


def connections_to(peers: Collection[Peer]) -> list[TcpState]:
    """Return the state of each connection to any of `peers`. Other systems than Linux give none."""
    if sys.platform != "linux":
        return []
    by_peer = _all_connections(int(time.monotonic() * READINGS_PER_S))
    return [state for peer in peers for state in by_peer.get(peer, ())]


@lru_cache(maxsize=1)
def _all_connections(_moment: int) -> dict[Peer, list[TcpState]]:
    """Read every connection once for each moment, however many clients ask.

    It tries each descriptor, since the kernel takes tens of milliseconds to list /proc/net/tcp.
    """
    by_peer = defaultdict(list)
    with suppress(OSError):  # a sandbox may hide /proc
        for entry in Path("/proc/self/fd").iterdir():
            with suppress(OSError, struct.error):  # it is no TCP connection, or was just closed
                peer, state = _read_state(int(entry.name))
                by_peer[peer].append(state)
    return by_peer


def _read_state(descriptor: int) -> tuple[Peer, TcpState]:
    """Return an established TCP connection's peer and state, or raise OSError."""
    # Told that it does not block, Python never changes a descriptor's mode for a default timeout.
    borrowed = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=descriptor)
    try:
        info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        if info[0] != _ESTABLISHED:
            raise ConnectionError
        host, peer_port, *_ = borrowed.getpeername()
        port = borrowed.getsockname()[1]
    finally:
        borrowed.detach()
    now = time.monotonic()
    retransmits, unacked, data_ms, ack_ms, round_trip_us, received, unsent = _TCP_INFO.unpack(info)
    return (host.removeprefix("::ffff:"), peer_port), TcpState(
        port=port,
        round_trip_s=round_trip_us / 1e6,
        received_at=now - data_ms / 1000,
        acknowledged_at=now - ack_ms / 1000,
        has_received=received > 0,
        is_in_flight=unacked > 0,
        is_backed_up=unacked > 0 and unsent > 0,
        retransmissions=retransmits,
    )
