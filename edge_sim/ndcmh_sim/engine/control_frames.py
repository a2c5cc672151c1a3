"""The frames that gRPC sends of its own: pings and window updates. Compiled.

They are counted, but take no turn on a channel. For small messages they are up to half the bytes.
"""

from typing import Any

from ndcmh.core.jit import bare_helper
from ndcmh_sim.engine.records import GRPC, World
from ndcmh_sim.wire import framing


@bare_helper
def is_routed(world: World, station: Any) -> bool:
    """Return whether a station is a device whose own connection reaches the cloud."""
    is_grpc = world.ports[0].framing == GRPC and world.ports[station.port].framing == GRPC
    return bool(world.plan[0].bypasses_fog and station.port > 0 and is_grpc)


@bare_helper
def on_request(world: World, station: Any, j: int, n_packets: int, now: float) -> None:
    """Data starts a probe of the bandwidth: at once, or when the gap after the last has passed."""
    station.last_job, station.is_owed_update = j, True
    # A quick reply carries the acknowledgement of the request's odd last packet.
    is_quick = station.port == 0 or 2 * world.ports[0].delay_s < framing.DELAYED_ACK_S
    if n_packets & 1 and (is_quick or is_routed(world, station)):
        _count(world, station, (0, 0), 0, (0, -1))
    start = max(now, station.next_probe_s)
    if now < station.probe_s or start > world.plan[0].duration_s:
        return
    round_trip_s = 2 * world.ports[station.port].delay_s
    round_trip_s += 2 * world.ports[0].delay_s * is_routed(world, station)
    station.probe_gap_s = min(
        station.probe_gap_s + framing.PROBE_GAP_GROWTH_S, framing.LAST_PROBE_GAP_S
    )
    station.probe_s, station.next_probe_s = start, start + round_trip_s + station.probe_gap_s
    # Each end pings and answers, which flushes updates that would have been merged.
    flushed = framing.WINDOW_UPDATE_BYTES * (not world.costs[world.jobs[j].cost].is_upload)
    pings = 2 * framing.PING_BYTES
    _count(world, station, (pings + flushed, pings + flushed * (start == now)), 2, (1, 1))


@bare_helper
def on_reply(world: World, station: Any, j: int, now: float) -> None:
    """Correct the two window updates that each message is sized with."""
    # A request that was sent meanwhile flushed a third one for this search's stream.
    overlaps = station.last_job != j and not world.costs[world.jobs[j].cost].is_upload
    # A fog node updates the connection's window only if a request came since its last reply.
    spared = not station.is_owed_update and station.port > 0 and not is_routed(world, station)
    station.is_owed_update, size = False, framing.WINDOW_UPDATE_BYTES
    if overlaps or spared:
        _count(world, station, (size * overlaps, -size * spared), 0, (0, 0))


@bare_helper
def until(world: World, station: Any, now: float) -> None:
    """Count the keepalive pings on a station's connection since it was last used."""
    if now - station.heard_s >= world.plan[0].keepalive_s:
        n = int((now - station.heard_s) / world.plan[0].keepalive_s)
        _count(world, station, (n * framing.PING_BYTES, n * framing.PING_BYTES), n, (n, 0))
    station.heard_s = max(station.heard_s, now)


@bare_helper
def _count(
    world: World, station: Any, frames: tuple[int, int], writes: int, empties: tuple[int, int]
) -> None:
    """Add frames' bytes up and down, in `writes` packets each way, and empty packets."""
    if world.ports[station.port].framing != GRPC:
        return
    for hop in range(1 + is_routed(world, station)):
        for down in range(2):
            port = world.ports[(0 if hop else station.port) + down]
            stream = frames[down] + writes * world.plan[0].tls_bytes
            port.stream_bytes += stream
            port.wire_bytes += stream + framing.TCP_IP_BYTES * (writes + empties[down])
