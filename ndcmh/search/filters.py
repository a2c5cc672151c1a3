"""Which rows of a segment a tag filter matches, and a cache of the answers."""

import sys
import threading
import weakref
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ndcmh.core.arrays import Bitmap, Bytes, Ids, Words, distinct
from ndcmh.core.limits import MIB
from ndcmh.core.query import TagFilter
from ndcmh.core.tagging import Postings
from ndcmh.search.kernels.planes import from_planes, to_planes
from ndcmh.search.kernels.rows import (
    WORDS_PER_BLOCK,
    bitmap_of,
    filter_rows,
    full_bitmap,
    take_bits,
)
from ndcmh.search.kernels.simd import BLOCK

# A segment's cache takes up to this many times the memory of its ids and codes, and up to
# CACHE_BYTES, but it always has room for LEAST_FILTERS.
CACHE_SHARE = 1.5
CACHE_BYTES = 256 * MIB
LEAST_FILTERS = 10

_OBJECT_BYTES = 2000  # the Python objects of one cached filter
_ID_AND_ROW_BYTES = 12

_Key = tuple[TagFilter, bool]  # and whether the match may be a copy


def matching_rows(postings: Postings, where: TagFilter, n_rows: int) -> Words:
    """Return the ascending rows that match `where`, in time that follows its rarest condition."""
    rows = None  # all of them
    if where.all_of:
        required = [_rows_with(postings, tag) for tag in where.all_of]
        rows = reduce(_intersection, sorted(required, key=len))
    if where.any_of is not None:
        rows = _rows_with_any(postings, where.any_of, rows)
    kept = np.arange(n_rows, dtype=np.uint32) if rows is None else rows
    if where.none_of:
        return filter_rows(kept, _rows_with_any(postings, where.none_of, rows), False)
    return kept


def _rows_with(postings: Postings, tag: str) -> Words:
    at = bisect_left(postings.names, tag)
    if at == len(postings.names) or postings.names[at] != tag:
        return postings.rows[:0]
    return postings.rows[postings.offsets[at] : postings.offsets[at + 1]]


def _rows_with_any(postings: Postings, tags: Sequence[str], among: Words | None) -> Words:
    found = [_rows_with(postings, tag) for tag in tags]
    if among is not None:
        found = [_intersection(among, rows) for rows in found]
    return distinct(np.concatenate([postings.rows[:0], *found]))


def _intersection(first: Words, second: Words) -> Words:
    shorter, longer = sorted((first, second), key=len)
    return filter_rows(shorter, longer, True)


class Match:
    """The items that match a filter, deleted or not: those of `ids` and `planes` in `bitmap`.

    The arrays are the segment's own, or with `copy`, a copy of just these `rows`.
    """

    __slots__ = ("_last_live", "bitmap", "copied_rows", "ids", "is_copy", "n_bytes", "planes")

    def __init__(self, ids: Ids, planes: Bytes, rows: Words, copy: bool) -> None:
        self.is_copy = copy
        self._last_live: tuple[weakref.ref[Bitmap], Bitmap] | None = None
        if copy:
            self.copied_rows = rows.copy()  # a view would keep a larger array
            self.ids = ids.take(rows)
            self.planes = to_planes(from_planes(planes, rows.astype(np.int64)))
            self.bitmap = full_bitmap(len(rows))
            self.n_bytes = self.planes.size + _ID_AND_ROW_BYTES * len(rows)
        else:
            self.ids, self.planes = ids, planes
            self.bitmap = bitmap_of(rows, len(planes) * WORDS_PER_BLOCK)
            self.n_bytes = 0
        self.n_bytes += 2 * self.bitmap.nbytes + _OBJECT_BYTES  # `live` makes a second bitmap

    def live(self, alive: Bitmap) -> Bitmap:
        """Return `bitmap` less the items that are not `alive` in the segment.

        The last answer is kept, since most searches see the same deletions as the one before.
        """
        live = self.cached_live(alive)
        if live is None:
            live = self.bitmap & (take_bits(alive, self.copied_rows) if self.is_copy else alive)
            self._last_live = weakref.ref(alive), live
        return live

    def cached_live(self, alive: Bitmap) -> Bitmap | None:
        """Return what `live` last returned, if that was for `alive`."""
        if self._last_live is None:
            return None
        last_alive, live = self._last_live
        return live if last_alive() is alive else None


class FilterCache:
    """The matches of recent filters in a segment's rows. Any number of threads may use it."""

    def __init__(self, ids: Ids, planes: Bytes, postings: Postings) -> None:
        self._ids, self._planes, self._postings = ids, planes, postings
        self._most_bytes = min(CACHE_SHARE * (ids.nbytes + planes.size), CACHE_BYTES)
        self._matches: OrderedDict[_Key, Match] = OrderedDict()  # oldest first
        self._n_bytes = 0
        self._writing = threading.Lock()

    def cached(self, where: TagFilter, may_copy: bool = True) -> Match | None:
        """Return the match of `where` if it is known already."""
        return self._matches.get((where, may_copy))

    def match(self, where: TagFilter, may_copy: bool = True) -> Match:
        """Return the match of `where`, finding and caching it if it is new."""
        match = self._matches.get((where, may_copy))
        if match is None:
            rows = matching_rows(self._postings, where, len(self._ids))
            # A copy of few rows is quicker to scan than the whole segment under a mask.
            copy_bytes = max(len(rows), BLOCK) * (self._planes.shape[1] + _ID_AND_ROW_BYTES)
            is_few = copy_bytes * LEAST_FILTERS <= self._most_bytes
            match = Match(self._ids, self._planes, rows, copy=is_few and may_copy)
            match.n_bytes += sum(map(sys.getsizeof, where.tags))
            self._add((where, may_copy), match)
        return match

    def _add(self, key: _Key, match: Match) -> None:
        with self._writing:
            if self._matches.setdefault(key, match) is match:  # unless another thread was first
                self._n_bytes += match.n_bytes
            while self._n_bytes > self._most_bytes and len(self._matches) > LEAST_FILTERS:
                _, oldest = self._matches.popitem(last=False)
                self._n_bytes -= oldest.n_bytes
