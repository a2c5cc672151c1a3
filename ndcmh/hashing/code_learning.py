"""The first step of the paper's method: setting up Eq. 17, solving it, and checking the codes."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.matrices import Centred, as_float32
from ndcmh.errors import TrainingError
from ndcmh.hashing.hash_function import FeatureMap
from ndcmh.hashing.laplacian import Laplacian
from ndcmh.hashing.neighbours import neighbour_graph
from ndcmh.hashing.solver import Problem, TradeOffs, solve

CHECKED_ROWS = 2000
MIN_LIFT = 0.05  # the share of the way from chance to perfect precision that codes must go


class CodeLearner:
    """Learns the codes of one training set.

    Args:
        features: An (n, d) matrix for each view, by name.
        labels: (n, n_classes). A row may have no label.
        n_bits: The length of the codes.
        n_neighbours: The k of each view's neighbour graph.
        rng: The source of approximate neighbours.

    Attributes:
        mapped: The views after the plain feature map.
    """

    def __init__(
        self,
        features: Mapping[str, Matrix],
        labels: Flags,
        n_bits: int,
        n_neighbours: int,
        rng: np.random.Generator,
    ) -> None:
        mapped = {name: FeatureMap.fit("plain", view)(view) for name, view in features.items()}
        graphs = [neighbour_graph(view, n_neighbours, rng) for view in mapped.values()]
        self.mapped = list(mapped.values())
        self._laplacian = Laplacian(graphs, labels)
        self._labelled = np.asarray(labels.any(axis=1))

        # Scale features and labels to the mean squared length of a code, which is n_bits. Every
        # term of Eq. 17 is then of one order, whatever n, the code length or the units.
        scale = np.sqrt(2 * n_bits)  # see FeatureMap
        self._views = {name: Centred(view, scale) for name, view in mapped.items()}
        labels_per_row = labels.sum() / self._labelled.sum() if labels.any() else 1
        self._labels = sparse.csr_array(labels[self._labelled]) * np.sqrt(n_bits / labels_per_row)

    def learn(
        self, start: Floats, trade_offs: TradeOffs, max_iter: int
    ) -> tuple[Floats, list[float]]:
        """Return (n, n_bits) codes of -1/+1 from `start`, and each iteration's objective."""
        problem = Problem(self._views, self._labels, self._labelled, self._laplacian, trade_offs)
        solution, objective = solve(problem, start, max_iter)
        return solution.codes, objective


def check_codes(codes: Floats, labels: Flags, rng: np.random.Generator) -> None:
    """Raise TrainingError if `codes` have collapsed, or say next to nothing about the labels."""
    remedy = "use the default trade-offs, or raise `classification` and `graph`"
    if (codes == codes[0]).all():
        raise TrainingError(f"training gave every item the same code; {remedy}")
    rows = rng.permutation(np.flatnonzero(labels.any(axis=1)))[:CHECKED_ROWS]
    if len(rows):
        flags = as_float32(labels[rows])
        related = flags @ flags.T > 0
        precision = _average_precision(codes[rows], related)
        chance = related.mean()
        if precision - chance < MIN_LIFT * (1 - chance) - 1e-9:
            raise TrainingError(
                f"the learned codes ignore the labels: their average precision on the training "
                f"items is {precision:.2f}, where chance is {chance:.2f}; {remedy}"
            )


def _average_precision(codes: Floats, related: Flags) -> float:
    """Return the average precision of all pairs of rows, ranked by Hamming distance.

    The evaluation's MAP is not used, because a fit would then have to wait for numba.
    """
    distances = (codes.shape[1] - codes @ codes.T).astype(np.intp).ravel()
    hits, pairs = np.bincount(distances, related.ravel()), np.bincount(distances)
    return float(hits @ (hits.cumsum() / pairs.cumsum()) / hits.sum())
