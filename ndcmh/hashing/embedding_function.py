"""One modality of an embedding model: its vectors, at unit length, go straight to the basis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.matrices import as_float32, dense, unit_rows
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.hashing.basis import Basis, BasisFunction

FEW_ITEMS = 30  # a new basis would do little for fewer
ENOUGH_FITTED = 2500  # or for more items like so many
MOST_EXCESS = 0.25  # of a collection's mean error over the usual one


@dataclass
class _Tally:
    """The items that this process has encoded, and the sum of their squared errors."""

    n_items: int = 0
    error: float = 0.0


@dataclass(frozen=True, eq=False)
class EmbeddingFunction(BasisFunction):
    """Codes whose scores are estimated cosines. See `BasisFunction`.

    Attributes:
        n_fitted: The number of this modality's vectors that the basis was fitted to.
        usual_error: The mean squared error of the codes of further vectors like those, or 0 if
            there were too few to tell.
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

    @cached_property
    def _encoded(self) -> _Tally:
        return _Tally()

    def codes(self, vectors: Floats) -> Floats:
        codes = super().codes(vectors)
        error = float(self.basis.errors(vectors, codes).sum())
        self._encoded.n_items += len(codes)
        self._encoded.error += error
        return codes

    def misfit(self, n_stored: int | None) -> str:
        """Say why a new basis would suit the stored items better, or return "".

        Without `n_stored`, they are taken to be those that this process has encoded.
        """
        n_seen, total_error = self._encoded.n_items, self._encoded.error
        n_stored = n_seen if n_stored is None else n_stored
        if n_stored < FEW_ITEMS:
            return ""
        if self.n_fitted < ENOUGH_FITTED and n_stored >= 2 * self.n_fitted:
            return f"was fitted to {self.n_fitted:,} of them, and there are now {n_stored:,}"
        excess = total_error - n_seen * self.usual_error
        if excess > MOST_EXCESS * max(n_stored, n_seen) * self.usual_error > 0:
            times = total_error / n_seen / self.usual_error
            return f"gives the new ones {times:.1f} times the error of those that it was fitted to"
        return ""


def unit_vectors(features: Matrix) -> Floats:
    """Return each row at length 1, as float64, or raise InvalidInputError."""
    with np.errstate(over="ignore"):
        rows = as_float32(dense(features))  # as they reach a fog node, so that their codes agree
    if not np.isfinite(rows).all():
        raise InvalidInputError("an embedding is too large for float32; scale it down")
    if not rows.any(axis=1).all():
        raise InvalidInputError(
            "an embedding is all zeros, so it has no direction; leave out such rows, "
            "as `vectors[vectors.any(axis=1)]` does"
        )
    return np.asarray(unit_rows(rows.astype(np.float64)))
