"""The event loop: each request's steps from a device to the cloud and back. Compiled.

Every queue is first in, first out, so a job learns when it will be done as soon as it joins one.
A step returns that time and the next step, and only waits of more than zero become events.
"""

import math
import random
from typing import Any

import numba

from ndcmh.core.jit import bare_helper, kernel
from ndcmh_sim.engine import control_frames, links
from ndcmh_sim.engine.heaps import occupy_first_worker, schedule, take_earliest
from ndcmh_sim.engine.records import (
    ANSWERED,
    CACHED,
    EDGE_DOWN,
    EDGE_UP,
    EMPTY,
    FOG_DOWN,
    FOG_UP,
    LINK_QUEUE,
    NONE,
    OUTAGE,
    OVERLOAD,
    World,
)
from ndcmh_sim.wire import framing

# The steps besides the four legs.
AT_DEVICE, AT_FOG, TO_CLOUD, LOOK_UP, AT_CLOUD, BACK_AT_FOG, PUSH_MODEL, STOP = range(4, 12)

Next = tuple[float, int]
WireBytes = tuple[tuple[float, float], tuple[float, float]]  # by hop and direction


@bare_helper
def _compute(world: World, station: Any, work_s: float, now: float) -> float:
    """Give work to the worker that is free first. Return when it ends, or NaN if it is refused."""
    if not work_s:
        return now
    start = max(now, world.workers[station.first_worker])
    if start - now > station.longest_wait_s:
        return math.nan
    station.busy_s += work_s
    occupy_first_worker(world, station, start + work_s)
    return float(start + work_s)


@bare_helper
def _work(world: World, j: int, station: Any, work_s: float, now: float, then: int) -> Next:
    work_s *= station.slowdown
    done = _compute(world, station, work_s, now)
    if math.isnan(done):
        return _drop(world, j, OVERLOAD, now, then == FOG_DOWN)
    while j != NONE:
        world.jobs[j].compute_s += work_s
        j = world.jobs[j].next
    return done, then


@bare_helper
def _drop(world: World, j: int, fate: int, now: float, holds_call: bool) -> Next:
    if holds_call:
        _end_call(world, j, now)
    while j != NONE:
        job = world.jobs[j]
        job.fate, job.elapsed_s, j = fate, now - job.time_s, job.next
    return now, STOP


@bare_helper
def _at_device(world: World, j: int, now: float) -> Next:
    job = world.jobs[j]
    device = world.stations[job.station]
    job.next = NONE
    job.node = device.node if world.plan[0].bypasses_fog else _live_node(world, device.node, now)
    if job.node == NONE:
        return _drop(world, j, OUTAGE, now, False)
    return _work(world, j, device, world.costs[job.cost].device_s, now, EDGE_UP)


@bare_helper
def _live_node(world: World, own: int, now: float) -> int:
    """Return a device's own fog node or, as its client fails over, the next one that is up."""
    n_nodes = world.plan[0].cloud
    for turn in range(own, own + n_nodes):
        node = turn - n_nodes * (turn >= n_nodes)
        if not _is_down(world, node, now):
            return int(node)
    return NONE


@bare_helper
def _is_down(world: World, node: int, now: float) -> bool:
    for row in range(world.plan[0].past_outages, len(world.outages)):
        outage = world.outages[row]
        if outage.start_s > now:
            break
        if outage.node == node and now < outage.stop_s:
            return True
    return False


@bare_helper
def _at_fog(world: World, j: int, now: float) -> Next:
    if world.plan[0].bypasses_fog:
        return now, FOG_UP
    job = world.jobs[j]
    return _work(world, j, world.stations[job.node], world.costs[job.cost].fog_s, now, TO_CLOUD)


@bare_helper
def _takes_call(world: World, j: int) -> bool:
    return not (world.plan[0].bypasses_fog or world.costs[world.jobs[j].cost].is_upload)


@bare_helper
def _to_cloud(world: World, j: int, now: float) -> Next:
    """Send a request on, or let a search wait in line until one of the node's calls ends."""
    job = world.jobs[j]
    node, cost = world.stations[job.node], world.costs[job.cost]
    if not _takes_call(world, j):
        return now, FOG_UP
    if node.calls < world.plan[0].calls:
        node.calls += 1
        return now, LOOK_UP
    line = world.lines[job.node, cost.modality]
    if now - _waiting_since(world, line) > node.longest_wait_s:
        return _drop(world, j, OVERLOAD, now, False)
    if line.first == NONE:
        line.first = j
    else:
        world.jobs[line.last].next = j
    line.last, job.elapsed_s = j, now - job.time_s
    return now, STOP


@bare_helper
def _waiting_since(world: World, line: Any) -> float:
    if line.first == NONE:
        return math.inf
    return float(world.jobs[line.first].time_s + world.jobs[line.first].elapsed_s)


