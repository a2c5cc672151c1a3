import numpy as np
import pytest
from scipy import sparse

from ndcmh.hashing.pca import principal_axes


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_axes_are_the_leading_eigenvectors_of_the_covariance(form):
    rng = np.random.default_rng(0)
    rows = 5 + rng.standard_normal((300, 80)) * 0.8 ** np.arange(80)
    expected_variances, expected_axes = np.linalg.eigh(np.cov(rows.T))

    axes, variances = principal_axes(form(rows), 6, rng)

    np.testing.assert_allclose(variances, expected_variances[::-1][:6], rtol=1e-6)
    np.testing.assert_allclose(abs(axes.T @ expected_axes[:, ::-1][:, :6]), np.eye(6), atol=1e-4)


def test_the_seed_decides_the_axes_of_sparse_rows_that_repeat():
    captions = np.random.default_rng(0).random((10, 500)) < 0.05
    rows = sparse.csr_array(np.tile(captions, (40, 1)), dtype=np.float32)
    first, second = (principal_axes(rows, 192, np.random.default_rng(1))[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
