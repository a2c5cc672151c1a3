"""Training an RBF support vector machine for each bit."""

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from ndcmh.core import progress
from ndcmh.core.arrays import Floats, Ints, Matrix
from ndcmh.core.labels import distinct_rows
from ndcmh.core.matrices import blocks, single
from ndcmh.core.threads import thread_count, thread_map
from ndcmh.hashing.function import KernelMachine, rbf_kernel
from ndcmh.hashing.landmarks import LANDMARKS, LandmarkSpace
from ndcmh.hashing.tuning import SQUARED_HINGE

EXACT_ROWS = 6000  # beyond this, the kernel matrix and its solver grow too fast
EXACT_WORK = 32 * EXACT_ROWS**2  # LIBSVM's time goes as the distinct bits times the rows squared


def is_exact(codes: Floats, loss: str) -> bool:
    """Return whether LIBSVM trains these bits. If not, they are trained together, on landmarks."""
    if len(codes) > EXACT_ROWS:
        return False
    return loss != SQUARED_HINGE or len(_distinct_bits(codes)[0]) * len(codes) ** 2 <= EXACT_WORK


def _distinct_bits(codes: Floats) -> tuple[Ints, Ints]:
    """Return the first of each group of equal or opposite bits, and each bit's group."""
    return distinct_rows((codes * codes[0]).T > 0)


def fit_machine(
    mapped: Matrix,
    codes: Floats,
    gamma: float,
    c: float,
    rng: np.random.Generator,
    loss: str = SQUARED_HINGE,
) -> KernelMachine:
    """Return the SVMs that predict each bit of the -1/+1 `codes` from mapped features.

    Unless `is_exact`, they use a fixed number of landmarks, and always the squared hinge loss.
    """
    if is_exact(codes, loss):
        return fit_exact(mapped, codes, gamma, c, loss)
    landmarks = mapped[np.sort(rng.choice(len(codes), min(len(codes), LANDMARKS), replace=False))]
    return LandmarkSpace(mapped, landmarks, gamma).fit_hinge(codes, c)


def fit_exact(mapped: Matrix, codes: Floats, gamma: float, c: float, loss: str) -> KernelMachine:
    """Train LIBSVM on one shared kernel matrix. Equal or opposite bits need only one fit."""
    n, signs, bound = len(codes), codes[0], c
    kernel = np.empty((n, n))
    for part in blocks(n, n):
        kernel[part] = rbf_kernel(mapped[part], mapped, gamma)
    if loss == SQUARED_HINGE:  # the same as a hard margin on a kernel with a ridge
        kernel[np.diag_indices(n)] += 1 / c
        bound = 1e6 * c
    first, pattern = _distinct_bits(codes)
    advance = progress.stage("Training an SVM per bit", len(first))

    def fit(bit: int) -> tuple[Floats, float]:
        coefficients, intercept, targets = np.zeros(n), 1.0, codes[:, bit] * signs[bit]
        if targets.min() < 0:
            with config_context(assume_finite=True):
                svm = SVC(C=bound, kernel="precomputed", random_state=0).fit(kernel, targets)
            coefficients[svm.support_], intercept = svm.dual_coef_[0], svm.intercept_[0]
        advance(1)
        return coefficients, intercept

    fits = thread_map(fit, first.tolist(), thread_count())
    coefficients, intercepts = (
        single(np.array(column)[pattern].T * signs) for column in zip(*fits, strict=True)
    )
    support = np.flatnonzero(coefficients.any(axis=1))
    return KernelMachine(mapped[support], gamma, coefficients[support], intercepts)