@bare_helper
def _end_call(world: World, j: int, now: float) -> None:
    """Give the call that job `j` led to a batch from the line that has waited longest."""
    plan, node = world.plan[0], world.jobs[j].node
    if not _takes_call(world, j):
        return
    line = world.lines[node, 0]
    for modality in range(1, world.lines.shape[1]):
        if _waiting_since(world, world.lines[node, modality]) < _waiting_since(world, line):
            line = world.lines[node, modality]
    if line.first == NONE:
        world.stations[node].calls -= 1
        return
    schedule(world, now, line.first, LOOK_UP)
    last, size = world.jobs[line.first], 1
    while last.next != NONE and size < plan.batch:
        last, size = world.jobs[last.next], size + 1
    line.first, last.next = last.next, NONE


@bare_helper
def _look_up(world: World, j: int, now: float) -> Next:
    """Mark the searches of a batch that the cache answers, or that repeat an earlier one in it."""
    if not world.plan[0].cache_s:
        return now, FOG_UP
    node, member, then = world.jobs[j].node, j, BACK_AT_FOG
    oldest = max(now - world.plan[0].cache_s, world.stations[node].cache_from_s)
    world.jobs[j].asked_after_s = now - world.jobs[j].time_s
    while member != NONE:
        job = world.jobs[member]
        key = world.costs[job.cost].cache_key
        if world.cache[node, key] >= oldest or world.askers[key] == j:
            job.fate = CACHED
        else:
            world.askers[key], then = j, FOG_UP
        member = job.next
    return now, then


@bare_helper
def _at_cloud(world: World, j: int, now: float) -> Next:
    work_s, member = world.plan[0].cloud_message_s, j
    while member != NONE:
        job = world.jobs[member]
        work_s, member = work_s + world.costs[job.cost].cloud_s * (job.fate != CACHED), job.next
    return _work(world, j, world.stations[world.plan[0].cloud], work_s, now, FOG_DOWN)


@bare_helper
def _back_at_fog(world: World, j: int, now: float) -> Next:
    """Split a batch into its devices' replies. An upload empties the cache."""
    _end_call(world, j, now)
    member, asked_s = j, world.jobs[j].time_s + world.jobs[j].asked_after_s
    while member != NONE:
        job = world.jobs[member]
        if world.costs[job.cost].is_upload:
            world.stations[job.node].cache_from_s = now
        elif world.plan[0].cache_s and job.fate != CACHED:
            world.cache[job.node, world.costs[job.cost].cache_key] = asked_s
        if member != j:
            schedule(world, now, member, EDGE_DOWN)
        member, job.next = job.next, NONE
    return now, EDGE_DOWN


@bare_helper
def _message(world: World, j: int, leg: int, port: Any) -> tuple[float, float]:
    """Return the payload and stream bytes of a job and the rest of its batch."""
    payload = message = 0.0
    while j != NONE:
        job = world.jobs[j]
        cost, j = world.costs[job.cost], job.next
        if job.fate != CACHED or leg == EDGE_DOWN:
            payload += cost.payload_bytes[leg]
            message += cost.extra_bytes[leg] if message else cost.message_bytes[leg]
            message += framing.CALL_BYTES[leg >> 1] * cost.is_upload
    return payload, links.stream_bytes(world, port, payload, message)


@bare_helper
def _cross(world: World, j: int, leg: int, now: float) -> Next:
    """Take one leg, as one message."""
    job, timeout_s, down = world.jobs[j], world.plan[0].timeout_s, leg >> 1
    is_backhaul = FOG_UP <= leg <= FOG_DOWN
    station = world.stations[job.node if is_backhaul else job.station]
    port = world.ports[station.port + down]
    payload, stream = _message(world, j, leg, port)
    before = _wire_bytes(world, job)
    if port.duty_cycle < 1 and not job.is_cleared:
        job.is_cleared, cleared = True, _cleared(world, station, down, stream, now, timeout_s)
        if not math.isnan(cleared):
            return cleared, leg
        fate, left, arrived = LINK_QUEUE, now, now
    else:
        job.is_cleared = False
        fate, left, arrived = links.transmit(world, station, down, payload, stream, now, timeout_s)
    has_connection = not (
        is_backhaul and control_frames.is_routed(world, world.stations[job.station])
    )
    if fate == ANSWERED and has_connection:
        if down:
            control_frames.on_reply(world, station, j, now)
        else:
            control_frames.on_request(world, station, j, links.packets(port, stream), now)
    if len(world.charges):
        _charge(world, j, leg, payload, before)
    if fate != ANSWERED:
        port.drops += 1
        return _drop(world, j, fate, now, is_backhaul)
    if has_connection:
        control_frames.until(world, station, now)  # not charged: keepalives are due to time
    arrived = max(now, arrived - _head_start_s(world, job, leg, stream))
    while j != NONE:
        world.jobs[j].transmission_s += arrived - left
        j = world.jobs[j].next
    job.elapsed_s = arrived - job.time_s
    return arrived, (AT_FOG, AT_CLOUD, BACK_AT_FOG, STOP)[leg]


