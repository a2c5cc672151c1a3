"""The nearest-neighbour graph of one view (Eq. 9)."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Floats, Ints, Matrix
from ndcmh.core.matrices import dense, row_blocks, squared_distances, squared_norms

MAX_EXACT_ROWS = 8192  # beyond this, neighbours are approximate
LEAF_ROWS = 1024
TREES = 4
SKETCH_WIDTH = 64


def neighbour_graph(features: Matrix, n_neighbours: int, rng: np.random.Generator) -> Matrix:
    """Return the sparse 0/1 graph that joins rows when either is near the other (Eq. 9).

    Large sets look for neighbours only within the leaves of a few random projection trees.
    """
    n = features.shape[0]
    count = min(n_neighbours, n - 1)
    if count < 1:
        return sparse.csr_array((n, n))
    if n <= MAX_EXACT_ROWS:
        nearest, _ = _nearest(features, count)
    else:
        nearest = _nearest_in_trees(features, count, rng)
    edges = (np.ones(nearest.size), nearest.ravel(), np.arange(0, nearest.size + 1, count))
    graph = sparse.csr_array(edges, shape=(n, n))
    return graph.maximum(graph.T)


def _nearest(features: Matrix, count: int) -> tuple[Ints, Floats]:
    """Return the `count` nearest other rows of each row, and their squared distances."""
    n, norms = features.shape[0], squared_norms(features)
    nearest, distances = np.empty((n, count), np.int64), np.empty((n, count), np.float32)
    for block in row_blocks(n, n):
        to_all = squared_distances(features[block], features, norms)
        rows = np.arange(len(to_all))
        to_all[rows, rows + block.start] = np.inf
        for place in range(count):  # for a few neighbours, faster than a partition
            nearest[block, place] = columns = to_all.argmin(axis=1)
            distances[block, place] = to_all[rows, columns]
            to_all[rows, columns] = np.inf
    return nearest, distances


def _nearest_in_trees(features: Matrix, count: int, rng: np.random.Generator) -> Ints:
    n = features.shape[0]
    # Trees split on a sketch: differences of random rows follow the directions that matter.
    directions = features[rng.choice(n, SKETCH_WIDTH)] - features[rng.choice(n, SKETCH_WIDTH)]
    sketch = dense(features @ directions.T)
    found, distances = np.empty((n, TREES, count), np.int64), np.empty((n, TREES, count))
    for tree in range(TREES):
        for leaf in _leaves(sketch, np.arange(n), max(LEAF_ROWS, 2 * count + 2), rng):
            nearest, distances[leaf, tree] = _nearest(features[leaf], count)
            found[leaf, tree] = leaf[nearest]
    # Several trees may find the same neighbour. Sorting puts such repeats side by side.
    order = found.reshape(n, -1).argsort(axis=1)
    found = np.take_along_axis(found.reshape(n, -1), order, 1)
    distances = np.take_along_axis(distances.reshape(n, -1), order, 1)
    is_repeat = found[:, 1:] == found[:, :-1]
    distances[:, 1:][is_repeat] = np.inf
    return np.take_along_axis(found, distances.argsort(axis=1)[:, :count], 1)


def _leaves(sketch: Floats, rows: Ints, max_rows: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield the leaves of a random projection tree over `rows`."""
    if len(rows) <= max_rows:
        yield rows
        return
    first, second = sketch[rng.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(sketch[rows] @ (first - second))], 2):
        yield from _leaves(sketch, half, max_rows, rng)
