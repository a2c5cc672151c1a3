"""Binary heaps of events, ordered by time then subject, and of workers. Compiled.

Which child is the smaller cannot be predicted, so it is chosen by arithmetic and not by a branch.
"""

from ndcmh.core.jit import bare_helper
from ndcmh_sim.engine.records import Record, State


@bare_helper
def _precedes(event: Record, time_s: float, subject: int) -> bool:
    return bool((event.time_s < time_s) | ((event.time_s == time_s) & (event.subject < subject)))


@bare_helper
def _put(event: Record, time_s: float, subject: int, step: int) -> None:
    event.time_s, event.subject, event.step = time_s, subject, step


@bare_helper
def schedule(state: State, time_s: float, subject: int, step: int) -> None:
    """Add an event. A subject has at most one, so the heap cannot overflow."""
    events, counters = state.events, state.counters[0]
    slot = counters.n_events
    counters.n_events += 1
    while slot and not _precedes(events[(slot - 1) >> 1], time_s, subject):
        events[slot] = events[(slot - 1) >> 1]
        slot = (slot - 1) >> 1
    _put(events[slot], time_s, subject, step)


@bare_helper
def take_earliest(state: State) -> tuple[float, int, int]:
    """Remove the earliest event, and return its time, subject and step."""
    events, counters = state.events, state.counters[0]
    earliest = events[0].time_s, events[0].subject, events[0].step
    counters.n_events -= 1
    last = events[counters.n_events]
    slot, child = 0, 1
    while child < counters.n_events:
        child += _precedes(events[child + 1], events[child].time_s, events[child].subject)
        if not _precedes(events[child], last.time_s, last.subject):
            break
        events[slot] = events[child]
        slot, child = child, 2 * child + 1
    events[slot] = last
    return earliest


@bare_helper
def occupy_first_worker(state: State, station: Record, until_s: float) -> None:
    """Keep the station's first worker busy, and put the one that is free soonest first."""
    free_s, first = state.workers, station.first_worker
    slot, child = 0, 1
    while child < station.n_workers:
        child += free_s[first + min(child + 1, station.n_workers - 1)] < free_s[first + child]
        if free_s[first + child] >= until_s:
            break
        free_s[first + slot] = free_s[first + child]
        slot, child = child, 2 * child + 1
    free_s[first + slot] = until_s
