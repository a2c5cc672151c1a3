"""The first step of a fit: setting up Eq. 17, solving it, and checking the codes."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.matrices import Centred, as_float32
from ndcmh.errors import TrainingError
from ndcmh.hashing.cca import pair_codes
from ndcmh.hashing.codewords import label_codes
from ndcmh.hashing.hash_function import FeatureMap
from ndcmh.hashing.laplacian import Laplacian
from ndcmh.hashing.neighbours import neighbour_graph
from ndcmh.hashing.solver import Problem, TradeOffs, solve

CHECKED_ROWS = 2000
MIN_LIFT = 0.3  # the share of the starting codes' precision above chance that learning must keep
# In label propagation: how firmly a row is held to its code if it has labels, and to 0 if not.
LABELLED_WEIGHT = 100.0
UNLABELLED_WEIGHT = 0.01


class CodeLearner:
    """Learns the codes of one training set. All that no trade-off changes is computed once.

    Args:
        features: An (n, d) matrix for each view.
        labels: (n, n_classes). A row may have no label.
        n_bits: The length of the codes.
        n_neighbours: The k of each view's neighbour graph.
        rng: The source of the starting codes, and of approximate neighbours.

    Attributes:
        start: The (n, n_bits) codes of -1/+1 from which Algorithm 1 starts.
    """

    def __init__(
        self,
        features: Sequence[Matrix],
        labels: Flags,
        n_bits: int,
        n_neighbours: int,
        rng: np.random.Generator,
    ) -> None:
        mapped = [FeatureMap.fit("plain", matrix)(matrix) for matrix in features]
        graphs = [neighbour_graph(view, n_neighbours, rng) for view in mapped]
        self.start = starting_codes(mapped, labels, n_bits, graphs, rng)
        self._laplacian = Laplacian(graphs, labels)
        self._labelled = np.asarray(labels.any(axis=1))

        # Scale features and labels to the mean squared length of a code, which is n_bits. Every
        # term of Eq. 17 is then of one order, whatever n, the code length or the units.
        self._views = [Centred(view, np.sqrt(2 * n_bits)) for view in mapped]  # see FeatureMap
        labels_per_row = labels.sum() / self._labelled.sum() if labels.any() else 1
        self._labels = sparse.csr_array(labels[self._labelled]) * np.sqrt(n_bits / labels_per_row)

    def learn(self, trade_offs: TradeOffs, max_iter: int) -> tuple[Floats, list[float]]:
        """Return (n, n_bits) codes of -1/+1, and the objective after each iteration."""
        problem = Problem(self._views, self._labels, self._labelled, self._laplacian, trade_offs)
        solution, objective = solve(problem, self.start, max_iter)
        return solution.codes, objective


def starting_codes(
    mapped: Sequence[Matrix],
    labels: Flags,
    n_bits: int,
    graphs: Sequence[Matrix],
    rng: np.random.Generator,
) -> Floats:
    """Return codes from the labels, propagated along the graphs to unlabelled rows.

    With no labels at all, they come from the correlation between the views.
    """
    labelled = np.asarray(labels.any(axis=1))
    if not labelled.any():
        return pair_codes(mapped, n_bits, rng)
    codes = np.zeros((len(labels), n_bits))
    codes[labelled] = label_codes(labels[labelled], n_bits, rng)
    return codes if labelled.all() else propagate_codes(codes, labelled, graphs)


def propagate_codes(codes: Floats, known: Flags, graphs: Sequence[Matrix]) -> Floats:
    """Give each row that is not `known` the code that its neighbours vote for."""
    shifts = np.where(known, LABELLED_WEIGHT, UNLABELLED_WEIGHT)[:, None]
    neighbours = Laplacian(graphs, np.zeros((len(codes), 0), bool))
    votes = neighbours.solve(1.0, shifts, LABELLED_WEIGHT * codes * known[:, None], codes)
    # Far from any label the votes all lean the same way, so each bit keeps its share of ones.
    share = (codes[known] < 0).mean(axis=0)
    cuts = [np.quantile(column, part) for column, part in zip(votes[~known].T, share, strict=True)]
    return np.where(known[:, None], codes, np.where(votes > cuts, 1.0, -1.0))


def check_codes(codes: Floats, start: Floats, labels: Flags, rng: np.random.Generator) -> None:
    """Raise TrainingError if `codes` have collapsed, or lost what `start` knew of the labels."""
    remedy = "use the default trade-offs, or raise `classification` and `quantisation`"
    if (codes == codes[0]).all():
        raise TrainingError(f"training gave every item the same code; {remedy}")
    rows = rng.permutation(np.flatnonzero(labels.any(axis=1)))[:CHECKED_ROWS]
    if len(rows) and (codes != start).any():
        flags = as_float32(labels[rows])
        related = flags @ flags.T > 0
        before = _average_precision(start[rows], related)
        after = _average_precision(codes[rows], related)
        chance = related.mean()
        if after - chance < MIN_LIFT * (before - chance) - 1e-9:
            raise TrainingError(
                f"the learned codes ignore the labels: their average precision on the training "
                f"items is {after:.2f}, where chance is {chance:.2f}; {remedy}"
            )


def _average_precision(codes: Floats, related: Flags) -> float:
    """Return the average precision of all pairs of rows, ranked by Hamming distance.

    The evaluation's MAP is not used, because a fit would then have to wait for numba.
    """
    distances = (codes.shape[1] - codes @ codes.T).astype(np.intp).ravel()
    hits, pairs = np.bincount(distances, related.ravel()), np.bincount(distances)
    return float(hits @ (hits.cumsum() / pairs.cumsum()) / hits.sum())
