"""What comes next: binary heaps of events, by time then subject, and of workers. Compiled."""

from typing import Any

from ndcmh.core.jit import bare_helper
from ndcmh_sim.engine.records import World


@bare_helper
def _precedes(event: Any, time_s: float, subject: int) -> bool:
    return bool((event.time_s < time_s) | ((event.time_s == time_s) & (event.subject < subject)))


@bare_helper
def _put(event: Any, time_s: float, subject: int, step: int) -> None:
    event.time_s, event.subject, event.step = time_s, subject, step


@bare_helper
def schedule(world: World, time_s: float, subject: int, step: int) -> None:
    """Add an event. A subject has at most one, so the heap cannot overflow."""
    events, plan = world.events, world.plan[0]
    slot = plan.n_events
    plan.n_events += 1
    while slot and not _precedes(events[(slot - 1) >> 1], time_s, subject):
        events[slot] = events[(slot - 1) >> 1]
        slot = (slot - 1) >> 1
    _put(events[slot], time_s, subject, step)


@bare_helper
def take_earliest(world: World) -> tuple[float, int, int]:
    """Remove the earliest event, and return its time, subject and step."""
    events, plan = world.events, world.plan[0]
    earliest = events[0].time_s, events[0].subject, events[0].step
    plan.n_events -= 1
    last, slot, child = events[plan.n_events], 0, 1
    while child < plan.n_events:
        child += _precedes(events[child + 1], events[child].time_s, events[child].subject)
        if not _precedes(events[child], last.time_s, last.subject):
            break
        events[slot] = events[child]
        slot, child = child, 2 * child + 1
    events[slot] = last
    return earliest


@bare_helper
def occupy_first_worker(world: World, station: Any, until_s: float) -> None:
    """Keep the station's first worker busy, and put the one that is free soonest first."""
    free_s, first, slot, child = world.workers, station.first_worker, 0, 1
    while child < station.n_workers:
        child += free_s[first + min(child + 1, station.n_workers - 1)] < free_s[first + child]
        if free_s[first + child] >= until_s:
            break
        free_s[first + slot] = free_s[first + child]
        slot, child = child, 2 * child + 1
    free_s[first + slot] = until_s
