"""Choosing a modality's kernel settings from its training rows."""

from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ndcmh.core.arrays import Floats, Ints, Matrix
from ndcmh.core.matrices import squared_distances, squared_norms, values
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.blas import one_blas_thread
from ndcmh.hashing.function import MAPS, FeatureMap
from ndcmh.hashing.landmarks import JITTER, cholesky

MAP_ROWS, TUNING_ROWS = 1200, 2400
LEAST_RUNS = 64  # holding out more than this share of the rows would skew the classes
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


def runs_of(codes: Floats) -> list[slice]:
    """Return the runs of two or more rows that are held out together.

    Neighbouring rows of one class are often near-copies: a burst of photos, the tiles of a scene.
    Held out alone, each would be found through its twin, and settings that memorise would win.
    """
    edges = np.flatnonzero(np.r_[True, (codes[1:] != codes[:-1]).any(axis=1), True]).tolist()
    runs = []
    for start, stop in pairwise(edges):
        if (size := min((stop - start) // 4, len(codes) // LEAST_RUNS)) > 1:
            runs += [slice(first, first + size) for first in range(start, stop - size + 1, size)]
    return runs


def held_out_agreement(kernel: Floats, codes: Floats, c: float) -> float:
    """Return how well each row's code is predicted from the rows outside its run, as a correlation.

    The least-squares SVM stands in for the SVM, because its held-out outputs have a closed form:
    one factorisation takes the place of a fit per row and bit. `kernel` is overwritten.
    """
    centred = (codes - codes.mean(axis=0)).astype(np.float32)
    root = linalg.lapack.strtri(cholesky(kernel, 1 / c + JITTER), overwrite_c=True)[0]
    solved = root @ (root.T @ centred)
    held_out = centred - solved / squared_norms(root)[:, None]
    for run in runs_of(codes):
        held_out[run] = centred[run] - np.linalg.solve(root[run] @ root[run].T, solved[run])
    size = np.sqrt(np.square(held_out).sum() * np.square(centred).sum())
    return float((held_out * centred).sum() / size) if size else 0.0


@one_blas_thread()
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
        judge = _Judge(features, codes, rows[:MAP_ROWS])
        best = judge.climb(best, given)
        for name in maps:
            best = judge.better(best, best._replace(feature_map=name))
    judge = _Judge(features, codes, rows[:TUNING_ROWS])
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

    def __init__(self, features: Matrix, codes: Floats, rows: Ints) -> None:
        self.features, self.codes = features[np.sort(rows)], codes[np.sort(rows)]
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
