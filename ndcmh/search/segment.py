"""A segment: a run of items in id order, and which of them have been deleted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndcmh.core.arrays import Bitmap, Bytes, Ids, Ints
from ndcmh.core.items import Items
from ndcmh.core.query import TagFilter
from ndcmh.core.tagging import Tagging
from ndcmh.search.filters import FilterCache, Match
from ndcmh.search.kernels.planes import empty_planes, fill_planes, from_planes
from ndcmh.search.kernels.rows import find_ids, full_bitmap
from ndcmh.search.kernels.simd import BLOCK
from ndcmh.search.trie import Trie


class Selection(NamedTuple):
    """What a search reads: items in id order, which of them count, and their trie, if any."""

    ids: Ids
    planes: Bytes
    allowed: Bitmap
    trie: Trie | None


class SegmentData:
    """A segment's items, deleted or not, and the indexes that speed up searching them.

    The items never change. The indexes do: the table builds and drops `trie`, and searches fill
    `filters`. No result depends on them, so they serve every version of the segment.
    """

    def __init__(self, ids: Ids, planes: Bytes, tagging: Tagging) -> None:
        self.ids = ids
        self.planes = planes
        self.tagging = tagging
        self.filters = FilterCache(ids, planes, tagging.postings())
        self.trie: Trie | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def code_bytes(self) -> int:
        return int(self.planes.shape[1])

    def take(self, rows: Ints) -> Items:
        """Return the items at `rows`."""
        return Items(self.ids[rows], from_planes(self.planes, rows), self.tagging.take(rows))


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """One version of a segment. Deleting makes another, with the same `data`."""

    data: SegmentData
    alive: Bitmap
    n_alive: int

    @staticmethod
    def of(items: Items) -> "Segment":
        """Build a segment. Of several items with one id, the last is kept."""
        ordered = items.sorted()
        builder = SegmentBuilder(*ordered.codes.shape)
        builder.append(ordered)
        return builder.finish()

    def find(self, ids: Ids) -> Ints:
        """Return the rows of those of the ascending `ids` that are alive here."""
        return find_ids(self.data.ids, self.alive, ids)

    def without(self, ids: Ids) -> "Segment":
        """Return this segment less the ascending `ids`."""
        rows = self.find(ids)
        if not len(rows):
            return self
        alive = self.alive.copy()
        np.bitwise_xor.at(alive.view(np.uint8), rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        return Segment(self.data, alive, self.n_alive - len(rows))

    def live_rows(self, start: int, stop: int) -> Ints:
        """Return the rows from `start` up to `stop` that are not deleted."""
        if self.n_alive == len(self.data.ids):
            return np.arange(start, stop)
        packed = self.alive.view(np.uint8)[start // 8 : stop // 8 + 1]
        flags = np.unpackbits(packed, bitorder="little")[start % 8 :][: stop - start]
        return np.flatnonzero(flags.view(bool)) + start

    def cached_match(self, where: TagFilter) -> Match | None:
        """Return the match of `where`, if `select` would find it ready for this version."""
        match = self.data.filters.cached(where)
        if match is None or self.n_alive == len(self.data.ids):
            return match
        return None if match.cached_live(self.alive) is None else match

    def select(self, where: TagFilter | None) -> Selection:
        """Return the live items that match `where`."""
        data = self.data
        if where is None:
            return Selection(data.ids, data.planes, self.alive, data.trie)
        match = data.filters.match(where)
        allowed = match.bitmap if self.n_alive == len(data.ids) else match.live(self.alive)
        return Selection(match.ids, match.planes, allowed, None if match.is_copy else data.trie)


class SegmentBuilder:
    """Fills a segment from batches in id order, so that no second copy of them all is needed.

    Room that is never filled is never touched, and so takes no memory.
    """

    def __init__(self, most_items: int, n_bytes: int) -> None:
        self._ids = np.empty(most_items, np.uint64)
        self._planes = empty_planes(most_items, n_bytes)
        self._taggings: list[Tagging] = []
        self._lengths: list[int] = []
        self._size = 0

    def append(self, items: Items) -> None:
        """Add items whose ids ascend from above the last ones."""
        start, stop = self._size, self._size + len(items)
        if stop > len(self._ids) or items.codes.shape != (len(items), self._planes.shape[1]):
            raise ValueError(
                f"codes of shape {items.codes.shape} do not fit a segment with room for "
                f"{len(self._ids) - start} more of {self._planes.shape[1]} bytes"
            )
        self._ids[start:stop] = items.ids
        fill_planes(self._planes, start, items.codes)
        self._taggings.append(items.tagging)
        self._lengths.append(len(items))
        self._size = stop

    def finish(self) -> Segment:
        """Return the segment of all that was appended."""
        n_blocks = -(-self._size // BLOCK)
        tagging = Tagging.concatenate(self._taggings, self._lengths)
        self._taggings.clear()
        data = SegmentData(self._ids[: self._size], self._planes[:n_blocks], tagging)
        return Segment(data, full_bitmap(self._size), self._size)
