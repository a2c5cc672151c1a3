"""Choosing a modality's kernel settings from its training rows."""

from collections.abc import Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ndcmh.core.arrays import Floats, Ints, Matrix
from ndcmh.core.matrices import squared_distances, squared_norms, values
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.blas import one_blas_thread
from ndcmh.hashing.hash_function import FEATURE_MAPS, FeatureMap
from ndcmh.hashing.landmarks import JITTER, cholesky

FEATURE_MAP_ROWS = 1200  # the sample on which the feature map is chosen
TUNING_ROWS = 2400  # the sample on which gamma and c are chosen
MIN_RUNS = 64  # holding out more than one row in so many at a time would skew the classes
# Settings win only by more than MIN_GAIN + NOISE_FACTOR * (1 - correlation^2) / rows.
MIN_GAIN = 2e-4
NOISE_FACTOR = 4.0

SQUARED_HINGE = "squared-hinge"
LOSSES = (SQUARED_HINGE, "hinge")
GRID = {"gamma": (0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0), "c": (0.5, 1.0, 2.0, 5.0, 15.0)}
DEFAULT_GAMMA = 3.0
DEFAULT_C = 1.0


class KernelSettings(NamedTuple):
    """The settings of one modality's SVMs. Training chooses those left as None.

    Attributes:
        feature_map: "plain", "root", "unit", "root-unit" or "standard"; see `FeatureMap`.
        gamma: The kernel is exp(-gamma d), where d is the squared distance in units of its mean
            over the training rows.
        c: LIBSVM's C, the cost of a margin violation.
        loss: "squared-hinge", whose margins rank an item's classes better, or the paper's "hinge".
    """

    feature_map: str | None = None
    gamma: float | None = None
    c: float | None = None
    loss: str = SQUARED_HINGE


class TunedKernel(NamedTuple):
    """Complete `KernelSettings`.

    `agreement` is their `held_out_correlation`, or None if nothing was left to choose.
    """

    feature_map: str
    gamma: float
    c: float
    loss: str
    agreement: float | None = None


