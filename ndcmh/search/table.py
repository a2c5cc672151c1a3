"""A table: one immutable state of a set of items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ndcmh.core.arrays import Ids, distinct
from ndcmh.core.items import Items
from ndcmh.core.query import TagFilter
from ndcmh.search.segment import Segment, SegmentBuilder
from ndcmh.search.trie import Trie

# Each segment is at least this many times the size of the next, so a table has only a few.
GROWTH = 6
SMALL_SEGMENT = 1024
LARGEST_SEGMENT = 2**31  # rows are numbered in 32 bits
PAGE_ROWS = 1 << 17
# A merge of more rows than this first drops the old tries, to make room for the new segment.
ROOMY_MERGE = 1 << 23


@dataclass(frozen=True, slots=True)
class Table:
    """Segments, oldest first, in which an id is alive at most once.

    A write returns a new table and leaves this one as it is, so a reader needs no lock and never
    sees part of a write. The writer does the merging.
    """

    segments: tuple[Segment, ...] = ()

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> Self:
        """Merge the newest segments while they are near in size, and drop tombstones in bulk."""
        runs: list[list[Segment]] = []
        sizes: list[int] = []
        for segment in filter(lambda segment: segment.n_alive, segments):
            runs.append([segment])
            sizes.append(segment.n_alive)
            while len(runs) > 1 and sizes[-2] < max(GROWTH * sizes[-1], SMALL_SEGMENT):
                if sizes[-2] + sizes[-1] > LARGEST_SEGMENT:
                    break
                runs[-2:], sizes[-2:] = [runs[-2] + runs[-1]], [sizes[-2] + sizes[-1]]
        return cls(tuple(map(_merged, runs, sizes)))

    def __len__(self) -> int:
        return sum(segment.n_alive for segment in self.segments)

    def upsert(self, items: Items) -> Self:
        """Return the table with `items` added, replacing those of the same ids."""
        if not len(items):
            return self
        new = Segment.of(items)
        return self.of([*(old.without(new.ids) for old in self.segments), new])

    def delete(self, ids: Ids) -> Self:
        """Return the table without `ids`."""
        ordered = distinct(ids)
        return self.of([segment.without(ordered) for segment in self.segments])

    def count(self, where: TagFilter | None = None) -> int:
        """Return the number of items that match `where`."""
        if where is None:
            return len(self)
        return sum(int(np.bitwise_count(s.select(where).allowed).sum()) for s in self.segments)

    def count_absent_from(self, other: "Table") -> int:
        """Return how many of this table's ids `other` lacks."""
        present = 0
        for segment in self.segments:
            for start in range(0, len(segment.ids), PAGE_ROWS):
                ids = segment.ids[
                    segment.live_rows(start, min(start + PAGE_ROWS, len(segment.ids)))
                ]
                present += sum(len(theirs.find(ids)) for theirs in other.segments)
        return len(self) - present

    def build_trie(self) -> bool:
        """Give the newest segment that wants a trie its own. Return whether there was one.

        It is a separate step so that it can wait until the merged segments have been freed.
        After a MemoryError the segment is still scanned, and still wants one. The newest are the
        smallest, so one that is too large holds up no other.
        """
        for segment in reversed(self.segments):
            if not segment.trie and Trie.suits(len(segment.ids), segment.planes.shape[1]):
                segment.trie[:] = [Trie.of(segment.planes, len(segment.ids))]
                return True
        return False


class Page(NamedTuple):
    """All the items from some id up to `stop`, in id order. After the last page, `stop` is None."""

    items: Items
    stop: int | None


def read_page(segments: Sequence[Segment], first: int, most: int, n_bits: int) -> Page:
    """Return the page from the id `first` on that has at most `most` rows of each segment."""
    starts = [int(segment.ids.searchsorted(np.uint64(first))) for segment in segments]
    beyond = (s.ids[start + most :][:1] for s, start in zip(segments, starts, strict=True))
    stop = min((int(ids[0]) for ids in beyond if len(ids)), default=None)
    parts = []
    for segment, start in zip(segments, starts, strict=True):
        end = len(segment.ids) if stop is None else int(segment.ids.searchsorted(np.uint64(stop)))
        parts += [segment.take(segment.live_rows(start, end))] * (end > start)
    return Page(Items.concatenate(parts or [Items.empty(n_bits)]).sorted(), stop)


def _merged(run: Sequence[Segment], n_items: int) -> Segment:
    if len(run) == 1 and 3 * n_items > 2 * len(run[0].ids):
        return run[0]
    if n_items > ROOMY_MERGE:
        for segment in run:
            segment.trie.clear()
    n_bytes = run[0].planes.shape[1]
    builder, first = SegmentBuilder(n_items, n_bytes), 0
    while True:
        items, stop = read_page(run, first, PAGE_ROWS, 8 * n_bytes)
        builder.append(items)
        if stop is None:
            return builder.finish()
        first = stop


def get_items(table: Table, ids: Ids, n_bits: int) -> Items:
    """Return those of `ids` that `table` holds, once each, in id order."""
    ordered = distinct(ids)
    found = [s.take(rows) for s in table.segments if len(rows := s.find(ordered))]
    return Items.concatenate(found or [Items.empty(n_bits)]).sorted()
