"""The newest writes, kept in memory within a bound, for followers to read at their own pace."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ndcmh.core.arrays import Ids
from ndcmh.core.items import Items
from ndcmh.core.limits import MIB
from ndcmh.core.records import Records, keys_bytes
from ndcmh_server.store.writes import Write

MOST_BYTES = 64 * MIB
STEP_BYTES, CHANGE_BYTES = 400, 1000  # the objects around a write, and around each table's change


class Step(NamedTuple):
    """One write's changes by table, with keys but no payloads, and the memory that they take."""

    sequence: int
    changes: Mapping[int, Records | Ids]
    size_bytes: int

    @classmethod
    def of(cls, sequence: int, write: Write) -> "Step":
        changes: dict[int, Records | Ids] = {}
        size_bytes = STEP_BYTES
        for table, change in write.changes.items():
            if not len(change):
                continue
            if isinstance(change, Items):
                keys = write.details[table].keys if table in write.details else None
                changes[table] = Records(change, keys)
                size_bytes += CHANGE_BYTES + change.size_bytes + keys_bytes(keys or ())
            else:
                changes[table] = change
                size_bytes += CHANGE_BYTES + change.nbytes
        return cls(sequence, changes, size_bytes)


class Backlog:
    """Every write after some sequence number. No follower can make it keep more.

    Attributes:
        started_at: The store's sequence number when this process opened it.
    """

    def __init__(self, sequence: int) -> None:
        self.started_at = sequence
        self._steps: dict[int, Step] = {}
        self._first = sequence + 1
        self._last_forgotten: dict[int, int] = {}  # by table: its newest write that has gone
        self._size_bytes = 0

    def append(self, step: Step) -> None:
        """Add the next write, and forget the oldest ones if there is no room for them."""
        self._steps[step.sequence] = step
        self._size_bytes += step.size_bytes
        while self._size_bytes > MOST_BYTES:
            oldest = self._steps.pop(self._first)
            self._first += 1
            self._size_bytes -= oldest.size_bytes
            self._last_forgotten |= dict.fromkeys(oldest.changes, oldest.sequence)

    def covers(self, tables: Collection[int], after: int) -> bool:
        """Return whether it has every write to `tables` since the sequence number `after`."""
        forgotten = (self._last_forgotten.get(table, 0) for table in tables)
        return after >= max(self.started_at, *forgotten, 0)

    def steps(self, after: int, through: int) -> Iterator[Step]:
        """Yield the writes that it has between two sequence numbers. Do not await meanwhile."""
        for sequence in range(max(after + 1, self._first), through + 1):
            yield self._steps[sequence]
