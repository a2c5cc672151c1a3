"""Skipping a search's first hits, and leaving out the item that it began from."""

from dataclasses import replace

import numpy as np

from ndcmh.core.arrays import Ids
from ndcmh.core.query import Scope
from ndcmh.core.results import Results


def from_the_start(scope: Scope, left_out: Ids | None) -> Scope:
    """Return the scope without an offset whose hits include all that `page_of` needs."""
    if not scope.offset and left_out is None:
        return scope
    n_more = scope.offset + (left_out is not None)
    return scope._replace(k=scope.k and scope.k + n_more, offset=0)


def page_of(results: Results, scope: Scope, left_out: Ids | None) -> Results:
    """Return the hits in `scope`, from those of `from_the_start`, which have no details yet.

    `left_out` has an id for each query, which is not counted among its hits.
    """
    if not scope.offset and left_out is None:
        return results
    if left_out is not None:
        results = _kept(results, results.ids != np.repeat(left_out, results.counts))
    ranks = np.arange(len(results.ids)) - np.repeat(results.offsets[:-1], results.counts)
    is_kept = ranks >= scope.offset
    if scope.k is not None:
        is_kept &= ranks < scope.offset + scope.k
    return _kept(results, is_kept)


def _kept(results: Results, is_kept: np.ndarray) -> Results:
    offsets = np.append(0, np.cumsum(is_kept))[results.offsets]
    ids, distances = results.ids[is_kept], results.distances[is_kept]
    return replace(results, offsets=offsets, ids=ids, distances=distances)
