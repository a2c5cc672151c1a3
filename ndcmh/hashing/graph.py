"""The similarity graph of Eq. 14 and its Laplacian, without any n x n matrix."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Flags, Floats, Ints, Matrix
from ndcmh.core.labels import distinct_rows
from ndcmh.core.matrices import blocks, dense, squared_distances, squared_norms

EXACT_ROWS = 8192  # up to this many rows, neighbours are exact
LEAF_ROWS = 1024
TREES = 4
EXACT_LABEL_SETS = 2048
TOLERANCE = 1e-7
MOST_STEPS = 500


def neighbour_graph(features: Matrix, n_neighbours: int, rng: np.random.Generator) -> Matrix:
    """Return the sparse 0/1 graph that joins rows when either is near the other (Eq. 9).

    Large sets look for neighbours only within the leaves of a few random projection trees.
    """
    n = features.shape[0]
    count = min(n_neighbours, n - 1)
    if count < 1:
        return sparse.csr_array((n, n))
    if n <= EXACT_ROWS:
        nearest, _ = _nearest(features, count)
    else:
        nearest = _nearest_in_trees(features, count, rng)
    edges = (np.ones(nearest.size), nearest.ravel(), np.arange(0, nearest.size + 1, count))
    graph = sparse.csr_array(edges, shape=(n, n))
    return graph.maximum(graph.T)


def _nearest(features: Matrix, count: int) -> tuple[Ints, Floats]:
    n, norms = features.shape[0], squared_norms(features)
    nearest, distances = np.empty((n, count), np.int64), np.empty((n, count), np.float32)
    for block in blocks(n, n):
        to_all = squared_distances(features[block], features, norms)
        rows = np.arange(len(to_all))
        to_all[rows, rows + block.start] = np.inf
        for place in range(count):  # for a few neighbours, faster than a partition
            nearest[block, place] = columns = to_all.argmin(axis=1)
            distances[block, place], to_all[rows, columns] = to_all[rows, columns], np.inf
    return nearest, distances


def _nearest_in_trees(features: Matrix, count: int, rng: np.random.Generator) -> Ints:
    n = features.shape[0]
    # Trees split on a sketch: differences of random rows follow the directions that matter.
    ends = features[rng.choice(n, 64)] - features[rng.choice(n, 64)]
    sketch = dense(features @ ends.T)
    found, distances = np.empty((n, TREES, count), np.int64), np.empty((n, TREES, count))
    for tree in range(TREES):
        for leaf in _leaves(sketch, np.arange(n), max(LEAF_ROWS, 2 * count + 2), rng):
            nearest, distances[leaf, tree] = _nearest(features[leaf], count)
            found[leaf, tree] = leaf[nearest]
    by_row = found.reshape(n, -1).argsort(axis=1)
    found, distances = (np.take_along_axis(a.reshape(n, -1), by_row, 1) for a in (found, distances))
    distances[:, 1:][found[:, 1:] == found[:, :-1]] = np.inf
    return np.take_along_axis(found, distances.argsort(axis=1)[:, :count], 1)


def _leaves(sketch: Floats, rows: Ints, most: int, rng: np.random.Generator) -> Iterator[Ints]:
    if len(rows) <= most:
        yield rows
        return
    first, second = sketch[rng.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(sketch[rows] @ (first - second))], 2):
        yield from _leaves(sketch, half, most, rng)


class Laplacian:
    """L = (D - S) / mean(D), where S is the neighbour graphs plus the label graph (Eq. 12).

    Dividing by the mean degree makes the graph's trade-off independent of n. The label graph is
    kept as F A F': F assigns items to distinct label sets, and A says which sets share a label.
    Past EXACT_LABEL_SETS, an edge weighs the cosine of its two label sets, which needs no A.
    """

    def __init__(self, graphs: Sequence[Matrix], labels: Flags) -> None:
        n = len(labels)
        self.neighbours = sum(graphs, sparse.csr_array((n, n)))
        first, label_set = distinct_rows(labels)
        if len(first) <= EXACT_LABEL_SETS:
            sets = labels[first].astype(np.float32)
            self.factor = sparse.csr_array((np.ones(n), label_set, np.arange(n + 1)))
            self.overlap = (sets @ sets.T > 0).astype(np.float64)
        else:
            lengths = np.sqrt(labels.sum(axis=1).clip(1))
            self.factor = sparse.diags_array(1 / lengths) @ sparse.csr_array(labels)
            self.overlap = sparse.eye_array(labels.shape[1])
        self.degrees = self._similar(np.ones((n, 1)))
        self.scale = 1 / (self.degrees.mean() or 1.0)

    def _similar(self, columns: Floats) -> Floats:
        by_label = self.factor @ (self.overlap @ (self.factor.T @ columns))
        return np.asarray(self.neighbours @ columns + by_label)

    def __matmul__(self, columns: Floats) -> Floats:
        return np.asarray(self.scale * (self.degrees * columns - self._similar(columns)))

    def solve(self, weight: float, shifts: Floats, targets: Floats, start: Floats) -> Floats:
        """Return the X with weight * L X + shifts * X = targets; `shifts` broadcasts against X.

        Conjugate gradients run on all columns together, and each step lowers the objective.
        """

        def dot(a: Floats, b: Floats) -> Floats:
            return np.asarray(np.einsum("ij,ij->j", a, b))

        diagonal = weight * self.scale * self.degrees + shifts
        solution = start.copy()
        residual = targets - weight * (self @ solution) - shifts * solution
        enough = TOLERANCE**2 * dot(targets, targets).sum()
        direction = residual / diagonal
        size = dot(residual, direction)
        for _ in range(MOST_STEPS):
            if dot(residual, residual).sum() <= enough:
                break
            image = weight * (self @ direction) + shifts * direction
            step = size / dot(direction, image).clip(1e-300)
            solution += step * direction
            residual -= step * image
            scaled = residual / diagonal
            size, previous = dot(residual, scaled), size
            direction = scaled + size / previous.clip(1e-300) * direction
        return solution
