"""Kernel ridge regression, the least-squares form of the SVM, with its held-out outputs.

What the fit would give a row that it had not seen has a closed form. One factorisation therefore
takes the place of a fit for each row.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import linalg

from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.matrices import as_float32, squared_norms
from ndcmh.hashing.hash_function import KernelMachine, rbf_kernel
from ndcmh.hashing.landmarks import JITTER, MAX_EXACT_ROWS, LandmarkSpace, cholesky

MIN_RUNS = 64  # holding out more than one row in so many at a time would skew the classes


def held_out_runs(targets: Floats) -> list[slice]:
    """Return the runs of two or more rows that are held out together.

    Neighbouring rows of one class are often near-copies: a burst of photos, the tiles of a scene.
    Held out alone, each would be found through its twin, and settings that memorise would win.
    """
    changes = (targets[1:] != targets[:-1]).any(axis=1)
    edges = np.flatnonzero(np.r_[True, changes, True]).tolist()
    runs = []
    for start, stop in pairwise(edges):
        size = min((stop - start) // 4, len(targets) // MIN_RUNS)
        if size > 1:
            runs += [slice(first, first + size) for first in range(start, stop - size + 1, size)]
    return runs


def solve_held_out(
    kernel: Floats, centred: Floats, c: float, runs: Sequence[slice]
) -> tuple[Floats, Floats]:
    """Return the coefficients for float32 `centred` targets, and each row's held-out outputs.

    The ridge is 1 / c. A row is held out alone, or with its run. `kernel` is overwritten.
    """
    root = linalg.lapack.strtri(cholesky(kernel, 1 / c + JITTER), overwrite_c=True)[0]
    coefficients = root @ (root.T @ centred)
    held_out = centred - coefficients / squared_norms(root)[:, None]
    for run in runs:
        held_out[run] = centred[run] - np.linalg.solve(root[run] @ root[run].T, coefficients[run])
    return coefficients, held_out


def correlation(outputs: Floats, centred: Floats) -> float:
    """Return the correlation of two arrays whose columns have a mean of about 0."""
    size = np.sqrt(np.square(outputs).sum() * np.square(centred).sum())
    return float((outputs * centred).sum() / size) if size else 0.0


def fit_with_held_out(
    mapped: Matrix,
    targets: Floats,
    gamma: float,
    c: float,
    runs: Sequence[slice],
    rng: np.random.Generator,
) -> tuple[KernelMachine, Floats]:
    """Return the regression from `mapped` rows to (n, outputs) `targets`, and held-out outputs.

    Past MAX_EXACT_ROWS it uses a fixed number of landmarks, and holds each row out alone.
    """
    if len(targets) > MAX_EXACT_ROWS:
        return LandmarkSpace.sampled(mapped, gamma, rng).fit_with_held_out(targets, c)
    mean = as_float32(targets.mean(axis=0, dtype=np.float64))
    kernel = rbf_kernel(mapped, mapped, gamma)
    coefficients, held_out = solve_held_out(kernel, as_float32(targets - mean), c, runs)
    return KernelMachine(mapped, gamma, coefficients, mean), held_out + mean
