"""Algorithm 1 of the paper: alternating minimisation of Eq. 17.

Rows are items here, so each matrix is the transpose of the paper's: features X (n, d), latent V
and codes B (n, k), bases U (k, d), labels C (n, c), classifier Q (k, c). The objective is

    sum_t alpha_t |X_t - V U_t|^2 + lambda tr(V'LV) + xi |B - V|^2 + mu |C - BQ|^2
        + gamma (sum_t |U_t|^2 + |Q|^2 + |V|^2)

where each view t has a weight alpha_t of its own. The term in C covers the labelled rows only.

`solve` repeats these steps, each of which minimises the objective over one variable:

    Eq. 19          the classifier Q    solve_ridge
    Eq. 20 and 21   the bases U         solve_ridge
    Eq. 22          the latent V        solve_latent
    Eq. 26          the codes B         solve_codes
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.matrices import Centred, squared_norms
from ndcmh.hashing.laplacian import Laplacian

TOLERANCE = 1e-3  # iteration stops once the objective falls by less than this share
MAX_SWEEPS = 10  # over all bits, in one call of `solve_codes`


class TradeOffs(NamedTuple):
    """The weights of the terms of Eq. 17. Each is 0 or more, and `ridge` is above 0.

    Attributes:
        factorisation: How closely the latent matrix must reproduce the views (alpha). It is a
            weight for each view by name, or a total that the views share equally.
        graph: How close neighbours and items that share a label must stay (lambda).
        quantisation: How close the latent matrix and the codes must be (xi).
        classification: How well the codes must predict the labels (mu).
        ridge: The penalty on the size of every real-valued variable (gamma).
    """

    factorisation: float | Mapping[str, float] = 1.0
    graph: float = 10.0
    quantisation: float = 0.1
    classification: float = 10.0
    ridge: float = 10.0


@dataclass(frozen=True)
class Problem:
    """What Eq. 17 holds fixed."""

    views: Mapping[str, Centred]
    labels: Matrix  # (labelled rows, c)
    labelled: Flags  # (n,)
    laplacian: Laplacian
    weights: TradeOffs

    @property
    def alphas(self) -> list[float]:
        """The weight of each view, in their order."""
        given = self.weights.factorisation
        if isinstance(given, Mapping):
            return [given[name] for name in self.views]
        return [given / len(self.views)] * len(self.views)


class Solution(NamedTuple):
    """The variables of Eq. 17."""

    codes: Floats
    latent: Floats
    bases: Sequence[Floats]
    classifier: Floats


def solve_ridge(inputs: Floats, moment: Floats, weight: float, ridge: float) -> Floats:
    """Return the W that minimises weight |Y - inputs W|^2 + ridge |W|^2.

    `moment` is inputs.T @ Y. This is Eq. 19 for the classifier, and Eq. 20 and 21 for the bases.
    """
    gram = weight * (inputs.T @ inputs) + ridge * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, weight * moment)


def solve_latent(problem: Problem, bases: Sequence[Floats], codes: Floats, start: Floats) -> Floats:
    """Return the (n, k) latent V that solves Eq. 22, the Sylvester equation

        lambda L V + V (sum_t alpha_t U_t U_t' + (xi + gamma) I) = sum_t alpha_t X_t U_t' + xi B

    The k x k matrix is symmetric. In the basis of its eigenvectors, each column of V is a linear
    system of its own, which `Laplacian.solve` solves by conjugate gradients from `start`.
    """
    weights = problem.weights
    coupling = np.zeros((codes.shape[1], codes.shape[1]))
    targets = weights.quantisation * codes
    for alpha, view, basis in zip(problem.alphas, problem.views.values(), bases, strict=True):
        coupling += alpha * basis @ basis.T
        targets += alpha * view.times(basis.T)
    shifts, rotation = np.linalg.eigh(coupling)
    shifts = shifts.clip(0) + weights.quantisation + weights.ridge
    rotated = problem.laplacian.solve(weights.graph, shifts, targets @ rotation, start @ rotation)
    return np.asarray(rotated @ rotation.T)


def solve_codes(problem: Problem, latent: Floats, classifier: Floats, start: Floats) -> Floats:
    """Return (n, k) codes of -1/+1 that no single flip can improve in Eq. 26.

    This is discrete cyclic coordinate descent from `start`. An unlabelled row takes the signs of V.
    """
    weights, labelled = problem.weights, problem.labelled
    codes = np.where(weights.quantisation * latent == 0, start, np.sign(latent))
    coupling = weights.classification * classifier @ classifier.T
    np.fill_diagonal(coupling, 0)
    pull = weights.classification * classifier @ problem.labels.T
    pull += weights.quantisation * latent[labelled].T
    bits = np.ascontiguousarray(start[labelled].T)  # a row per bit, as in the paper
    codes[labelled] = bits.T
    items = np.flatnonzero(labelled)
    for _ in range(MAX_SWEEPS):
        # Items are independent, so one that no bit improves is done.
        unsettled = ((pull - coupling @ bits) * bits < 0).any(axis=0)
        if not unsettled.any():
            break
        items = items[unsettled]
        pull = pull.compress(unsettled, axis=1)
        bits = bits.compress(unsettled, axis=1)
        for bit in range(len(bits)):
            preferred = pull[bit] - coupling[bit] @ bits
            bits[bit, preferred * bits[bit] < 0] *= -1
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
        alpha * _squared_error(view.squared_norm, gram, moment, basis)
        for alpha, view, basis, moment in zip(
            problem.alphas, problem.views.values(), bases, moments, strict=True
        )
    )
    known, labels = codes[problem.labelled], problem.labels
    labels_norm = squared_norms(labels).sum()
    classification = _squared_error(labels_norm, known.T @ known, known.T @ labels, classifier)
    return float(
        factorisation
        + weights.graph * np.vdot(latent, problem.laplacian @ latent)
        + weights.quantisation * np.square(codes - latent).sum()
        + weights.classification * classification
        + weights.ridge * sum(np.square(part).sum() for part in (*bases, classifier, latent))
    )


def solve(problem: Problem, start: Floats, max_iter: int) -> tuple[Solution, list[float]]:
    """Run Algorithm 1 from `start`, (n, k) codes of -1/+1, for at most `max_iter` iterations.

    Returns:
        The last solution, and the objective after each iteration.
    """
    weights = problem.weights
    codes = latent = start
    moments = [view.moment(latent) for view in problem.views.values()]
    history: list[float] = []
    while True:
        known = codes[problem.labelled]
        by_class = known.T @ problem.labels
        classifier = solve_ridge(known, by_class, weights.classification, weights.ridge)
        bases = [
            solve_ridge(latent, moment, alpha, weights.ridge)
            for alpha, moment in zip(problem.alphas, moments, strict=True)
        ]
        latent = solve_latent(problem, bases, codes, latent)
        codes = solve_codes(problem, latent, classifier, codes)
        moments = [view.moment(latent) for view in problem.views.values()]
        solution = Solution(codes, latent, bases, classifier)
        history.append(objective(problem, solution, moments))
        converged = len(history) > 1 and history[-2] - history[-1] <= TOLERANCE * history[-1]
        if converged or len(history) == max_iter:
            return solution, history
