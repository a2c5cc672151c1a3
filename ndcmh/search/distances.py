"""Distances from queries to codes, for plain and weighted queries alike."""

from collections.abc import Callable

import numpy as np

from ndcmh.core.arrays import Bytes, Distances
from ndcmh.core.query import Queries
from ndcmh.search.kernels import costs
from ndcmh.search.kernels.planes import to_planes

_NO_WEIGHTS = np.empty((0, 0), np.uint8)


def cost_tables(queries: Queries) -> Bytes:
    """Return (n, n_bytes, 32) tables: what each value of a byte's low, then high, nibble costs."""
    weights = _NO_WEIGHTS if queries.weights is None else queries.weights
    return costs.nibble_costs(queries.codes, weights)


def all_distances(codes: Bytes) -> Callable[[Queries], Distances]:
    """Return a function from queries of the same width to their distances to all `codes`.

    Its result has a row per query, and a column per code followed by padding to a whole block.
    """
    planes = to_planes(codes)
    return lambda queries: costs.distance_matrix(planes, cost_tables(queries))
