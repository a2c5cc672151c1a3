"""Refitting a kernel machine on fewer of its support vectors."""

from typing import NamedTuple

import numpy as np

from ndcmh.core.arrays import Floats, Ints
from ndcmh.core.matrices import as_float32
from ndcmh.hashing.hash_function import KernelMachine, rbf_kernel
from ndcmh.hashing.landmarks import JITTER, LandmarkSpace

REFIT_C = 300.0  # nearly an interpolation, but with coefficients that float16 can hold
PANEL_ROWS = 256  # of the Cholesky factor, which are subtracted from the kernel together


class CountedMachine(NamedTuple):
    """A machine, and the number of training rows that each of its vectors stands for."""

    machine: KernelMachine
    counts: Floats


def choose_vectors(
    kernel: Floats, outputs: Floats, max_vectors: int, priority: Floats | float
) -> Ints:
    """Return the rows of up to `max_vectors` vectors that best reproduce `outputs`, best first.

    This is a pivoted Cholesky factorisation of `kernel`. Each pivot is the vector that most lowers
    the error in the kernel's norm, after each vector's gain is multiplied by its `priority`.
    """
    panel = np.empty((PANEL_ROWS, len(kernel)), np.float32)
    chosen = np.empty(max_vectors, np.int64)
    unexplained = np.full(len(kernel), 1 + JITTER)
    residual = outputs.copy()
    for step in range(max_vectors):
        row = step % PANEL_ROWS
        if step and not row:  # one matrix product, in place of reading the panel at every step
            kernel = kernel - panel.T @ panel
        gains = np.einsum("ij,ij->i", residual, residual) * priority / unexplained.clip(JITTER)
        gains[chosen[:step]] = -1
        pivot = chosen[step] = gains.argmax()
        length = np.float32(max(unexplained[pivot], JITTER) ** 0.5)
        column = panel[row] = (kernel[pivot] - panel[:row, pivot] @ panel[:row]) / length
        residual -= np.outer(column, residual[pivot] / length)
        unexplained -= column**2
    return chosen


class Pruner:
    """Refits a machine on its most useful vectors, so that its outputs change least.

    Args:
        counted: The machine to prune.
        max_vectors: The most that `keep` will be asked for.
        priority: As for `choose_vectors`.
    """

    def __init__(
        self, counted: CountedMachine, max_vectors: int, priority: Floats | float = 1.0
    ) -> None:
        self.machine, self.counts = counted
        vectors = self.machine.support_vectors
        self.kernel = rbf_kernel(vectors, vectors, self.machine.gamma)
        self.outputs = self.kernel @ as_float32(self.machine.coefficients)
        max_vectors = min(max_vectors, len(self.counts))
        self.order = choose_vectors(self.kernel, self.outputs, max_vectors, priority)

    def keep(self, n_vectors: int) -> CountedMachine:
        """Return the machine with `n_vectors`. A dropped vector's count goes to the nearest one."""
        kept, vectors = np.sort(self.order[:n_vectors]), self.machine.support_vectors
        space = LandmarkSpace(vectors, vectors[kept], self.machine.gamma, self.counts)
        machine = space.fit_ridge(self.outputs + self.machine.intercepts, REFIT_C)
        similarity = self.kernel[:, kept]
        similarity[kept, np.arange(len(kept))] = 1 + JITTER  # ahead of any copy of itself
        counts = np.bincount(similarity.argmax(axis=1), self.counts, len(kept))
        return CountedMachine(machine, as_float32(counts))
