"""HammingIndex: exact search in this process."""

import threading
from contextlib import suppress

from numpy.typing import ArrayLike

from ndcmh.core.codes import as_ids, check_width
from ndcmh.core.items import Items
from ndcmh.core.query import Queries, Scope, Where, as_filter
from ndcmh.core.results import Results
from ndcmh.core.tagging import ItemTags
from ndcmh.core.threads import thread_count
from ndcmh.search import engine
from ndcmh.search.table import Table, get_items


class HammingIndex:
    """An exact index of `n_bits`-bit codes, safe to share between threads.

    Codes are packed, (n, ceil(n_bits / 8)) uint8 in `numpy.packbits` order, or have one column
    per bit as 0/1, booleans or -1/+1. Ids are unsigned 64-bit integers. Malformed input raises
    InvalidInputError, a ValueError, and changes nothing.

    The first calls in a process compile their kernels, or load them from a cache on disk.

    Args:
        n_bits: The width of a code, from 1 to 4,096.
        n_threads: The most threads that one search uses. By default, one per core.
    """

    def __init__(self, n_bits: int, *, n_threads: int | None = None) -> None:
        self.n_bits = check_width(n_bits)
        self.n_threads = thread_count(n_threads)
        self._table = Table()
        self._writing = threading.Lock()

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return f"<HammingIndex of {len(self):,} {self.n_bits}-bit codes>"

    def upsert(self, ids: ArrayLike, codes: ArrayLike, *, tags: ItemTags | None = None) -> None:
        """Add items, replacing those with the same ids. Of several with one id, the last is kept.

        Args:
            ids: (n,) item ids.
            codes: One row per item.
            tags: For each item, a tag or several, which `where` can filter by.

        Raises:
            InvalidInputError: An id, code or tag is malformed, or their numbers differ.
        """
        items = Items.of(ids, codes, tags, self.n_bits)
        with self._writing:
            self._table = self._table.upsert(items)
            self._build_tries()

    def delete(self, ids: ArrayLike) -> int:
        """Remove the items with these ids, and return how many of them were present."""
        checked = as_ids(ids)
        with self._writing:
            n_before = len(self._table)
            self._table = self._table.delete(checked)
            self._build_tries()
            return n_before - len(self._table)

    def _build_tries(self) -> None:
        # The write is done, and searches can scan. The next write tries again.
        with suppress(MemoryError):
            while self._table.build_trie():
                pass

    def get(self, ids: ArrayLike) -> Items:
        """Return the ids, packed codes and tags of those items that are present, in id order."""
        return get_items(self._table, as_ids(ids), self.n_bits)

    def count(self, where: Where = None) -> int:
        """Return the number of items that have the tags `where`, or match it as a TagFilter."""
        return self._table.count(as_filter(where))

    def search(
        self,
        codes: ArrayLike | Queries,
        k: int | None = None,
        *,
        radius: int | None = None,
        weights: ArrayLike | None = None,
        where: Where = None,
    ) -> Results:
        """Return each query's nearest items, ordered by distance, then id.

        Args:
            codes: One row per query, or the weighted queries of `NDCMH.encode_queries`.
            k: The most hits per query: 10 by default, or all of them if `radius` is given.
            radius: The greatest distance of a hit, inclusive.
            weights: (n, n_bits) integers from 0 to 15. The distance is then the sum of the
                weights of the differing bits.
            where: Tags that a hit must have, or a TagFilter.

        Returns:
            The hits: `results[i]` has the `ids` and `distances` of query i. They are not padded,
            so a query can have fewer than `k`.

        Raises:
            InvalidInputError: The codes or weights do not fit this index, `k` is below 1, or
                `radius` is negative.
        """
        queries = Queries.of(codes, weights, self.n_bits)
        scope = Scope.of(k, radius, where)
        return engine.search(self._table.segments, queries, scope, self.n_threads)
