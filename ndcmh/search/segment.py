"""A segment: an immutable run of items in id order, with tombstones."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ndcmh.arrays import Bytes, Flags, Ids, Ints
from ndcmh.items import Items, Postings, take_postings
from ndcmh.query import TagFilter
from ndcmh.search import kernels
from ndcmh.search.simd import BLOCK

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
    matches: dict[TagFilter, Ids] = field(default_factory=dict)  # bitmaps of recent filters

    @classmethod
    def of(cls, items: Items) -> Self:
        """Build a segment. Of several items with one id, the last is kept."""
        ordered = items.sorted()
        ids = (
            ordered.ids.copy() if ordered is items else ordered.ids
        )  # the caller may reuse its own
        alive = _bitmap(np.ones(len(ids), bool))
        return cls(ids, kernels.to_planes(ordered.codes), ordered.postings, alive, len(ids))

    def find(self, ids: Ids) -> Ints:
        """Return the rows of those of the distinct `ids` that are alive here."""
        rows = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        rows = rows[self.ids[rows] == ids]
        return rows[self.alive.view(np.uint8)[rows >> 3] >> (rows & 7) & 1 == 1]

    def without(self, ids: Ids) -> Self:
        """Return this segment less the distinct `ids`."""
        rows = self.find(ids)
        if not len(rows):
            return self
        alive = self.alive.copy()
        np.bitwise_xor.at(alive.view(np.uint8), rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        return replace(self, alive=alive, n_alive=self.n_alive - len(rows))

    def live_rows(self) -> Ints:
        """Return the rows that are not deleted."""
        if self.n_alive == len(self.ids):
            return np.arange(self.n_alive)
        return np.flatnonzero(
            np.unpackbits(self.alive.view(np.uint8), bitorder="little").view(bool)
        )

    def take(self, rows: Ints) -> Items:
        """Return the items at the distinct `rows`."""
        postings = take_postings(self.postings, rows, len(self.ids))
        return Items(self.ids[rows], kernels.from_planes(self.planes, rows), postings)

    def allowed(self, where: TagFilter | None) -> Ids:
        """Return a bitmap of the live rows that match `where`."""
        if where is None:
            return self.alive
        bitmap = self.matches.get(where)
        if bitmap is None:
            if len(self.matches) >= REMEMBERED_FILTERS:
                self.matches.clear()
            bitmap = self.matches[where] = _bitmap(self._match(where))
        return bitmap & self.alive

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
