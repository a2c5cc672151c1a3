"""A message on a link: its framing, its turn on the channel, and what is counted. Compiled."""

import math
import random

import numpy as np

from ndcmh.core.jit import bare_helper
from ndcmh_sim.engine.records import ANSWERED, DOWN, GRPC, LINK_QUEUE, LOSS, OUTAGE, Record, State
from ndcmh_sim.wire import framing

_acknowledgements = bare_helper(framing.acknowledgements)


@bare_helper
def stream_bytes(state: State, port: Record, payload: float, message: float) -> float:
    """Return what a message is to the transport. Without gRPC, it is just its payload."""
    if port.framing != GRPC:
        return payload
    framed = message + framing.MESSAGE_BYTES
    n_records = math.ceil(framed / framing.TLS_MAX_RECORD_BYTES)
    return float(framed + state.settings[0].tls_bytes * n_records)


@bare_helper
def packets(port: Record, stream: float) -> int:
    """Return how many packets carry `stream` bytes."""
    return max(1, int(math.ceil(stream / port.max_payload_bytes)))  # noqa: RUF046


@bare_helper
def airtime_s(port: Record, stream: float) -> float:
    """Return how long `stream` bytes hold a channel, with their headers."""
    return float((stream + packets(port, stream) * port.header_bytes) / port.bytes_per_s)


@bare_helper
def size_model(state: State, up: Record, down: Record) -> None:
    """Note what one model takes on a pair of ports, without loss."""
    stream = stream_bytes(state, down, state.settings[0].model_bytes, state.settings[0].model_bytes)
    down.model_bytes = airtime_s(down, stream) * down.bytes_per_s
    if down.framing == GRPC:
        up.model_bytes = framing.TCP_IP_BYTES * _acknowledgements(packets(down, stream))


@bare_helper
def duty_cycle_slot(
    state: State, station: Record, direction: int, stream: float, now: float, timeout_s: float
) -> float:
    """Reserve the time at which a message may take the channel. Return NaN if that is too late.

    A duty cycle binds each station going up, and the channel's gateway coming down. The pauses
    between a message's frames all come first, so that others can use the channel meanwhile.
    """
    port, gateway = state.ports[station.port + direction], state.channels[station.channel + DOWN]
    start = max(now, gateway.silent_until_s if direction == DOWN else station.silent_until_s)
    before_last = (packets(port, stream) - 1) * (port.max_payload_bytes + port.header_bytes)
    slot = start + before_last / port.bytes_per_s * (1 / port.duty_cycle - 1)
    if slot - now > timeout_s:
        return math.nan
    silent_until_s = start + airtime_s(port, stream) / port.duty_cycle
    if direction == DOWN:
        gateway.silent_until_s = silent_until_s
    else:
        station.silent_until_s = silent_until_s
    return float(slot)


@bare_helper
def transmit(
    state: State,
    station: Record,
    direction: int,
    payload: float,
    stream: float,
    now: float,
    timeout_s: float,
) -> tuple[int, float, float]:
    """Send a message over a station's link. Return its fate, and when it left and arrived."""
    port = state.ports[station.port + direction]
    channel = state.channels[station.channel + direction]
    turn = max(now, channel.free_s)
    start = _after_outages(state, port, turn)
    if start - now > timeout_s:
        return (OUTAGE if start > turn else LINK_QUEUE), now, now
    n_packets = packets(port, stream)
    n_lost, rounds = _losses(port, n_packets)
    wire = stream + n_packets * port.header_bytes
    if port.framing == GRPC:
        wire += wire * n_lost / n_packets
        reverse = state.ports[station.port + 1 - direction]
        reverse.wire_bytes += framing.TCP_IP_BYTES * _acknowledgements(n_packets)
    port.messages += 1
    port.payload_bytes += payload
    port.stream_bytes += stream
    port.wire_bytes += wire
    channel.free_s = _sent_by(state, port, channel, start, wire)
    channel.busy_s += wire / port.bytes_per_s
    _stay_awake(station, start, channel.free_s + port.tail_s)
    if n_lost and port.framing != GRPC:
        return LOSS, start, start
    jitter = port.jitter_s * random.expovariate(1.0) if port.jitter_s else 0.0
    return ANSWERED, start, channel.free_s + port.delay_s * (1 + 2 * rounds) + jitter


@bare_helper
def _after_outages(state: State, port: Record, start: float) -> float:
    for row in range(state.counters[0].past_outages, len(state.outages)):
        outage = state.outages[row]
        if outage.start_s > start:
            break
        if outage.link == port.link and start < outage.stop_s:
            start = outage.stop_s
    return start


@bare_helper
def _losses(port: Record, n_packets: int) -> tuple[int, int]:
    """Return the packets that are lost until all are through, and the round trips that costs."""
    n_lost = rounds = 0
    while port.log_delivery and n_packets:
        n_sent = n_packets
        n_packets = 0  # of those, how many must be sent again
        position = _packets_before_a_loss(port)
        while position < n_sent:
            n_packets += 1
            position += 1 + _packets_before_a_loss(port)
        if n_packets:
            n_lost += n_packets
            rounds += 1
    return n_lost, rounds


@bare_helper
def _packets_before_a_loss(port: Record) -> int:
    """Draw from the geometric distribution, which is faster than a draw for each packet."""
    return int(min(math.log(1 - random.random()) / port.log_delivery, 1e18))


@bare_helper
def _sent_by(state: State, port: Record, channel: Record, start: float, wire: float) -> float:
    """Return when the last byte leaves. On a trace, small packets may share an opportunity."""
    n = port.trace_stop - port.trace_start
    if not n:
        return float(start + wire / port.bytes_per_s)
    moments = state.opportunities[port.trace_start : port.trace_stop]
    period = moments[-1]
    local = start + channel.phase_s - 1e-9  # so that an opportunity at `start` itself is not past
    laps = max(0, int(local / period))
    passed = laps * n + np.searchsorted(moments, local - laps * period)
    channel.trace_bytes = max(channel.trace_bytes, passed * framing.MTU_BYTES) + max(1, int(wire))
    laps, last = divmod((channel.trace_bytes - 1) // framing.MTU_BYTES, n)
    return float(max(start, laps * period + moments[last] - channel.phase_s))


@bare_helper
def _stay_awake(station: Record, start: float, until: float) -> None:
    station.awake_s += max(0.0, until - max(start, station.awake_until_s))
    station.awake_until_s = max(station.awake_until_s, until)
