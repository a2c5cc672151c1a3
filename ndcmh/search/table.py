"""A table: a snapshot of a set of items, as segments that are merged as it grows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ndcmh.core.arrays import Ids, distinct
from ndcmh.core.items import Items
from ndcmh.core.query import Filter, TagFilter
from ndcmh.search.segment import Segment, SegmentBuilder
from ndcmh.search.trie import Trie

# Each segment is at least this many times the size of the next, so a table has only a few.
GROWTH = 6
SMALL_SEGMENT = 1024  # one with fewer rows is always merged with the next
LARGEST_SEGMENT = 2**31  # rows are numbered in 32 bits
PAGE_ROWS = 1 << 17
# A merge of more rows than this first drops the old tries, to make room for the new segment.
LARGE_MERGE_ROWS = 1 << 23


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
        runs: list[list[Segment]] = []  # each becomes one segment
        sizes: list[int] = []
        for segment in segments:
            if not segment.n_alive:
                continue
            run, size = [segment], segment.n_alive
            while runs and should_merge(sizes[-1], size):
                run = runs.pop() + run
                size += sizes.pop()
            runs.append(run)
            sizes.append(size)
        return cls(tuple(map(_merged, runs, sizes)))

    def __len__(self) -> int:
        return sum(segment.n_alive for segment in self.segments)

    @property
    def size_bytes(self) -> int:
        """About the memory of its rows, deleted or not, without their indexes."""
        return sum(segment.data.size_bytes for segment in self.segments)

    def upsert(self, items: Items) -> Self:
        """Return the table with `items` added, replacing those of the same ids."""
        if not len(items):
            return self
        new = Segment.of(items)
        older = [segment.without(new.data.ids) for segment in self.segments]
        return self.of([*older, new])

    def delete(self, ids: Ids) -> Self:
        """Return the table without `ids`."""
        ordered = distinct(ids)
        return self.of([segment.without(ordered) for segment in self.segments])

    def count(self, where: TagFilter | None = None) -> int:
        """Return the number of items that match `where`."""
        if where is None:
            return len(self)
        if isinstance(where, Filter):
            return len(self.matching(where))
        bitmaps = (segment.select(where).allowed for segment in self.segments)
        return sum(int(np.bitwise_count(bitmap).sum()) for bitmap in bitmaps)

    def matching(self, where: TagFilter | None) -> "Table":
        """Return, for reading, the table of the items that match `where`."""
        if where is None:
            return self
        return Table(tuple(segment.matching(where) for segment in self.segments))

    def ids(self) -> Ids:
        """Return the ids of all the items, in no particular order."""
        parts = [each.data.ids[each.live_rows(0, len(each.data))] for each in self.segments]
        return np.concatenate([np.empty(0, np.uint64), *parts])

    def count_absent_from(self, other: "Table") -> int:
        """Return how many of this table's ids `other` lacks."""
        present = 0
        for segment in self.segments:
            for start in range(0, len(segment.data), PAGE_ROWS):
                rows = segment.live_rows(start, min(start + PAGE_ROWS, len(segment.data)))
                ids = segment.data.ids[rows]
                present += sum(len(theirs.find(ids)) for theirs in other.segments)
        return len(self) - present

    def build_trie(self) -> bool:
        """Build one missing trie, and return whether one was missing.

        It is a separate step so that it can wait until the merged segments have been freed.
        After a MemoryError the segment is still scanned, and a later call tries again. The
        smallest segments come first, so one that is too large holds up no other.
        """
        for segment in reversed(self.segments):
            data = segment.data
            if data.trie is None and Trie.suits(len(data), data.code_bytes):
                data.trie = Trie(data.planes, len(data))
                return True
        return False


class Page(NamedTuple):
    """All the items from some id up to `stop`, in id order. After the last page, `stop` is None."""

    items: Items
    stop: int | None


def read_page(segments: Sequence[Segment], first: int, most: int, n_bits: int) -> Page:
    """Return the page from the id `first` on that has at most `most` rows of each segment."""
    starts = [_row_from(segment, first) for segment in segments]
    ids_left_out = [
        int(segment.data.ids[start + most])
        for segment, start in zip(segments, starts, strict=True)
        if start + most < len(segment.data)
    ]
    stop = min(ids_left_out, default=None)
    parts = []
    for segment, start in zip(segments, starts, strict=True):
        end = len(segment.data) if stop is None else _row_from(segment, stop)
        if end > start:
            parts.append(segment.data.take(segment.live_rows(start, end)))
    return Page(_in_id_order(parts, n_bits), stop)


def get_items(table: Table, ids: Ids, n_bits: int) -> Items:
    """Return those of `ids` that `table` holds, once each, in id order."""
    ordered = distinct(ids)
    parts = []
    for segment in table.segments:
        rows = segment.find(ordered)
        if len(rows):
            parts.append(segment.data.take(rows))
    return _in_id_order(parts, n_bits)


def _row_from(segment: Segment, item_id: int) -> int:
    """Return the first row whose id is `item_id` or greater."""
    return int(segment.data.ids.searchsorted(np.uint64(item_id)))


def _in_id_order(parts: Sequence[Items], n_bits: int) -> Items:
    return Items.concatenate(parts).sorted() if parts else Items.empty(n_bits)


def should_merge(n_older: int, n_newer: int) -> bool:
    """Return whether two neighbouring runs of these sizes should become one."""
    is_small = n_older < max(GROWTH * n_newer, SMALL_SEGMENT)
    return is_small and n_older + n_newer <= LARGEST_SEGMENT


def _merged(run: Sequence[Segment], n_items: int) -> Segment:
    """Return one segment of the `n_items` that are alive in `run`."""
    if len(run) == 1 and 3 * n_items > 2 * len(run[0].data):  # less than a third is deleted
        return run[0]
    if n_items > LARGE_MERGE_ROWS:
        for segment in run:
            segment.data.trie = None
    n_bytes = run[0].data.code_bytes
    builder = SegmentBuilder(n_items, n_bytes)
    first: int | None = 0
    while first is not None:
        items, first = read_page(run, first, PAGE_ROWS, 8 * n_bytes)
        builder.append(items)
    return builder.finish()
