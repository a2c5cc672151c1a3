"""Which rows a filter matches, in time that follows its rarest condition."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ndcmh.core.arrays import Words, distinct
from ndcmh.core.jit import INT, array, kernel
from ndcmh.core.query import TagFilter
from ndcmh.core.tagging import Postings


def matching_rows(postings: Postings, where: TagFilter, n_rows: int) -> Words:
    """Return the rows whose tags match `where`, ascending."""

    def rows_with(tag: str) -> Words:
        at = bisect_left(postings.names, tag)
        if at == len(postings.names) or postings.names[at] != tag:
            return postings.rows[:0]
        return postings.rows[postings.offsets[at] : postings.offsets[at + 1]]

    def with_any(tags: Sequence[str], among: Words | None) -> Words:
        found = (rows_with(t) if among is None else _in_both(among, rows_with(t)) for t in tags)
        return distinct(np.concatenate([postings.rows[:0], *found]))

    required = sorted(map(rows_with, where.all_of), key=len)
    rows = reduce(_in_both, required) if required else None
    if where.any_of is not None:
        rows = with_any(where.any_of, rows)
    kept = np.arange(n_rows, dtype=np.uint32) if rows is None else rows
    return _sift(kept, with_any(where.none_of, rows), False) if where.none_of else kept


def _in_both(first: Words, second: Words) -> Words:
    shorter, longer = sorted((first, second), key=len)
    return _sift(shorter, longer, True)


@kernel(array("uint32"), array("uint32"), INT)
def _sift(rows: Words, others: Words, among: bool) -> Words:
    """Return the `rows` that are, or are not, `among` the others. Both ascend."""
    kept, n_kept, at = np.empty(len(rows), np.uint32), 0, 0
    for row in rows:
        stride = 1  # gallops to the first of the others that is not below the row
        while stride:
            if at + stride <= len(others) and others[at + stride - 1] < row:
                at, stride = at + stride, 2 * stride
            else:
                stride //= 2
        kept[n_kept] = row
        n_kept += (at < len(others) and others[at] == row) == among
    return kept[:n_kept]
