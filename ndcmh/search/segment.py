"""A segment: an immutable run of items in id order, with tombstones."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ndcmh.arrays import Bytes, Flags, Ids, Ints
from ndcmh.items import Items, Postings, take_postings
from ndcmh.query import TagFilter
from ndcmh.search import layout
from ndcmh.search.simd import BLOCK
from ndcmh.search.trie import Trie

REMEMBERED_FILTERS = 16


def _bitmap(flags: Flags) -> Ids:
    """Pack one flag per row into 64-bit words, padded to whole blocks."""
    bitmap = np.zeros(-(-len(flags) // BLOCK) * (BLOCK // 8), np.uint8)
    packed = np.packbits(flags, bitorder="little")
    bitmap[: len(packed)] = packed
    return bitmap.view(np.uint64)


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """Items laid out for the scan. Deleting makes a new segment that shares all but `alive`."""

    ids: Ids
    planes: Bytes
    postings: Postings
    alive: Ids  # a bit per row
    n_alive: int
    trie: list[Trie] = field(default_factory=list)  # one, once it is built
    matches: dict[TagFilter, Ids] = field(default_factory=dict)  # bitmaps of recent filters
    live_matches: dict[TagFilter, Ids] = field(default_factory=dict)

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
        return replace(self, alive=alive, n_alive=self.n_alive - len(rows), live_matches={})

    def live_rows(self, start: int, stop: int) -> Ints:
        """Return the rows from `start` up to `stop` that are not deleted."""
        if self.n_alive == len(self.ids):
            return np.arange(start, stop)
        flags = np.unpackbits(
            self.alive.view(np.uint8)[start // 8 : stop // 8 + 1], bitorder="little"
        )
        return np.flatnonzero(flags[start % 8 :][: stop - start].view(bool)) + start

    def take(self, rows: Ints) -> Items:
        """Return the items at the distinct `rows`."""
        postings = take_postings(self.postings, rows, len(self.ids))
        return Items(self.ids[rows], layout.from_planes(self.planes, rows), postings)

    def allowed(self, where: TagFilter | None) -> Ids:
        """Return a bitmap of the live rows that match `where`."""
        if where is None:
            return self.alive
        matching = _remembered(self.matches, where, lambda: _bitmap(self._match(where)))
        if self.n_alive == len(self.ids):
            return matching
        return _remembered(self.live_matches, where, lambda: matching & self.alive)

    def _match(self, where: TagFilter) -> Flags:
        def has_any(*tags: str) -> Flags:
            flags = np.zeros(len(self.ids), bool)
            for tag in self.postings.keys() & tags:
                flags[self.postings[tag]] = True
            return flags

        flags = ~has_any(*where.none_of)
        if where.any_of:
            flags &= has_any(*where.any_of)
        for tag in where.all_of:
            flags &= has_any(tag)
        return flags


def _remembered(recent: dict[TagFilter, Ids], where: TagFilter, make: Callable[[], Ids]) -> Ids:
    bitmap = recent.get(where)
    if bitmap is None:
        if len(recent) >= REMEMBERED_FILTERS:
            recent.clear()
        bitmap = recent[where] = make()
    return bitmap


class SegmentBuilder:
    """Fills a segment from batches in id order, so that no second copy of them all is needed.

    Room that is never filled is never touched, and so takes no memory.
    """

    def __init__(self, most_items: int, n_bytes: int) -> None:
        self._ids = np.empty(most_items, np.uint64)
        self._planes = np.zeros((-(-most_items // BLOCK), n_bytes, BLOCK), np.uint8)
        self._rows_by_tag: dict[str, list[Ints]] = defaultdict(list)
        self._size = 0

    def append(self, items: Items) -> None:
        """Add items whose ids ascend from above the last ones."""
        start, stop = self._size, self._size + len(items)
        if stop > len(self._ids) or items.codes.shape != (len(items), self._planes.shape[1]):
            raise ValueError("the items do not fit the segment")
        self._ids[start:stop], self._size = items.ids, stop
        layout.fill_planes(self._planes, start, items.codes)
        for tag, rows in items.postings.items():
            self._rows_by_tag[tag].append(np.add(rows, start, dtype=np.uint32, casting="unsafe"))

    def finish(self) -> Segment:
        n, planes = self._size, self._planes[: -(-self._size // BLOCK)]
        alive = np.zeros(len(planes) * BLOCK // 64, np.uint64)
        alive[: n // 64] = 2**64 - 1
        alive[n // 64 : n // 64 + 1] = 2 ** (n % 64) - 1
        postings = {tag: np.concatenate(rows) for tag, rows in self._rows_by_tag.items()}
        return Segment(self._ids[:n], planes, postings, alive, n)
