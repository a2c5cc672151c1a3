"""Which rows a filter matches, in time that follows its rarest condition."""

from bisect import bisect_left

import numpy as np

from ndcmh.arrays import Words, distinct
from ndcmh.jit import INT, array, kernel
from ndcmh.query import TagFilter
from ndcmh.tagging import Postings


def matching_rows(postings: Postings, where: TagFilter, n_rows: int) -> Words:
    """Return the rows whose tags match `where`, ascending."""

    def rows_with(tag: str) -> Words:
        at = bisect_left(postings.names, tag)
        if at == len(postings.names) or postings.names[at] != tag:
            return postings.rows[:0]
        return postings.rows[postings.offsets[at] : postings.offsets[at + 1]]

    required, optional = list(map(rows_with, where.all_of)), list(map(rows_with, where.any_of))
    required.sort(key=len)
    if optional:
        if required:
            optional = [_sift(required[0], each, True) for each in optional]
        required[:1] = [distinct(np.concatenate(optional))]
    rows = required[0] if required else np.arange(n_rows, dtype=np.uint32)
    for others in required[1:]:
        rows = _sift(rows, others, True)
    for others in filter(len, map(rows_with, where.none_of)):
        rows = _sift(rows, others, False)
    return rows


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
