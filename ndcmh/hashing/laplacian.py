"""The similarity graph of Eq. 14 and its Laplacian, without any n x n matrix."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.labels import distinct_rows

MAX_EXACT_LABEL_SETS = 2048
TOLERANCE = 1e-7  # of conjugate gradients: the residual's norm as a share of the targets'
MAX_STEPS = 500


class Laplacian:
    """L = (D - S) / mean(D), where S is the neighbour graphs plus the label graph (Eq. 12).

    Dividing by the mean degree makes the graph's trade-off independent of n. The label graph is
    kept as F A F': F assigns items to distinct label sets, and A says which sets share a label.
    Past MAX_EXACT_LABEL_SETS, an edge weighs the cosine of its two label sets, which needs no A.
    """

    def __init__(self, graphs: Sequence[Matrix], labels: Flags) -> None:
        n = len(labels)
        self.neighbours = sum(graphs, sparse.csr_array((n, n)))
        first, label_set = distinct_rows(labels)
        if len(first) <= MAX_EXACT_LABEL_SETS:
            sets = labels[first].astype(np.float32)
            self.factor = sparse.csr_array((np.ones(n), label_set, np.arange(n + 1)))
            self.overlap = (sets @ sets.T > 0).astype(np.float64)
        else:
            lengths = np.sqrt(labels.sum(axis=1).clip(1))
            self.factor = sparse.diags_array(1 / lengths) @ sparse.csr_array(labels)
            self.overlap = sparse.eye_array(labels.shape[1])
        self.degrees = self._similarity_times(np.ones((n, 1)))
        self.scale = 1 / (self.degrees.mean() or 1.0)

    def _similarity_times(self, columns: Floats) -> Floats:
        by_label = self.factor @ (self.overlap @ (self.factor.T @ columns))
        return np.asarray(self.neighbours @ columns + by_label)

    def __matmul__(self, columns: Floats) -> Floats:
        return np.asarray(self.scale * (self.degrees * columns - self._similarity_times(columns)))

    def solve(self, weight: float, shifts: Floats, targets: Floats, start: Floats) -> Floats:
        """Return the X with weight * L X + shifts * X = targets; `shifts` broadcasts against X.

        This is Jacobi-preconditioned conjugate gradients from `start`, on all columns at once, so
        that a step reads the graph once. SciPy's `cg` takes one column at a time.
        """

        def dot(a: Floats, b: Floats) -> Floats:
            return np.asarray(np.einsum("ij,ij->j", a, b))

        diagonal = weight * self.scale * self.degrees + shifts
        solution = start.copy()
        residual = targets - weight * (self @ solution) - shifts * solution
        squared_tolerance = TOLERANCE**2 * dot(targets, targets).sum()
        direction = residual / diagonal
        alignment = dot(residual, direction)
        for _ in range(MAX_STEPS):
            if dot(residual, residual).sum() <= squared_tolerance:
                break
            product = weight * (self @ direction) + shifts * direction
            step = alignment / dot(direction, product).clip(1e-300)
            solution += step * direction
            residual -= step * product
            scaled = residual / diagonal
            previous = alignment
            alignment = dot(residual, scaled)
            direction = scaled + alignment / previous.clip(1e-300) * direction
        return solution
