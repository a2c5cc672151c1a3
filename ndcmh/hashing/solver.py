"""Algorithm 1 of the paper: alternating minimisation of Eq. 17.

Rows are items here, so each matrix is the transpose of the paper's: features X (n, d), latent V
and codes B (n, k), bases U (k, d), labels C (n, c), classifier Q (k, c). The objective is

    sum_t alpha |X_t - V U_t|^2 + lambda tr(V'LV) + xi |B - V|^2 + mu |C - BQ|^2
        + gamma (sum_t |U_t|^2 + |Q|^2 + |V|^2)

with alpha = 1 / (number of views). The term in C covers the labelled rows only.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.matrices import Centred, squared_norms
from ndcmh.hashing.graph import Laplacian

CONVERGED = 1e-3  # iteration stops once the objective falls by less than this share
MOST_SWEEPS = 10


class TradeOffs(NamedTuple):
    """The weights of Eq. 17. The paper calls the last four lambda, xi, mu and gamma."""

    factorisation: float = 1.0
    graph: float = 1.0
    quantisation: float = 1.0
    classification: float = 1.0
    ridge: float = 0.01


@dataclass(frozen=True)
class Problem:
    """What Eq. 17 holds fixed."""

    views: Sequence[Centred]
    labels: Matrix  # (labelled rows, c)
    labelled: Flags  # (n,)
    laplacian: Laplacian
    weights: TradeOffs

    @property
    def alpha(self) -> float:
        return self.weights.factorisation / len(self.views)


class Solution(NamedTuple):
    """The variables of Eq. 17."""

    codes: Floats
    latent: Floats
    bases: Sequence[Floats]
    classifier: Floats


def solve_ridge(inputs: Floats, moment: Floats, weight: float, ridge: float) -> Floats:
    """Return the W that minimises weight |Y - inputs W|^2 + ridge |W|^2, given inputs' Y.

    This is Eq. 19 for the classifier, and Eq. 20 and 21 for the bases.
    """
    gram = weight * (inputs.T @ inputs) + ridge * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, weight * moment)


def solve_latent(problem: Problem, bases: Sequence[Floats], codes: Floats, start: Floats) -> Floats:
    """Return the V that solves the Sylvester equation, Eq. 22.

    Its k x k matrix is symmetric. In that matrix's eigenvectors, the columns of V are k
    independent shifted Laplacian systems.
    """
    alpha, weights = problem.alpha, problem.weights
    shifts, rotation = np.linalg.eigh(alpha * np.sum([basis @ basis.T for basis in bases], axis=0))
    targets = weights.quantisation * codes
    for view, basis in zip(problem.views, bases, strict=True):
        targets += alpha * view.times(basis.T)
    shifts = shifts.clip(0) + weights.quantisation + weights.ridge
    rotated = problem.laplacian.solve(weights.graph, shifts, targets @ rotation, start @ rotation)
    return np.asarray(rotated @ rotation.T)


def solve_codes(problem: Problem, latent: Floats, classifier: Floats, start: Floats) -> Floats:
    """Return codes that no single bit can improve in Eq. 26: discrete cyclic coordinate descent."""
    weights, labelled = problem.weights, problem.labelled
    codes = np.where(weights.quantisation * latent == 0, start, np.sign(latent))
    coupling = weights.classification * classifier @ classifier.T
    np.fill_diagonal(coupling, 0)
    pull = weights.classification * classifier @ problem.labels.T
    pull += weights.quantisation * latent[labelled].T
    bits = np.ascontiguousarray(start[labelled].T)  # a row per bit, as in the paper
    codes[labelled], items = bits.T, np.flatnonzero(labelled)
    for _ in range(MOST_SWEEPS):
        # Items are independent, so one that no bit improves is done.
        unsettled = ((pull - coupling @ bits) * bits < 0).any(axis=0)
        if not unsettled.any():
            break
        items, pull, bits = (part.compress(unsettled, axis=-1) for part in (items, pull, bits))
        for bit in range(len(bits)):
            bits[bit, (pull[bit] - coupling[bit] @ bits) * bits[bit] < 0] *= -1
        codes[items] = bits.T
    return codes


def _squared_error(squared_norm: float, gram: Floats, moment: Floats, fit: Floats) -> float:
    """Return |Y - X fit|^2 from |Y|^2, X'X and X'Y, without forming anything of Y's size."""
    return squared_norm + float(np.vdot(gram @ fit - 2 * moment, fit))


def objective(problem: Problem, solution: Solution, moments: Sequence[Floats]) -> float:
    """Return Eq. 17. `moments` holds V'X for each view."""
    codes, latent, bases, classifier = solution
    weights, gram = problem.weights, latent.T @ latent
    factorisation = sum(
        _squared_error(view.squared_norm, gram, moment, basis)
        for view, basis, moment in zip(problem.views, bases, moments, strict=True)
    )
    known, labels = codes[problem.labelled], problem.labels
    size = squared_norms(labels).sum()
    mistakes = _squared_error(size, known.T @ known, known.T @ labels, classifier)
    return float(
        problem.alpha * factorisation
        + weights.graph * np.vdot(latent, problem.laplacian @ latent)
        + weights.quantisation * np.square(codes - latent).sum()
        + weights.classification * mistakes
        + weights.ridge * sum(np.square(part).sum() for part in (*bases, classifier, latent))
    )


def solve(problem: Problem, start: Floats, max_iter: int) -> tuple[Solution, list[float]]:
    """Run Algorithm 1 from the -1/+1 codes `start`. Also return each iteration's objective."""
    weights, codes, latent = problem.weights, start, start
    moments = [view.project(latent) for view in problem.views]
    history: list[float] = []
    while True:
        known = codes[problem.labelled]
        by_class = known.T @ problem.labels
        classifier = solve_ridge(known, by_class, weights.classification, weights.ridge)
        bases = [solve_ridge(latent, moment, problem.alpha, weights.ridge) for moment in moments]
        latent = solve_latent(problem, bases, codes, latent)
        codes = solve_codes(problem, latent, classifier, codes)
        moments = [view.project(latent) for view in problem.views]
        solution = Solution(codes, latent, bases, classifier)
        history.append(objective(problem, solution, moments))
        converged = len(history) > 1 and history[-2] - history[-1] <= CONVERGED * history[-1]
        if converged or len(history) == max_iter:
            return solution, history
