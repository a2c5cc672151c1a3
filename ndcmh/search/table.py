"""A table: one immutable state of a set of items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ndcmh.arrays import Ids
from ndcmh.items import Items
from ndcmh.query import TagFilter
from ndcmh.search.segment import Segment

# Each segment is at least this many times the size of the next, so a table has only a few.
GROWTH = 6
SMALL_SEGMENT = 1024


@dataclass(frozen=True, slots=True)
class Table:
    """Segments, oldest first, in which an id is alive at most once.

    A write returns a new table and leaves this one as it is, so a reader needs no lock and never
    sees part of a write. The writer does the merging.
    """

    segments: tuple[Segment, ...] = ()

    def __len__(self) -> int:
        return sum(segment.n_alive for segment in self.segments)

    def upsert(self, items: Items) -> Self:
        """Return the table with `items` added, replacing those of the same ids."""
        if not len(items):
            return self
        new = Segment.of(items)
        return self._tidied([*(old.without(new.ids) for old in self.segments), new])

    def delete(self, ids: Ids) -> Self:
        """Return the table without `ids`."""
        distinct = distinct_ids(ids)
        return self._tidied([segment.without(distinct) for segment in self.segments])

    def get(self, ids: Ids) -> list[Items]:
        """Return, segment by segment, those of the distinct `ids` that are present."""
        return [segment.take(segment.find(ids)) for segment in self.segments]

    def count(self, where: TagFilter | None = None) -> int:
        """Return the number of items that match `where`."""
        if where is None:
            return len(self)
        return sum(int(np.bitwise_count(s.allowed(where)).sum()) for s in self.segments)

    @classmethod
    def _tidied(cls, segments: Sequence[Segment]) -> Self:
        """Merge the newest segments while they are near in size, and drop tombstones in bulk."""
        runs: list[list[Segment]] = []
        sizes: list[int] = []
        for segment in filter(lambda segment: segment.n_alive, segments):
            runs.append([segment])
            sizes.append(segment.n_alive)
            while len(runs) > 1 and sizes[-2] < max(GROWTH * sizes[-1], SMALL_SEGMENT):
                runs[-2:], sizes[-2:] = [runs[-2] + runs[-1]], [sizes[-2] + sizes[-1]]
        return cls(tuple(map(_merged, runs)))


def _merged(run: Sequence[Segment]) -> Segment:
    if len(run) == 1 and 3 * run[0].n_alive > 2 * len(run[0].ids):
        return run[0]
    return Segment.of(Items.concatenate([segment.take(segment.live_rows()) for segment in run]))


def distinct_ids(ids: Ids) -> Ids:
    """Return the distinct ids in order, many times sooner than `numpy.unique` does by hashing."""
    ordered = np.sort(ids)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def get_items(tables: Sequence[Table], ids: Ids, n_bits: int) -> Items:
    """Return those of `ids` that any of the disjoint `tables` holds, once each, in id order."""
    distinct = distinct_ids(ids)
    found = [items for table in tables for items in table.get(distinct)]
    return Items.concatenate([Items.empty(n_bits), *found]).sorted()
