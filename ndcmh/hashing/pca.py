"""Principal components of dense or sparse features."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.utils.extmath import randomized_range_finder

from ndcmh.core.arrays import Floats, Matrix

OVERSAMPLING = 16
POWER_ITERATIONS = 3


def principal_axes(features: Matrix, rank: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return up to `rank` leading axes of (n, d) `features`, as (d, rank), and their variances.

    The features are first projected on a slightly larger randomised subspace. `PCA` alone would
    give sparse ones to ARPACK, which is slower, and ignores the seed if many rows are equal.
    """
    size = min(rank + OVERSAMPLING, *features.shape)
    seed = int(rng.integers(2**32))
    basis = randomized_range_finder(
        features.T,
        size=size,
        n_iter=POWER_ITERATIONS,
        power_iteration_normalizer="LU",
        random_state=seed,
    )
    pca = PCA(min(rank, size), svd_solver="covariance_eigh")
    with np.errstate(invalid="ignore"):  # constant features have no shares of variance
        pca.fit(np.asarray(features @ basis, np.float64))
    return basis @ pca.components_.T, pca.explained_variance_