@bare_helper
def _wire_bytes(world: World, job: Any) -> WireBytes:
    """Return the totals so far of the ports on a job's way."""
    ports, edge = world.ports, world.stations[job.station].port
    return (
        (ports[edge].wire_bytes, ports[edge + 1].wire_bytes),
        (ports[0].wire_bytes, ports[1].wire_bytes),
    )


@bare_helper
def _charge(world: World, j: int, leg: int, payload: float, before: WireBytes) -> None:
    """Share the wire bytes since `before` among a message's jobs, by their part of its payload."""
    after = _wire_bytes(world, world.jobs[j])
    while j != NONE:
        job = world.jobs[j]
        if job.fate != CACHED or leg == EDGE_DOWN:
            share = world.costs[job.cost].payload_bytes[leg] / payload if payload else 1.0
            for hop in range(2):
                for down in range(2):
                    world.charges[j, hop, down] += share * (after[hop][down] - before[hop][down])
            if not payload:  # nothing to share by, so the first job has it all
                return
        j = job.next


@bare_helper
def _cleared(
    world: World, station: Any, down: int, stream: float, now: float, patience_s: float
) -> float:
    """A duty cycle binds each station going up, and the channel's gateway coming down."""
    port = world.ports[station.port + down]
    if down:
        gateway = world.channels[station.channel + 1]
        return links.clear_duty_cycle(port, gateway, stream, now, patience_s)
    return links.clear_duty_cycle(port, station, stream, now, patience_s)


@bare_helper
def _head_start_s(world: World, job: Any, leg: int, stream: float) -> float:
    """A router passes on each packet as it comes, so the two hops of a message overlap."""
    device = world.stations[job.station]
    if leg & 1 or not control_frames.is_routed(world, device):
        return 0.0
    edge, backhaul = world.ports[device.port + (leg >> 1)], world.ports[leg >> 1]
    shorter = min(links.airtime_s(edge, stream), links.airtime_s(backhaul, stream))
    return shorter * (1 - 1 / links.packets(edge, stream))


@bare_helper
def _push_model(world: World, push: int, now: float) -> Next:
    """Send a model down a station's link, however long that takes. A fog node's cache ends."""
    station, size = world.stations[world.pushes[push].station], world.plan[0].model_bytes
    up, down = world.ports[station.port], world.ports[station.port + 1]
    stream, before = links.stream_bytes(world, down, size, size), (up.wire_bytes, down.wire_bytes)
    station.cache_from_s = now
    if down.duty_cycle < 1:
        _cleared(world, station, 1, stream, now, math.inf)
    links.transmit(world, station, 1, size, stream, now, math.inf)
    up.rollout_bytes += up.wire_bytes - before[0]
    down.rollout_bytes += down.wire_bytes - before[1]
    return now, STOP


@bare_helper
def _take_step(world: World, subject: int, step: int, now: float) -> Next:
    if step <= EDGE_DOWN:
        return _cross(world, subject, step, now)
    if step == AT_DEVICE:
        return _at_device(world, subject, now)
    if step == AT_FOG:
        return _at_fog(world, subject, now)
    if step == TO_CLOUD:
        return _to_cloud(world, subject, now)
    if step == LOOK_UP:
        return _look_up(world, subject, now)
    if step == AT_CLOUD:
        return _at_cloud(world, subject, now)
    if step == BACK_AT_FOG:
        return _back_at_fog(world, subject, now)
    return _push_model(world, subject, now)


@bare_helper
def _end_connections(world: World) -> None:
    """Count the last keepalives. A fog site that only routes has no connection of its own."""
    plan, are_all_routed = world.plan[0], True
    for device in range(plan.cloud + 1, len(world.stations)):
        control_frames.until(world, world.stations[device], plan.duration_s)
        are_all_routed &= control_frames.is_routed(world, world.stations[device])
    for node in range(0 if are_all_routed else plan.cloud):
        control_frames.until(world, world.stations[node], plan.duration_s)


@kernel(numba.typeof(EMPTY))
def run(world: World) -> None:
    """Play every request to its end, leaving the results in the world's records."""
    plan, outages, arrived = world.plan[0], world.outages, 0
    random.seed(plan.seed)  # numba's own generator, one for each thread
    for up in range(0, len(world.ports), 2):
        links.size_model(world, world.ports[up], world.ports[up + 1])
    for push in range(len(world.pushes)):
        schedule(world, world.pushes[push].time_s, push, PUSH_MODEL)
    while arrived < len(world.jobs) or plan.n_events:
        now = world.jobs[arrived].time_s if arrived < len(world.jobs) else math.inf
        if plan.n_events and world.events[0].time_s <= now:
            now, subject, step = take_earliest(world)
        else:
            subject, step, arrived = arrived, AT_DEVICE, arrived + 1
        while plan.past_outages < len(outages) and outages[plan.past_outages].stop_s <= now:
            plan.past_outages += 1
        later = now
        while step != STOP and later == now:
            later, step = _take_step(world, subject, step, now)
        if step != STOP:
            schedule(world, later, subject, step)
    _end_connections(world)
