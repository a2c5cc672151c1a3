"""The frames that gRPC sends of its own: pings and window updates. Compiled.

They are counted, but take no turn on a channel. For small messages they are up to half the bytes.
"""

from ndcmh.core.jit import bare_helper
from ndcmh.protocol.pacing import WATCH_KEEPALIVE_S
from ndcmh_sim.engine.records import BACKHAUL, DOWN, GRPC, UP, Record, State
from ndcmh_sim.wire import framing


@bare_helper
def is_routed(state: State, station: Record) -> bool:
    """Return whether a station is a device whose own connection reaches the cloud."""
    is_grpc = state.ports[BACKHAUL].framing == GRPC and state.ports[station.port].framing == GRPC
    return bool(state.settings[0].bypasses_fog and station.port != BACKHAUL and is_grpc)


@bare_helper
def on_request(state: State, station: Record, index: int, n_packets: int, now: float) -> None:
    """Count the probe of the bandwidth that data starts: at once, or after the last probe's gap."""
    station.last_request = index
    station.is_owed_window_update = True
    backhaul_round_trip_s = 2 * state.ports[BACKHAUL].delay_s
    # A quick reply carries the acknowledgement of the request's odd last packet.
    is_quick = station.port == BACKHAUL or backhaul_round_trip_s < framing.DELAYED_ACK_S
    if n_packets & 1 and (is_quick or is_routed(state, station)):
        _count(state, station, DOWN, 0, 0, -1)

    start = max(now, station.next_probe_s)
    if now < station.probe_s or start > state.settings[0].duration_s:
        return
    round_trip_s = 2 * state.ports[station.port].delay_s
    if is_routed(state, station):
        round_trip_s += backhaul_round_trip_s
    station.probe_gap_s = min(
        station.probe_gap_s + framing.PROBE_GAP_GROWTH_S, framing.LAST_PROBE_GAP_S
    )
    station.probe_s = start
    station.next_probe_s = start + round_trip_s + station.probe_gap_s

    # The client pings and the server answers, which flushes a search's pending window updates.
    up_bytes = down_bytes = framing.PING_BYTES
    if not _is_upload(state, index):
        up_bytes += framing.WINDOW_UPDATE_BYTES
        if start == now:
            down_bytes += framing.WINDOW_UPDATE_BYTES
    _count(state, station, UP, up_bytes, 1, 1)
    _count(state, station, DOWN, down_bytes, 1, 0)


@bare_helper
def on_reply(state: State, station: Record, index: int) -> None:
    """Correct the two window updates that each message is sized with."""
    # A request that was sent meanwhile flushed a third one for this search's stream.
    if station.last_request != index and not _is_upload(state, index):
        _count(state, station, UP, framing.WINDOW_UPDATE_BYTES, 0, 0)
    # A fog node updates the connection's window only if a request came since its last reply.
    is_from_fog = station.port != BACKHAUL and not is_routed(state, station)
    if is_from_fog and not station.is_owed_window_update:
        _count(state, station, DOWN, -framing.WINDOW_UPDATE_BYTES, 0, 0)
    station.is_owed_window_update = False


@bare_helper
def count_keepalives(state: State, station: Record, now: float) -> None:
    """Count the keepalive pings on a station's connection since it was last used."""
    idle_s = now - station.last_used_s
    if idle_s >= state.settings[0].keepalive_s:
        _count_pings(state, station, int(idle_s / state.settings[0].keepalive_s))
    station.last_used_s = max(station.last_used_s, now)


@bare_helper
def count_last_keepalives(state: State) -> None:
    """Count keepalives up to the run's end. A fog site that only routes has no connection.

    A fog node also follows the catalog, on a second connection that does nothing but ping.
    """
    settings = state.settings[0]
    are_all_routed = True
    for device in range(settings.n_nodes + 1, len(state.stations)):
        count_keepalives(state, state.stations[device], settings.duration_s)
        are_all_routed &= is_routed(state, state.stations[device])
    if not are_all_routed:
        for node in range(settings.n_nodes):
            count_keepalives(state, state.stations[node], settings.duration_s)
            _count_pings(state, state.stations[node], int(settings.duration_s / WATCH_KEEPALIVE_S))


@bare_helper
def _count_pings(state: State, station: Record, n_pings: int) -> None:
    _count(state, station, UP, n_pings * framing.PING_BYTES, n_pings, n_pings)
    _count(state, station, DOWN, n_pings * framing.PING_BYTES, n_pings, 0)


@bare_helper
def _is_upload(state: State, index: int) -> bool:
    return bool(state.costs[state.requests[index].cost].is_upload)


@bare_helper
def _count(
    state: State, station: Record, direction: int, frame_bytes: int, n_writes: int, n_acks: int
) -> None:
    """Add frames, sent in `n_writes` packets, and empty packets to each hop of a connection."""
    port = state.ports[station.port + direction]
    if port.framing != GRPC:
        return
    stream = frame_bytes + n_writes * state.settings[0].tls_bytes
    wire = stream + framing.TCP_IP_BYTES * (n_writes + n_acks)
    port.stream_bytes += stream
    port.wire_bytes += wire
    if is_routed(state, station):
        state.ports[BACKHAUL + direction].stream_bytes += stream
        state.ports[BACKHAUL + direction].wire_bytes += wire
