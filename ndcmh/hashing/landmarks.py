"""Kernel machines on a fixed number of vectors, the landmarks (the Nystroem method)."""

from typing import Self

import numpy as np
from scipy import linalg

from ndcmh.core import progress
from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.matrices import as_float32, row_blocks, squared_norms
from ndcmh.hashing.hash_function import KernelMachine, rbf_kernel

MAX_EXACT_ROWS = 6000  # beyond this, the whole kernel matrix and its solvers grow too fast
MAX_LANDMARKS = 3000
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
    """Return the weighted kernel ridge regression to (n, outputs) `targets`, with a ridge of 1 / c.

    This is what `LandmarkSpace.fit_ridge` gives if every row is a landmark, and is faster.
    """
    upper = cholesky(rbf_kernel(mapped, mapped, gamma), 1 / (c * weights) + JITTER)
    with_ones = as_float32(np.column_stack([targets, np.ones(len(targets))]))
    solved = linalg.cho_solve((upper, False), with_ones, check_finite=False)
    fitted, constant = solved[:, :-1], solved[:, -1:]
    intercepts = fitted.sum(axis=0) / constant.sum()
    return KernelMachine(mapped, gamma, as_float32(fitted - constant * intercepts), intercepts)


class LandmarkSpace:
    """Rows in the Nystroem features of a few landmarks, where a kernel machine is a linear one.

    Time and memory are linear in the rows, and the result has the format of an exact SVM.

    Args:
        mapped: The (n, d) training rows, after their feature map.
        landmarks: (m, d) rows, which become the machine's vectors.
        gamma: The RBF kernel's parameter.
        weights: The weight of each training row; by default 1.
    """

    def __init__(
        self, mapped: Matrix, landmarks: Matrix, gamma: float, weights: Floats | None = None
    ) -> None:
        n, m = mapped.shape[0], landmarks.shape[0]
        self.landmarks, self.gamma = landmarks, gamma
        self.weights = as_float32(np.ones(n) if weights is None else weights)
        landmark_kernel = rbf_kernel(
            landmarks.astype(np.float64), landmarks.astype(np.float64), gamma
        )
        upper = cholesky(landmark_kernel, 1e-4).astype(np.float32)
        self.whitener = linalg.lapack.strtri(upper, overwrite_c=True)[0]
        self.features, gram = np.empty((n, m), np.float32), np.zeros((m, m))
        advance = progress.stage("Training SVMs on landmarks", n)
        for part in row_blocks(n, m // 4):
            kernel = rbf_kernel(mapped[part], landmarks, gamma)
            self.features[part] = linalg.blas.strmm(1, self.whitener, kernel.T, trans_a=1).T
            weighted = self.features[part] * np.sqrt(self.weights[part, None])
            gram += weighted.T @ weighted
            advance(len(kernel))
        self.total = self.weights.sum(dtype=np.float64)
        self.mean = np.einsum("i,ij->j", self.weights, self.features, dtype=np.float64) / self.total
        self.gram = gram - self.total * np.outer(self.mean, self.mean)

    @classmethod
    def sampled(cls, mapped: Matrix, gamma: float, rng: np.random.Generator) -> Self:
        """Return the space of up to MAX_LANDMARKS random rows."""
        n_rows = mapped.shape[0]
        rows = rng.choice(n_rows, min(n_rows, MAX_LANDMARKS), replace=False)
        return cls(mapped, mapped[np.sort(rows)], gamma)

    def fit_ridge(self, targets: Floats, c: float) -> KernelMachine:
        """Return the least-squares fit to real-valued `targets`, with a ridge of 1 / c."""
        return self._machine(*self._solve(self._factor(c), targets))

    def fit_with_held_out(self, targets: Floats, c: float) -> tuple[KernelMachine, Floats]:
        """Return what `fit_ridge` does, and the outputs that each row would get if left out."""
        factor = self._factor(c)
        linear, intercepts = self._solve(factor, targets)
        inverse = linalg.lapack.strtri(factor)[0]
        held_out = self.features @ as_float32(linear) + as_float32(intercepts)
        for part in row_blocks(*self.features.shape):
            centred = self.features[part] - as_float32(self.mean)
            whitened = linalg.blas.strmm(1, inverse, centred.T, trans_a=1).T
            leverage = self.weights[part] * (squared_norms(whitened) + 1 / self.total)
            errors = (targets[part] - held_out[part]) / (1 - leverage[:, None]).clip(JITTER)
            held_out[part] = targets[part] - errors
        return self._machine(linear, intercepts), held_out

    def fit_hinge(self, codes: Floats, c: float) -> KernelMachine:
        """Return SVMs with the squared hinge loss for the -1/+1 `codes`.

        Each step is a least-squares fit in which a row beyond its margin has its own output as
        target, and so no error. One factorisation therefore serves every step and bit. Nesterov's
        extrapolation speeds the steps up.
        """
        factor = self._factor(c)
        previous = codes
        linear, intercepts = self._solve(factor, codes)
        for step in range(HINGE_STEPS):
            outputs = self.features @ as_float32(linear) + intercepts
            extrapolated = outputs + step / (step + 3) * (outputs - previous)
            targets = np.where(extrapolated * codes > 1, extrapolated, codes)
            linear, intercepts = self._solve(factor, targets)
            previous = outputs
        return self._machine(linear, intercepts)

    def _factor(self, c: float) -> Floats:
        return cholesky(self.gram.copy(), 1 / c + 1e-7 * self.total).astype(np.float32)

    def _solve(self, factor: Floats, targets: Floats) -> tuple[Floats, Floats]:
        centre = self.weights @ targets / self.total
        moment = (as_float32((targets - centre) * self.weights[:, None]).T @ self.features).T
        linear = linalg.cho_solve((factor, False), moment, check_finite=False)
        return linear, centre - self.mean @ linear

    def _machine(self, linear: Floats, intercepts: Floats) -> KernelMachine:
        coefficients = as_float32(self.whitener @ linear)
        return KernelMachine(self.landmarks, self.gamma, coefficients, as_float32(intercepts))
