"""One modality of a default model: its label scores go through a basis to a code or a query."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.matrices import unit_rows
from ndcmh.hashing.basis import Basis, BasisFunction
from ndcmh.hashing.calibration import Calibration
from ndcmh.hashing.hash_function import KernelFunction


@dataclass(frozen=True, eq=False)
class ScoreFunction(KernelFunction, BasisFunction):
    """Codes that stand for label scores. A hit's score is about the cosine of those.

    Attributes:
        calibration: Turns the outputs into scores.
        score_basis: What the bits before the detail bits stand for.
        detail_weight: The length of a query's weights for the detail bits, in units of the score.
    """

    calibration: Calibration
    score_basis: Basis
    detail_weight: float

    @property
    def working_columns(self) -> int:
        return 2 * super().working_columns + sum(self.basis.rows.shape)  # in double precision

    @cached_property
    def _detail_step(self) -> float:
        """What a detail bit adds to its own coordinate. The descent needs rows of like lengths."""
        lengths = np.linalg.norm(self.score_basis.rows.astype(np.float64), axis=1)
        return float(lengths.mean()) or 1.0

    @cached_property
    def basis(self) -> Basis:  # type: ignore[override]
        """The basis of the whole code. Each detail bit is the sign of a coordinate of its own."""
        detail_bits = 0 if self.detail is None else len(self.detail.offsets)
        detail_rows = self._detail_step * np.eye(detail_bits)
        rows = scipy.linalg.block_diag(self.score_basis.rows, detail_rows)
        return Basis(np.pad(self.score_basis.mean, (0, detail_bits)), rows)

    def margins(self, features: Matrix) -> Floats:
        return BasisFunction.margins(self, features)

    def vectors(self, features: Matrix) -> Floats:
        # The descent magnifies rounding errors, and those of float32 depend on an item's batch.
        outputs, details = self.outputs(features, double_precision=True)
        scores = self.calibration.item_vectors(outputs)
        return np.concatenate([scores, self._detail_step * details], axis=1)

    def query_vectors(self, features: Matrix) -> Floats:
        outputs, details = self.outputs(features)
        scores = self.calibration.query_vectors(outputs)
        if self.detail is None:
            return scores
        details = self.detail_weight / self._detail_step * unit_rows(details.astype(np.float64))
        return np.concatenate([scores, details], axis=1)
