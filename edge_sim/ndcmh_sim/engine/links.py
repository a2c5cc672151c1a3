"""A message on a link: its framing, its turn on the channel, and what is counted. Compiled."""

import math
import random
from typing import Any

import numpy as np

from ndcmh.core.jit import bare_helper
from ndcmh_sim.engine.records import ANSWERED, GRPC, LINK_QUEUE, LOSS, OUTAGE, World
from ndcmh_sim.wire import framing
from ndcmh_sim.workload.traces import OPPORTUNITY_BYTES

_acknowledgements = bare_helper(framing.acknowledgements)


@bare_helper
def stream_bytes(world: World, port: Any, payload: float, message: float) -> float:
    """Return what a message is to the transport. Without gRPC, it is just its payload."""
    if port.framing != GRPC:
        return payload
    framed = message + framing.MESSAGE_BYTES
    return float(framed + world.plan[0].tls_bytes * math.ceil(framed / framing.TLS_RECORD_HOLDS))


@bare_helper
def packets(port: Any, stream: float) -> int:
    return max(1, int(math.ceil(stream / port.packet_holds)))  # noqa: RUF046


@bare_helper
def airtime_s(port: Any, stream: float) -> float:
    return float((stream + packets(port, stream) * port.header_bytes) / port.bytes_per_s)


@bare_helper
def size_model(world: World, up: Any, down: Any) -> None:
    """Note what one model takes on a pair of ports, without loss."""
    stream = stream_bytes(world, down, world.plan[0].model_bytes, world.plan[0].model_bytes)
    down.model_bytes = airtime_s(down, stream) * down.bytes_per_s
    if down.framing == GRPC:
        up.model_bytes = framing.TCP_IP_BYTES * _acknowledgements(packets(down, stream))


@bare_helper
def clear_duty_cycle(port: Any, sender: Any, stream: float, now: float, patience_s: float) -> float:
    """Return when a message may take the channel, or NaN if that is too long to wait.

    The pauses between its frames all come first, so that others can use the channel meanwhile.
    """
    start, airtime = max(now, sender.silent_until_s), airtime_s(port, stream)
    before_last = (packets(port, stream) - 1) * (port.packet_holds + port.header_bytes)
    cleared = start + before_last / port.bytes_per_s * (1 / port.duty_cycle - 1)
    if cleared - now > patience_s:
        return math.nan
    sender.silent_until_s = start + airtime / port.duty_cycle
    return float(cleared)


@bare_helper
def transmit(
    world: World,
    station: Any,
    down: int,
    payload: float,
    stream: float,
    now: float,
    patience_s: float,
) -> tuple[int, float, float]:
    """Send a message over a station's link. Return its fate, and when it left and arrived."""
    port, channel = world.ports[station.port + down], world.channels[station.channel + down]
    turn = max(now, channel.free_s)
    start = _after_outages(world, port, turn)
    if start - now > patience_s:
        return (OUTAGE if start > turn else LINK_QUEUE), now, now
    n_packets = packets(port, stream)
    n_lost, rounds = _losses(port, n_packets)
    wire = stream + n_packets * port.header_bytes
    if port.framing == GRPC:
        wire += wire * n_lost / n_packets
        answer = world.ports[station.port + 1 - down]
        answer.wire_bytes += framing.TCP_IP_BYTES * _acknowledgements(n_packets)
    port.messages += 1
    port.payload_bytes += payload
    port.stream_bytes += stream
    port.wire_bytes += wire
    channel.free_s = _sent_by(world, port, channel, start, wire)
    channel.busy_s += wire / port.bytes_per_s
    _stay_awake(station, start, channel.free_s + port.tail_s)
    if n_lost and port.framing != GRPC:
        return LOSS, start, start
    jitter = port.jitter_s * random.expovariate(1.0) if port.jitter_s else 0.0
    return ANSWERED, start, channel.free_s + port.delay_s * (1 + 2 * rounds) + jitter


@bare_helper
def _after_outages(world: World, port: Any, start: float) -> float:
    for row in range(world.plan[0].past_outages, len(world.outages)):
        outage = world.outages[row]
        if outage.start_s > start:
            break
        if outage.link == port.link and start < outage.stop_s:
            start = outage.stop_s
    return start


@bare_helper
def _losses(port: Any, n_packets: int) -> tuple[int, int]:
    """Return the packets that are lost until all are through, and the round trips that costs."""
    n_lost = rounds = 0
    while port.log_delivery and n_packets:
        n_sent, n_packets, lost = n_packets, 0, _packets_before_a_loss(port)
        while lost < n_sent:
            n_packets += 1
            lost += 1 + _packets_before_a_loss(port)
        n_lost, rounds = n_lost + n_packets, rounds + (n_packets > 0)
    return n_lost, rounds


@bare_helper
def _packets_before_a_loss(port: Any) -> int:
    """One geometric draw stands for a coin for each packet."""
    return int(min(math.log(1 - random.random()) / port.log_delivery, 1e18))


@bare_helper
def _sent_by(world: World, port: Any, channel: Any, start: float, wire: float) -> float:
    """Return when the last byte leaves. On a trace, small packets may share an opportunity."""
    n = port.trace_stop - port.trace_start
    if not n:
        return float(start + wire / port.bytes_per_s)
    moments = world.opportunities[port.trace_start : port.trace_stop]
    period, local = moments[-1], start + channel.phase_s - 1e-9
    laps = max(0, int(local / period))
    passed = laps * n + np.searchsorted(moments, local - laps * period)
    channel.trace_bytes = max(channel.trace_bytes, passed * OPPORTUNITY_BYTES) + max(1, int(wire))
    laps, last = divmod((channel.trace_bytes - 1) // OPPORTUNITY_BYTES, n)
    return float(max(start, laps * period + moments[last] - channel.phase_s))


@bare_helper
def _stay_awake(station: Any, start: float, until: float) -> None:
    station.awake_s += max(0.0, until - max(start, station.awake_until_s))
    station.awake_until_s = max(station.awake_until_s, until)
