"""Choosing a modality's kernel settings from its training rows."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ndcmh.core import progress
from ndcmh.core.arrays import Floats, Ints, Matrix
from ndcmh.core.matrices import as_float32, squared_distances, values
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.blas import one_blas_thread
from ndcmh.hashing.hash_function import FEATURE_MAPS, FeatureMap
from ndcmh.hashing.ridge import correlation, held_out_runs, solve_held_out

FEATURE_MAP_ROWS = 1200  # the sample on which the feature map is chosen
TUNING_ROWS = 2400  # the sample on which gamma and c are chosen
TUNING_COLUMNS = 64  # wider targets are judged by so many random mixtures of their columns
CALLER_OF_FIT = 5  # the stack level to which a step of either method attributes a warning
# Settings win only by more than MIN_GAIN + NOISE_FACTOR * (1 - correlation^2) / rows.
MIN_GAIN = 2e-4
NOISE_FACTOR = 4.0

SQUARED_HINGE = "squared-hinge"
HINGE = "hinge"
LOSSES = (SQUARED_HINGE, HINGE)
LEAST_SQUARES = "least-squares"  # the loss of the default method, which is not asked for by name
GRID = {"gamma": (0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0), "c": (0.25, 0.5, 1.0, 2.0, 5.0, 15.0)}
DEFAULT_GAMMA = 3.0
DEFAULT_C = 1.0


class KernelSettings(NamedTuple):
    """The settings of one modality's SVMs. Training chooses those left as None.

    Attributes:
        feature_map: "plain", "root", "unit", "root-unit" or "standard"; see `FeatureMap`.
        gamma: The kernel is exp(-gamma d), where d is the squared distance in units of its mean
            over the training rows.
        c: LIBSVM's C, the cost of a margin violation.
        loss: The paper's "hinge", or "squared-hinge". Either one asks for the paper's method, with
            an SVM for each bit.
    """

    feature_map: str | None = None
    gamma: float | None = None
    c: float | None = None
    loss: str | None = None


class TunedKernel(NamedTuple):
    """Complete `KernelSettings`.

    `agreement` is their `held_out_correlation`, or None if nothing was left to choose.
    """

    feature_map: str
    gamma: float
    c: float
    loss: str
    agreement: float | None = None


def held_out_correlation(kernel: Floats, targets: Floats, c: float) -> float:
    """Return how well each row is predicted from the rows outside its run, as a correlation.

    The least-squares SVM stands in for every loss. `kernel` is overwritten.
    """
    centred = as_float32(targets - targets.mean(axis=0))
    _, held_out = solve_held_out(kernel, centred, c, held_out_runs(targets))
    return correlation(held_out, centred)


def choose_kernel(
    name: str, features: Matrix, targets: Floats, given: KernelSettings, rng: np.random.Generator
) -> TunedKernel:
    """`tune` the kernel of the modality `name`, and warn if no setting predicts anything."""
    advance = progress.stage(f"Choosing the {name} kernel", 1)
    kernel = tune(features, targets, given, rng)
    if kernel.agreement is not None and not beats_chance(kernel.agreement, len(targets)):
        warnings.warn(
            f"the {name} features predict the codes of held-out items no better than chance; "
            "check that rows and labels line up, or give more items",
            stacklevel=CALLER_OF_FIT,
        )
    advance(1)
    return kernel


def tune(
    features: Matrix, targets: Floats, given: KernelSettings, rng: np.random.Generator
) -> TunedKernel:
    """Choose the settings that `given` leaves as None, by cross-validation on a sample of rows.

    Args:
        features: (n, d), before any feature map.
        targets: The (n, outputs) codes or label scores that the SVMs are to predict.
        given: The settings that are fixed.
        rng: Draws the sample.
    """
    has_negatives = values(features).min(initial=0) < 0
    default = TunedKernel(
        given.feature_map or ("plain" if has_negatives else "root"),
        float(given.gamma or DEFAULT_GAMMA),
        float(given.c or DEFAULT_C),
        given.loss or LEAST_SQUARES,
    )
    if None not in (given.feature_map, given.gamma, given.c):
        return default

    free = [name for name in GRID if getattr(given, name) is None]
    rows = rng.permutation(len(targets))
    if targets.shape[1] > TUNING_COLUMNS:
        targets = targets @ rng.standard_normal((targets.shape[1], TUNING_COLUMNS), np.float32)
    best = default
    with one_blas_thread():
        if given.feature_map is None:
            validation = _CrossValidation(features, targets, rows[:FEATURE_MAP_ROWS])
            best = validation.local_search(best, free)
            for name in _suitable_maps(has_negatives, sparse.issparse(features)):
                best = validation.better_of(best, best._replace(feature_map=name))
        validation = _CrossValidation(features, targets, rows[:TUNING_ROWS])
        best = validation.local_search(best, free)
        agreement = validation.score(best)
    # Settings chosen among noise tend to give a machine that ignores its input.
    chosen = best if beats_chance(agreement, len(targets)) else default
    return chosen._replace(agreement=agreement)


def _suitable_maps(has_negatives: bool, is_sparse: bool) -> list[str]:
    """Return the feature maps worth trying. Roots suit counts, and "standard" needs dense rows."""
    names = list(FEATURE_MAPS)
    if has_negatives:
        names = [name for name in names if "root" not in name]
    if is_sparse:
        names.remove("standard")
    return names


def check_kernel(given: KernelSettings) -> None:
    """Raise InvalidInputError if a setting is malformed."""
    if not isinstance(given, KernelSettings):
        raise InvalidInputError(f"kernel takes KernelSettings, or a dict of them, not {given!r}")
    for name, value in (("gamma", given.gamma), ("c", given.c)):
        if value is not None and not (isinstance(value, Real) and 0 < value < np.inf):
            raise InvalidInputError(f"the kernel's {name} must be a positive number, not {value!r}")
    if given.loss not in (None, *LOSSES):
        raise InvalidInputError(f"the kernel's loss must be one of {LOSSES}, not {given.loss!r}")


class _CrossValidation:
    """Scores and compares kernel settings on a sample of the training rows."""

    def __init__(self, features: Matrix, targets: Floats, rows: Ints) -> None:
        rows = np.sort(rows)  # `held_out_runs` needs the original order
        self._features = features[rows]
        self._targets = targets[rows]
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
            self._scores[settings] = held_out_correlation(kernel, self._targets, settings.c)
        return self._scores[settings]

    def better_of(self, current: TunedKernel, candidate: TunedKernel) -> TunedKernel:
        """Return `candidate` if it wins by more than sampling noise, and otherwise `current`."""
        score = self.score(current)
        margin = NOISE_FACTOR * (1 - score**2) / len(self._targets) + MIN_GAIN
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


def beats_chance(agreement: float, n_rows: int) -> bool:
    """Return whether a held-out correlation is more than pure noise would reach on `n_rows`."""
    return bool(agreement > 2 / min(n_rows, TUNING_ROWS) ** 0.5)
