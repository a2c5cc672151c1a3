"""A segment: an immutable run of items in id order, with tombstones."""

import sys
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ndcmh.core.arrays import Bytes, Ids, Ints, Words
from ndcmh.core.items import Items
from ndcmh.core.query import TagFilter
from ndcmh.core.tagging import Postings, Tagging
from ndcmh.search import layout
from ndcmh.search.matching import matching_rows
from ndcmh.search.simd import BLOCK
from ndcmh.search.trie import Trie

# A filter that keeps one row in FEW, or fewer, gets a copy of them to scan. In a segment too large
# to remember such copies of all its rows, it must be one in VERY_FEW, whose copy is soon remade.
FEW, VERY_FEW = 8, 64
# Recent filters may take this share of the memory of the ids and codes, or the larger share while
# that is within ROOMY_BYTES.
REMEMBERED_SHARE, ROOMY_SHARE, ROOMY_BYTES = 0.25, 1.5, 256 << 20
FILTER_BYTES = 2000  # what remembering a filter costs, beyond its arrays


class Selection(NamedTuple):
    """What a search reads: codes in id order, and a bit for each that says whether it counts."""

    ids: Ids
    planes: Bytes
    allowed: Ids
    trie: list[Trie]


class _Memo:
    """The recent filters of a segment, and of those that deletions have made of it."""

    def __init__(self) -> None:
        self.matches: dict[TagFilter, tuple[Selection, Words | None]] = {}
        self.n_bytes = 0


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """Items laid out for the scan. Deleting makes a new segment that shares all but `alive`."""

    ids: Ids
    planes: Bytes
    tagging: Tagging
    postings: Postings
    alive: Ids  # a bit per row
    n_alive: int
    trie: list[Trie] = field(default_factory=list)  # one, once it is built
    memo: _Memo = field(default_factory=_Memo)
    selections: dict[TagFilter, Selection] = field(default_factory=dict)  # less the deleted rows

    @classmethod
    def of(cls, items: Items) -> "Segment":
        """Build a segment. Of several items with one id, the last is kept."""
        ordered = items.sorted()
        builder = SegmentBuilder(*ordered.codes.shape)
        builder.append(ordered)
        return builder.finish()

    def find(self, ids: Ids) -> Ints:
        """Return the rows of those of the ascending `ids` that are alive here."""
        return layout.locate(self.ids, self.alive, ids)

    def without(self, ids: Ids) -> Self:
        """Return this segment less the ascending `ids`."""
        rows = self.find(ids)
        if not len(rows):
            return self
        alive = self.alive.copy()
        np.bitwise_xor.at(alive.view(np.uint8), rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        return replace(self, alive=alive, n_alive=self.n_alive - len(rows), selections={})

    def live_rows(self, start: int, stop: int) -> Ints:
        """Return the rows from `start` up to `stop` that are not deleted."""
        if self.n_alive == len(self.ids):
            return np.arange(start, stop)
        flags = np.unpackbits(
            self.alive.view(np.uint8)[start // 8 : stop // 8 + 1], bitorder="little"
        )
        return np.flatnonzero(flags[start % 8 :][: stop - start].view(bool)) + start

    def take(self, rows: Ints) -> Items:
        """Return the items at `rows`."""
        return Items(self.ids[rows], layout.from_planes(self.planes, rows), self.tagging.take(rows))

    def select(self, where: TagFilter | None) -> Selection:
        """Return the live items that match `where`."""
        if where is None:
            return Selection(self.ids, self.planes, self.alive, self.trie)
        if found := self.selections.get(where):
            return found
        found, rows = self.memo.matches.get(where) or self._match(where)
        if self.n_alive < len(self.ids):
            alive = self.alive if rows is None else layout.bits_at(self.alive, rows)
            found = found._replace(allowed=found.allowed & alive)
        self.selections[where] = found
        return found

    def _match(self, where: TagFilter) -> tuple[Selection, Words | None]:
        """Remember and return what matches, deleted or not, and its rows if it is a copy."""
        rows, memo = matching_rows(self.postings, where, len(self.ids)), self.memo
        match: tuple[Selection, Words | None]
        size = self.ids.nbytes + self.planes.size
        few = FEW if ROOMY_SHARE * size <= ROOMY_BYTES else VERY_FEW
        if max(len(rows), BLOCK) * few > len(self.ids):
            bitmap = layout.bitmap_of(rows, len(self.alive))
            match, n_bytes = (Selection(self.ids, self.planes, bitmap, self.trie), None), 0
        else:
            planes = layout.empty_planes(len(rows), self.planes.shape[1])
            layout.fill_planes(planes, 0, layout.from_planes(self.planes, rows.astype(np.int64)))
            match = Selection(self.ids.take(rows), planes, _all_of(len(rows)), []), rows.copy()
            n_bytes = planes.size + 12 * len(rows)
        n_bytes += 2 * match[0].allowed.nbytes + FILTER_BYTES + sum(map(sys.getsizeof, where.tags))
        room = max(REMEMBERED_SHARE * size, min(ROOMY_SHARE * size, ROOMY_BYTES), 32 * FILTER_BYTES)
        if memo.n_bytes > room:
            memo.matches, memo.n_bytes = {}, 0
            self.selections.clear()
        memo.matches[where] = match
        memo.n_bytes += n_bytes
        return match


def _all_of(n_rows: int) -> Ids:
    """Return a bitmap of `n_rows` set bits, padded to whole blocks."""
    bitmap = np.zeros(-(-n_rows // BLOCK) * BLOCK // 64, np.uint64)
    bitmap[: n_rows // 64] = 2**64 - 1
    bitmap[n_rows // 64 : n_rows // 64 + 1] = 2 ** (n_rows % 64) - 1
    return bitmap


class SegmentBuilder:
    """Fills a segment from batches in id order, so that no second copy of them all is needed.

    Room that is never filled is never touched, and so takes no memory.
    """

    def __init__(self, most_items: int, n_bytes: int) -> None:
        self._ids = np.empty(most_items, np.uint64)
        self._planes = layout.empty_planes(most_items, n_bytes)
        self._taggings: list[Tagging] = []
        self._lengths: list[int] = []
        self._size = 0

    def append(self, items: Items) -> None:
        """Add items whose ids ascend from above the last ones."""
        start, stop = self._size, self._size + len(items)
        if stop > len(self._ids) or items.codes.shape != (len(items), self._planes.shape[1]):
            raise ValueError("the items do not fit the segment")
        self._ids[start:stop], self._size = items.ids, stop
        layout.fill_planes(self._planes, start, items.codes)
        self._taggings.append(items.tagging)
        self._lengths.append(len(items))

    def finish(self) -> Segment:
        n, planes = self._size, self._planes[: -(-self._size // BLOCK)]
        tagging = Tagging.concatenate(self._taggings, self._lengths)
        self._taggings.clear()
        return Segment(self._ids[:n], planes, tagging, tagging.postings(), _all_of(n), n)
