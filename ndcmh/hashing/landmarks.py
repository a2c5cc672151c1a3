"""Kernel machines on a fixed number of vectors, whatever the number of rows."""

import numpy as np
from scipy import linalg

from ndcmh.core import progress
from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.matrices import blocks, single
from ndcmh.hashing.function import KernelMachine, rbf_kernel

LANDMARKS = 3000
HINGE_STEPS = 12
JITTER = 1e-3  # on the diagonal, so that a float32 kernel of repeated rows can be factorised


def cholesky(symmetric: Floats, ridge: Floats | float) -> Floats:
    """Return the upper factor of `symmetric` with `ridge` on its diagonal, overwriting it."""
    symmetric[np.diag_indices_from(symmetric)] += ridge
    # LAPACK wants columns, so the transpose spares a copy.
    return np.asarray(linalg.cholesky(symmetric.T, overwrite_a=True, check_finite=False))


def fit_ridge(
    mapped: Matrix, targets: Floats, gamma: float, c: float, weights: Floats
) -> KernelMachine:
    """Return `LandmarkSpace.fit_ridge` with every row a landmark: one system, with no whitening."""
    factor = cholesky(rbf_kernel(mapped, mapped, gamma), 1 / (c * weights) + JITTER), False
    both = single(np.column_stack([targets, np.ones(len(targets))]))
    fitted, constant = np.split(linalg.cho_solve(factor, both, check_finite=False), [-1], axis=1)
    intercepts = fitted.sum(axis=0) / constant.sum()
    return KernelMachine(mapped, gamma, single(fitted - constant * intercepts), intercepts)


class LandmarkSpace:
    """Rows in the Nystroem features of a few landmarks, where a kernel machine is a linear one.

    Time and memory are linear in the rows, and the result has the format of an exact SVM.
    """

    def __init__(
        self, mapped: Matrix, landmarks: Matrix, gamma: float, weights: Floats | None = None
    ) -> None:
        n, m = mapped.shape[0], landmarks.shape[0]
        self.landmarks, self.gamma = landmarks, gamma
        self.weights = single(np.ones(n) if weights is None else weights)
        among = rbf_kernel(landmarks.astype(np.float64), landmarks.astype(np.float64), gamma)
        upper = cholesky(among, 1e-4).astype(np.float32)
        self.whitener = linalg.lapack.strtri(upper, overwrite_c=True)[0]
        self.features, gram = np.empty((n, m), np.float32), np.zeros((m, m))
        advance = progress.stage("Training SVMs on landmarks", n)
        for part in blocks(n, m // 4):
            kernel = rbf_kernel(mapped[part], landmarks, gamma)
            self.features[part] = linalg.blas.strmm(1, self.whitener, kernel.T, trans_a=1).T
            weighted = self.features[part] * np.sqrt(self.weights[part, None])
            gram += weighted.T @ weighted
            advance(len(kernel))
        self.total = self.weights.sum(dtype=np.float64)
        self.mean = np.einsum("i,ij->j", self.weights, self.features, dtype=np.float64) / self.total
        self.gram = gram - self.total * np.outer(self.mean, self.mean)

    def fit_ridge(self, targets: Floats, c: float) -> KernelMachine:
        """Return the least-squares fit to real-valued `targets`, with a ridge of 1 / c."""
        return self._machine(*self._solve(self._factor(c), targets))

    def fit_hinge(self, codes: Floats, c: float) -> KernelMachine:
        """Return SVMs with the squared hinge loss for the -1/+1 `codes`.

        A row beyond its margin takes its own output as target, so that it pulls on nothing. That
        bounds the loss by a least-squares one, whose factorisation serves every step and bit.
        """
        factor, before = self._factor(c), codes
        linear, intercepts = self._solve(factor, codes)
        for step in range(HINGE_STEPS):
            outputs = self.features @ single(linear) + intercepts
            ahead, before = outputs + step / (step + 3) * (outputs - before), outputs
            linear, intercepts = self._solve(factor, np.where(ahead * codes > 1, ahead, codes))
        return self._machine(linear, intercepts)

    def _factor(self, c: float) -> Floats:
        return cholesky(self.gram.copy(), 1 / c + 1e-7 * self.total).astype(np.float32)

    def _solve(self, factor: Floats, targets: Floats) -> tuple[Floats, Floats]:
        centre = self.weights @ targets / self.total
        moment = (single((targets - centre) * self.weights[:, None]).T @ self.features).T
        linear = linalg.cho_solve((factor, False), moment, check_finite=False)
        return linear, centre - self.mean @ linear

    def _machine(self, linear: Floats, intercepts: Floats) -> KernelMachine:
        coefficients = single(self.whitener @ linear)
        return KernelMachine(self.landmarks, self.gamma, coefficients, single(intercepts))