def held_out_runs(codes: Floats) -> list[slice]:
    """Return the runs of two or more rows that are held out together.

    Neighbouring rows of one class are often near-copies: a burst of photos, the tiles of a scene.
    Held out alone, each would be found through its twin, and settings that memorise would win.
    """
    code_changes = (codes[1:] != codes[:-1]).any(axis=1)
    edges = np.flatnonzero(np.r_[True, code_changes, True]).tolist()
    runs = []
    for start, stop in pairwise(edges):
        size = min((stop - start) // 4, len(codes) // MIN_RUNS)
        if size > 1:
            runs += [slice(first, first + size) for first in range(start, stop - size + 1, size)]
    return runs


def held_out_correlation(kernel: Floats, codes: Floats, c: float) -> float:
    """Return how well each row's code is predicted from the rows outside its run, as a correlation.

    The least-squares SVM stands in for the SVM, because its held-out outputs have a closed form:
    one factorisation takes the place of a fit per row and bit. `kernel` is overwritten.
    """
    centred = (codes - codes.mean(axis=0)).astype(np.float32)
    root = linalg.lapack.strtri(cholesky(kernel, 1 / c + JITTER), overwrite_c=True)[0]
    solved = root @ (root.T @ centred)
    held_out = centred - solved / squared_norms(root)[:, None]
    for run in held_out_runs(codes):
        held_out[run] = centred[run] - np.linalg.solve(root[run] @ root[run].T, solved[run])
    size = np.sqrt(np.square(held_out).sum() * np.square(centred).sum())
    return float((held_out * centred).sum() / size) if size else 0.0


def tune(
    features: Matrix, codes: Floats, given: KernelSettings, rng: np.random.Generator
) -> TunedKernel:
    """Choose the settings that `given` leaves as None, by cross-validation on a sample of rows.

    Args:
        features: (n, d), before any feature map.
        codes: The (n, n_bits) codes of -1/+1 that the SVMs are to predict.
        given: The settings that are fixed.
        rng: Draws the sample.

    Raises:
        InvalidInputError: A given setting is malformed.
    """
    _check(given)
    has_negatives = values(features).min(initial=0) < 0
    default = TunedKernel(
        given.feature_map or ("plain" if has_negatives else "root"),
        float(given.gamma or DEFAULT_GAMMA),
        float(given.c or DEFAULT_C),
        given.loss,
    )
    if None not in given:
        return default

    free = [name for name in GRID if getattr(given, name) is None]
    rows = rng.permutation(len(codes))
    best = default
    with one_blas_thread():
        if given.feature_map is None:
            validation = _CrossValidation(features, codes, rows[:FEATURE_MAP_ROWS])
            best = validation.local_search(best, free)
            for name in _suitable_maps(has_negatives, sparse.issparse(features)):
                best = validation.better_of(best, best._replace(feature_map=name))
        validation = _CrossValidation(features, codes, rows[:TUNING_ROWS])
        best = validation.local_search(best, free)
        correlation = validation.score(best)
    # Settings chosen among noise tend to give a machine that ignores its input.
    chosen = best if beats_chance(correlation, len(codes)) else default
    return chosen._replace(agreement=correlation)


def _suitable_maps(has_negatives: bool, is_sparse: bool) -> list[str]:
    """Return the feature maps worth trying. Roots suit counts, and "standard" needs dense rows."""
    names = list(FEATURE_MAPS)
    if has_negatives:
        names = [name for name in names if "root" not in name]
    if is_sparse:
        names.remove("standard")
    return names


def _check(given: KernelSettings) -> None:
    if not isinstance(given, KernelSettings):
        raise InvalidInputError(f"kernel takes KernelSettings, or a dict of them, not {given!r}")
    for name, value in (("gamma", given.gamma), ("c", given.c)):
        if value is not None and not (isinstance(value, Real) and 0 < value < np.inf):
            raise InvalidInputError(f"the kernel's {name} must be a positive number, not {value!r}")
    if given.loss not in LOSSES:
        raise InvalidInputError(f"the kernel's loss must be one of {LOSSES}, not {given.loss!r}")


class _CrossValidation:
    """Scores and compares kernel settings on a sample of the training rows."""

    def __init__(self, features: Matrix, codes: Floats, rows: Ints) -> None:
        rows = np.sort(rows)  # `held_out_runs` needs the original order
        self._features = features[rows]
        self._codes = codes[rows]
        self._scores: dict[TunedKernel, float] = {}
        # The squared distances between the rows, under the feature map that was last scored.
        self._feature_map: str | None = None
        self._distances = np.empty(0, np.float32)

    def score(self, settings: TunedKernel) -> float:
        """Return the `held_out_correlation` of `settings`."""
        if settings not in self._scores:
            if self._feature_map != settings.feature_map:
                mapped = FeatureMap.fit(settings.feature_map, self._features)(self._features)
                # The ceiling keeps subnormal numbers out of the kernel, at any gamma.
                self._distances = squared_distances(mapped, mapped).clip(max=5)
                self._feature_map = settings.feature_map
            kernel = self._distances * -settings.gamma
            np.exp(kernel, out=kernel)
            self._scores[settings] = held_out_correlation(kernel, self._codes, settings.c)
        return self._scores[settings]

    def better_of(self, current: TunedKernel, candidate: TunedKernel) -> TunedKernel:
        """Return `candidate` if it wins by more than sampling noise, and otherwise `current`."""
        score = self.score(current)
        margin = NOISE_FACTOR * (1 - score**2) / len(self._codes) + MIN_GAIN
        return candidate if self.score(candidate) > score + margin else current

    def local_search(self, best: TunedKernel, free: Sequence[str]) -> TunedKernel:
        """Move each setting named in `free` to a neighbour in GRID, until no move is better."""
        previous = None
        while best != previous:
            previous = best
            for name in free:
                position = GRID[name].index(getattr(best, name))
                neighbours = GRID[name][max(0, position - 1) : position + 2]
                for value in reversed(neighbours):
                    change: dict[str, Any] = {name: value}
                    best = self.better_of(best, best._replace(**change))
        return best


def beats_chance(correlation: float, n_rows: int) -> bool:
    """Return whether a held-out correlation is more than pure noise would reach on `n_rows`."""
    return bool(correlation > 2 / min(n_rows, TUNING_ROWS) ** 0.5)
