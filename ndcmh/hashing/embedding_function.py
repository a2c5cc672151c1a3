"""One modality of an embedding model: its vectors, at unit length, go straight to the basis."""

from dataclasses import dataclass

import numpy as np

from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.matrices import dense, unit_rows
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.hashing.basis import Basis, BasisFunction


@dataclass(frozen=True, eq=False)
class EmbeddingFunction(BasisFunction):
    """Codes whose scores are estimated cosines. See `BasisFunction`.

    Attributes:
        n_fitted: The number of vectors that the basis was fitted to.
        usual_error: The mean squared error of the codes of further vectors like those.
    """

    extractor: Extractor | None
    basis: Basis
    n_fitted: int
    usual_error: float

    @property
    def n_features(self) -> int:
        return len(self.basis.mean)

    def vectors(self, features: Matrix) -> Floats:
        return unit_vectors(features)


def unit_vectors(features: Matrix) -> Floats:
    """Return each row at length 1, as float64, or raise InvalidInputError if one is all zeros."""
    rows = dense(features).astype(np.float64)
    if not rows.any(axis=1).all():
        raise InvalidInputError("an embedding is all zeros, so it has no direction; leave it out")
    return np.asarray(unit_rows(rows))
