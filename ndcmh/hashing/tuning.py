"""Choosing a modality's kernel settings from its training rows."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ndcmh.arrays import Floats, Matrix
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.function import MAPS, FeatureMap
from ndcmh.matrices import squared_distances, values

TUNING_ROWS = 2400
GAMMAS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0)
CS = (0.5, 1.0, 2.0, 5.0, 15.0)


class KernelSettings(NamedTuple):
    """An SVM's settings; training chooses those left as None.

    `feature_map` is one of `function.MAPS`. The kernel is exp(-gamma d), with d the squared
    distance in units of its mean over the training rows. `c` is LIBSVM's C.
    """

    feature_map: str | None = None
    gamma: float | None = None
    c: float | None = None


class Tuned(NamedTuple):
    """Complete settings, and the correlation of held-out margins with bits, if it was measured."""

    feature_map: str
    gamma: float
    c: float
    agreement: float | None = None


def held_out_agreement(kernel: Floats, codes: Floats, c: float) -> float:
    """Return how well each row's code is predicted from the other rows, as a correlation.

    The least-squares SVM stands in for the SVM, because its leave-one-out outputs have a closed
    form: one factorisation takes the place of a fit per row and bit.
    """
    centred = (codes - codes.mean(axis=0)).astype(np.float32)
    kernel[np.diag_indices_from(kernel)] += 1 / c + 1e-3
    lower = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    root = linalg.lapack.strtri(lower, lower=True, overwrite_c=True)[0]
    held_out = centred - root.T @ (root @ centred) / np.einsum("ij,ij->j", root, root)[:, None]
    size = np.linalg.norm(held_out) * np.linalg.norm(centred)
    return float(np.vdot(held_out, centred) / size) if size else 0.0


def tune(features: Matrix, codes: Floats, given: KernelSettings, rng: np.random.Generator) -> Tuned:
    """Complete the `given` settings, improving one at a time."""
    for name, value in (("gamma", given.gamma), ("c", given.c)):
        if value is not None and not 0 < value < np.inf:
            raise InvalidInputError(f"the kernel's {name} must be a positive number, not {value}")
    best = plain = Tuned(given.feature_map or "plain", given.gamma or 2.0, given.c or 1.0)
    if None not in given:
        return best
    rows = np.sort(rng.permutation(len(codes))[:TUNING_ROWS])
    features, codes = features[rows], codes[rows]

    @lru_cache(2)
    def distances(feature_map: str) -> Floats:
        mapped = FeatureMap.fit(feature_map, features)(features)
        return squared_distances(mapped, mapped).clip(max=8)

    @cache
    def agreement(settings: Tuned) -> float:
        kernel = np.exp(distances(settings.feature_map) * -settings.gamma)
        return held_out_agreement(kernel, codes, settings.c)

    signed = values(features).min(initial=0) < 0
    maps = [name for name in MAPS if not (signed and "root" in name)]
    choices: dict[str, Any] = {"feature_map": maps, "gamma": GAMMAS, "c": CS}
    for name in ("feature_map", "gamma", "c", "gamma"):
        if getattr(given, name) is None:
            best = max((best._replace(**{name: value}) for value in choices[name]), key=agreement)
    # A best that is within the noise says nothing, and tends to be a machine that ignores its input.
    measured = agreement(best)
    return (best if is_signal(measured, len(codes)) else plain)._replace(agreement=measured)


def is_signal(agreement: float, n_rows: int) -> bool:
    """Return whether an agreement on `n_rows` is more than features of pure noise would reach."""
    return bool(agreement > 2 / min(n_rows, TUNING_ROWS) ** 0.5)
