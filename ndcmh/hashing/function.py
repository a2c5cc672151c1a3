"""One modality's hash functions, ready to encode: a kernel machine per bit, and detail bits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ndcmh.arrays import Floats, Matrix
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.matrices import (
    Centred,
    blocks,
    dense,
    squared_distances,
    squared_norms,
    unit_rows,
    values,
)

# The feature maps that training chooses among.
MAPS = ("plain", "root", "unit", "root-unit", "standard")
SPARSE_SHARE = 0.1  # features with fewer nonzeros than this are kept sparse


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Prepares features, so that their units and origin cannot matter.

    "root" takes square roots, which suits histograms; "unit" scales each row to length 1;
    "standard" gives each column the same variance. Training rows then lie at a mean squared
    distance of 1 from each other. Sparse features have no `shift`.
    """

    name: str
    shift: Floats | None
    scale: Floats

    @classmethod
    def fit(cls, name: str, features: Matrix) -> Self:
        """Fit the map called `name` to training rows."""
        if name not in MAPS:
            raise InvalidInputError(f"feature_map must be one of {MAPS}, not {name!r}")
        n, width = features.shape
        sample = cls(name, None, np.ones(width))._shaped(features[:: max(1, n // 20_000)])
        sample, scale = sample.astype(np.float64), np.ones(width)
        if np.count_nonzero(values(sample)) < SPARSE_SHARE * sample.shape[0] * width:
            return cls(name, None, scale / (np.sqrt(2 * _variance(sample)) or 1))
        shift = dense(sample).mean(axis=0)
        centred = dense(sample) - shift
        if name == "standard":
            spread = centred.std(axis=0)
            scale = np.divide(1, spread, np.zeros(width), where=spread > 1e-9 * np.abs(shift))
        return cls(name, shift, scale / (np.sqrt(2 * _variance(centred * scale)) or 1))

    def _shaped(self, features: Matrix) -> Matrix:
        if "root" in self.name:
            features = features.copy()
            stored = values(features)
            np.copysign(np.sqrt(np.abs(stored)), stored, out=stored)
        return unit_rows(features) if "unit" in self.name else features

    def __call__(self, features: Matrix) -> Matrix:
        """Return the mapped rows as float32."""
        if self.shift is None:
            rows = self._shaped(sparse.csr_array(features))
            scaled = (rows.data * self.scale[rows.indices]).astype(np.float32)
            return sparse.csr_array((scaled, rows.indices, rows.indptr), rows.shape)
        mapped = np.empty(features.shape, np.float32)
        for part in blocks(*features.shape):
            mapped[part] = (self._shaped(dense(features[part])) - self.shift) * self.scale
        return mapped


def _variance(features: Matrix) -> float:
    return max(0.0, Centred(features).squared_norm / int(features.shape[0]))


def rbf_kernel(rows: Matrix, vectors: Matrix, gamma: float, norms: Floats | None = None) -> Floats:
    """Return exp(-gamma |row - vector|^2) for every pair. `norms` are the vectors' squared ones."""
    kernel = squared_distances(rows, vectors, norms)
    kernel *= -gamma
    # The floor keeps out subnormal numbers, which slow a matrix product many times over.
    return np.exp(np.maximum(kernel, -60, out=kernel), out=kernel)


@dataclass(frozen=True, eq=False)
class KernelMachine:
    """All bits' SVMs at once: the union of their support vectors, and a coefficient per bit.

    `vectors` are in units of `step`, which lets a small model keep them as bytes.
    """

    vectors: Matrix  # (m, d)
    gamma: float
    coefficients: Floats  # (m, n_bits)
    intercepts: Floats
    step: Floats | None = None

    @cached_property
    def points(self) -> Matrix:
        """The support vectors as float32."""
        points = self.vectors.astype(np.float32, copy=False)
        return points if self.step is None else points * self.step

    @cached_property
    def _norms(self) -> Floats:
        return squared_norms(self.points)

    def margins(self, mapped: Matrix) -> Floats:
        """Return each SVM's decision value, (n, n_bits)."""
        margins = np.empty((mapped.shape[0], len(self.intercepts)), np.float32)
        for part in blocks(len(margins), len(self.coefficients)):
            rows = mapped if part.stop >= len(margins) and not part.start else mapped[part]
            kernel = rbf_kernel(rows, self.points, self.gamma, self._norms)
            margins[part] = kernel @ self.coefficients + self.intercepts
        return margins


@dataclass(frozen=True, eq=False)
class Projection:
    """An affine map of the mapped features."""

    matrix: Floats  # (d, outputs)
    offsets: Floats

    def __call__(self, mapped: Matrix) -> Floats:
        return np.asarray(mapped @ self.matrix + self.offsets)


@dataclass(frozen=True, eq=False)
class HashFunction:
    """The path from one modality's raw item to a signed margin for each bit of its code."""

    extractor: Extractor | None
    feature_map: FeatureMap
    machine: KernelMachine
    detail: Projection | None = None

    @property
    def n_features(self) -> int:
        return len(self.feature_map.scale)

    def margins(self, features: Matrix) -> Floats:
        """Return (n, code_bits) margins of checked features; a bit is set where they are > 0."""
        if features.shape[1] != self.n_features:
            raise InvalidInputError(
                f"features have {features.shape[1]} columns, but the model was trained on "
                f"{self.n_features}; check the modality, and that rows are items"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            mapped = self.feature_map(features)
            margins = self.machine.margins(mapped)
            if self.detail is not None:
                known = len(self.detail.matrix)
                if known < self.n_features:  # words learned since must not move the detail bits
                    first = FeatureMap(self.feature_map.name, None, self.feature_map.scale[:known])
                    mapped = first(unit_rows(sparse.csr_array(features)[:, :known]))
                margins = np.hstack([margins, self.detail(mapped)])
        if not np.isfinite(margins).all():
            raise InvalidInputError("features are far too large for the scale of the training rows")
        return margins
