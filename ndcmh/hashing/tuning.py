"""Choosing a modality's kernel settings from its training rows."""

from collections.abc import Callable
from functools import cache, lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ndcmh.arrays import Floats, Matrix
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.function import MAPS, FeatureMap
from ndcmh.matrices import squared_distances, values

MAP_ROWS, TUNING_ROWS = 1200, 2400
LEAST_GAIN = 2e-4
SQUARED_HINGE = "squared-hinge"
LOSSES = (SQUARED_HINGE, "hinge")
GAMMAS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0)
CS = (0.5, 1.0, 2.0, 5.0, 15.0)


class KernelSettings(NamedTuple):
    """An SVM's settings; training chooses those left as None.

    `feature_map` is one of `function.MAPS`. The kernel is exp(-gamma d), with d the squared
    distance in units of its mean over the training rows. `c` is LIBSVM's C. The "hinge"
    `loss` is the paper's; the margins of the squared one rank an item's classes better.
    """

    feature_map: str | None = None
    gamma: float | None = None
    c: float | None = None
    loss: str = SQUARED_HINGE


class Tuned(NamedTuple):
    """Complete settings, and the correlation of held-out margins with bits, if it was measured."""

    feature_map: str
    gamma: float
    c: float
    loss: str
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
    """Complete the `given` settings: choose the map on a few rows, then gamma and c on more."""
    _check(given)
    signed = values(features).min(initial=0) < 0
    maps = [name for name in MAPS if not (signed and "root" in name)]
    usual = Tuned(
        given.feature_map or ("plain" if signed else "root"),
        float(given.gamma or 2),
        float(given.c or 1),
        given.loss,
    )
    if None not in given:
        return usual
    best, rows = usual, rng.permutation(len(codes))
    if given.feature_map is None:
        agreement = _judge(features[rows[:MAP_ROWS]], codes[rows[:MAP_ROWS]])
        best = _climb(best, given, agreement)
        best = max((best._replace(feature_map=name) for name in maps), key=agreement)
    agreement = _judge(features[rows[:TUNING_ROWS]], codes[rows[:TUNING_ROWS]])
    best = _climb(best, given, agreement)
    # A best that is within the noise says nothing, and tends to be a machine that ignores its input.
    measured = agreement(best)
    return (best if is_signal(measured, len(codes)) else usual)._replace(agreement=measured)


def _check(given: KernelSettings) -> None:
    if not isinstance(given, KernelSettings):
        raise InvalidInputError(f"kernel takes KernelSettings, or a dict of them, not {given!r}")
    for name, value in (("gamma", given.gamma), ("c", given.c)):
        if value is not None and not (isinstance(value, Real) and 0 < value < np.inf):
            raise InvalidInputError(f"the kernel's {name} must be a positive number, not {value!r}")
    if given.loss not in LOSSES:
        raise InvalidInputError(f"the kernel's loss must be one of {LOSSES}, not {given.loss!r}")


def _judge(features: Matrix, codes: Floats) -> Callable[[Tuned], float]:
    @lru_cache(1)
    def distances(feature_map: str) -> Floats:
        mapped = FeatureMap.fit(feature_map, features)(features)
        return squared_distances(mapped, mapped).clip(max=5)  # no subnormal numbers at any gamma

    @cache
    def agreement(settings: Tuned) -> float:
        kernel = distances(settings.feature_map) * -settings.gamma
        return held_out_agreement(np.exp(kernel, out=kernel), codes, settings.c)

    return agreement


def _climb(best: Tuned, given: KernelSettings, agreement: Callable[[Tuned], float]) -> Tuned:
    """Step to a neighbouring gamma or c for as long as that gains more than LEAST_GAIN."""
    start = None
    while start != best:
        start = best
        for name, ladder in (("gamma", GAMMAS), ("c", CS)):
            if getattr(given, name) is None:
                place = ladder.index(getattr(best, name))
                for rungs in (ladder[place + 1 :], ladder[:place][::-1]):
                    best = _walk(best, name, rungs, agreement)
                    if getattr(best, name) != ladder[place]:
                        break
    return best


def _walk(best: Tuned, name: str, rungs: Any, agreement: Callable[[Tuned], float]) -> Tuned:
    for rung in rungs:
        tried = best._replace(**{name: rung})
        if agreement(tried) <= agreement(best) + LEAST_GAIN:
            break
        best = tried
    return best


def is_signal(agreement: float, n_rows: int) -> bool:
    """Return whether an agreement on `n_rows` is more than features of pure noise would reach."""
    return bool(agreement > 2 / min(n_rows, TUNING_ROWS) ** 0.5)
