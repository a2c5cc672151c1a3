"""Choosing a modality's kernel settings from its training rows."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ndcmh.arrays import Floats, Matrix
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.function import MAPS, FeatureMap
from ndcmh.matrices import squared_distances, values

MAP_ROWS, TUNING_ROWS = 1200, 2400
LEAST_GAIN, LUCK = 2e-4, 4.0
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
    # SciPy's BLAS throughout: NumPy has its own, and each one's idle threads slow the other's.
    solved = linalg.blas.strmm(
        1, root, linalg.blas.strmm(1, root, centred, lower=1), lower=1, trans_a=1
    )
    held_out = centred - solved / np.einsum("ij,ij->j", root, root)[:, None]
    size = np.sqrt(np.square(held_out).sum() * np.square(centred).sum())
    return float((held_out * centred).sum() / size) if size else 0.0


def tune(features: Matrix, codes: Floats, given: KernelSettings, rng: np.random.Generator) -> Tuned:
    """Complete the `given` settings: choose the map on a few rows, then gamma and c on more."""
    _check(given)
    signed = values(features).min(initial=0) < 0
    maps = [name for name in MAPS if not (signed and "root" in name)]
    maps = maps[:-1] if sparse.issparse(features) else maps  # "standard" needs dense rows
    usual = Tuned(
        given.feature_map or ("plain" if signed else "root"),
        float(given.gamma or 3),
        float(given.c or 1),
        given.loss,
    )
    if None not in given:
        return usual
    best, rows = usual, rng.permutation(len(codes))
    if given.feature_map is None:
        judge = _Judge(features[rows[:MAP_ROWS]], codes[rows[:MAP_ROWS]])
        best = judge.climb(best, given)
        for name in maps:
            best = judge.better(best, best._replace(feature_map=name))
    judge = _Judge(features[rows[:TUNING_ROWS]], codes[rows[:TUNING_ROWS]])
    best = judge.climb(best, given)
    # A best within the noise says nothing, and tends to be a machine that ignores its input.
    measured = judge.agreement(best)
    return (best if is_signal(measured, len(codes)) else usual)._replace(agreement=measured)


def _check(given: KernelSettings) -> None:
    if not isinstance(given, KernelSettings):
        raise InvalidInputError(f"kernel takes KernelSettings, or a dict of them, not {given!r}")
    for name, value in (("gamma", given.gamma), ("c", given.c)):
        if value is not None and not (isinstance(value, Real) and 0 < value < np.inf):
            raise InvalidInputError(f"the kernel's {name} must be a positive number, not {value!r}")
    if given.loss not in LOSSES:
        raise InvalidInputError(f"the kernel's loss must be one of {LOSSES}, not {given.loss!r}")


class _Judge:
    """Compares settings on some rows."""

    def __init__(self, features: Matrix, codes: Floats) -> None:
        self.features, self.codes = features, codes
        self.agreements: dict[Tuned, float] = {}
        self.mapped_by, self.distances = "", np.empty(0, np.float32)

    def agreement(self, settings: Tuned) -> float:
        if settings not in self.agreements:
            if self.mapped_by != settings.feature_map:
                mapped = FeatureMap.fit(settings.feature_map, self.features)(self.features)
                # The ceiling keeps subnormal numbers out of the kernel, at any gamma.
                self.distances = squared_distances(mapped, mapped).clip(max=5)
                self.mapped_by = settings.feature_map
            kernel = self.distances * -settings.gamma
            np.exp(kernel, out=kernel)
            self.agreements[settings] = held_out_agreement(kernel, self.codes, settings.c)
        return self.agreements[settings]

    def better(self, held: Tuned, tried: Tuned) -> Tuned:
        """Return `tried` if it wins by more than luck would give on so few rows."""
        now = self.agreement(held)
        luck = LUCK * (1 - now**2) / len(self.codes) + LEAST_GAIN
        return tried if self.agreement(tried) > now + luck else held

    def climb(self, best: Tuned, given: KernelSettings) -> Tuned:
        """Step to a neighbouring gamma or c for as long as that is better."""
        ladders: dict[str, Any] = {"gamma": GAMMAS, "c": CS}
        start = None
        while start != best:
            start = best
            for name, ladder in ladders.items():
                if getattr(given, name) is None:
                    place = ladder.index(getattr(best, name))
                    for rung in ladder[max(0, place - 1) : place + 2][::-1]:
                        best = self.better(best, best._replace(**{name: rung}))
        return best


def is_signal(agreement: float, n_rows: int) -> bool:
    """Return whether an agreement on `n_rows` is more than features of pure noise would reach."""
    return bool(agreement > 2 / min(n_rows, TUNING_ROWS) ** 0.5)
