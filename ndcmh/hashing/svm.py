"""Training an RBF support vector machine for each bit."""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn import config_context
from sklearn.svm import SVC

from ndcmh import progress
from ndcmh.arrays import Floats, Matrix
from ndcmh.hashing.function import KernelMachine, rbf_kernel
from ndcmh.labels import distinct_rows
from ndcmh.matrices import blocks
from ndcmh.threads import thread_count, thread_map

EXACT_ROWS = 6000  # beyond this, the kernel matrix and its solver grow too fast
LANDMARKS = 3000
HINGE_STEPS = 12


def fit_machine(
    mapped: Matrix, codes: Floats, gamma: float, c: float, rng: np.random.Generator
) -> KernelMachine:
    """Return the SVMs that predict each bit of the -1/+1 `codes` from mapped features."""
    if len(codes) <= EXACT_ROWS:
        return fit_exact(mapped, codes, gamma, c)
    landmarks = mapped[np.sort(rng.choice(len(codes), LANDMARKS, replace=False))]
    return LandmarkSpace(mapped, landmarks, gamma).fit_hinge(codes, c)


def fit_exact(mapped: Matrix, codes: Floats, gamma: float, c: float) -> KernelMachine:
    """Train LIBSVM on one shared kernel matrix. Equal or opposite bits need only one fit."""
    n, signs = len(codes), codes[0]
    kernel = np.empty((n, n))
    for part in blocks(n, n):
        kernel[part] = rbf_kernel(mapped[part], mapped, gamma)
    first, pattern = distinct_rows((codes * signs).T > 0)
    advance = progress.stage("Training an SVM per bit", len(first))

    def fit(bit: int) -> tuple[Floats, float]:
        coefficients, intercept, targets = np.zeros(n), 1.0, codes[:, bit] * signs[bit]
        if targets.min() < 0:
            with config_context(assume_finite=True):
                svm = SVC(C=c, kernel="precomputed").fit(kernel, targets)
            coefficients[svm.support_], intercept = svm.dual_coef_[0], svm.intercept_[0]
        advance(1)
        return coefficients, intercept

    fits = thread_map(fit, first.tolist(), thread_count())
    coefficients, intercepts = (
        np.array(column)[pattern].T * signs for column in zip(*fits, strict=True)
    )
    support = np.flatnonzero(coefficients.any(axis=1))
    return KernelMachine(mapped[support], gamma, *map(_single, (coefficients[support], intercepts)))


def _single(array: Any) -> Floats:
    return np.ascontiguousarray(array, np.float32)


class LandmarkSpace:
    """Rows in the Nystroem features of a few landmarks, where a kernel machine is a linear one.

    Time and memory are linear in the rows, and the result has the format of an exact SVM.
    """

    def __init__(
        self, mapped: Matrix, landmarks: Matrix, gamma: float, weights: Floats | None = None
    ) -> None:
        n, m = mapped.shape[0], landmarks.shape[0]
        self.landmarks, self.gamma = landmarks, gamma
        self.weights = _single(np.ones(n) if weights is None else weights)
        among = rbf_kernel(landmarks.astype(np.float64), landmarks.astype(np.float64), gamma)
        self.whitener = _single(linalg.lapack.dtrtri(linalg.cholesky(among + 1e-4 * np.eye(m)))[0])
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
            outputs = self.features @ _single(linear) + intercepts
            ahead, before = outputs + step / (step + 3) * (outputs - before), outputs
            linear, intercepts = self._solve(factor, np.where(ahead * codes > 1, ahead, codes))
        return self._machine(linear, intercepts)

    def _factor(self, c: float) -> Any:
        return linalg.cho_factor(self.gram + (1 / c + 1e-7 * self.total) * np.eye(len(self.gram)))

    def _solve(self, factor: Any, targets: Floats) -> tuple[Floats, Floats]:
        centre = self.weights @ targets / self.total
        moment = (_single((targets - centre) * self.weights[:, None]).T @ self.features).T
        linear = linalg.cho_solve(factor, moment, check_finite=False)
        return linear, centre - self.mean @ linear

    def _machine(self, linear: Floats, intercepts: Floats) -> KernelMachine:
        coefficients = _single(self.whitener @ linear)
        return KernelMachine(self.landmarks, self.gamma, coefficients, _single(intercepts))
