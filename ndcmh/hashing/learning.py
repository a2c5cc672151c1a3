"""Setting up Eq. 17 so that its defaults suit any data, and checking what comes out."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.matrices import Centred, single
from ndcmh.errors import TrainingError
from ndcmh.hashing.codewords import label_codes
from ndcmh.hashing.correlation import pair_codes
from ndcmh.hashing.graph import Laplacian
from ndcmh.hashing.solver import Problem, TradeOffs

CHECKED_ROWS = 2000
LEAST_LIFT = 0.3  # the share of the starting codes' precision above chance that learning must keep
ANCHOR, SPREAD = 100.0, 0.01


def build_problem(
    mapped: Sequence[Matrix],
    labels: Flags,
    n_bits: int,
    weights: TradeOffs,
    graphs: Sequence[Matrix],
) -> Problem:
    """Scale features and labels to a mean squared length of `n_bits`, which codes have too.

    Every term of Eq. 17 is then of one order, whatever n, the code length or the units.
    """
    labelled = np.asarray(labels.any(axis=1))
    per_row = labels.sum() / labelled.sum() if labelled.any() else 1
    return Problem(
        views=[Centred(view, np.sqrt(2 * n_bits)) for view in mapped],  # see FeatureMap
        labels=sparse.csr_array(labels[labelled]) * np.sqrt(n_bits / per_row),
        labelled=labelled,
        laplacian=Laplacian(graphs, labels),
        weights=weights,
    )


def starting_codes(
    mapped: Sequence[Matrix],
    labels: Flags,
    n_bits: int,
    graphs: Sequence[Matrix],
    rng: np.random.Generator,
) -> Floats:
    """Return codes from the labels, spread along the graphs to unlabelled rows.

    With no labels at all, they come from the correlation between the views.
    """
    labelled = np.asarray(labels.any(axis=1))
    if not labelled.any():
        return pair_codes(mapped, n_bits, rng)
    codes = np.zeros((len(labels), n_bits))
    codes[labelled] = label_codes(labels[labelled], n_bits, rng)
    return codes if labelled.all() else spread_codes(codes, labelled, graphs)


def spread_codes(codes: Floats, known: Flags, graphs: Sequence[Matrix]) -> Floats:
    """Give each row that is not `known` the code that its neighbours vote for."""
    shifts = np.where(known, ANCHOR, SPREAD)[:, None]
    neighbours = Laplacian(graphs, np.zeros((len(codes), 0), bool))
    votes = neighbours.solve(1.0, shifts, ANCHOR * codes * known[:, None], codes)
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
        flags = single(labels[rows])
        related = flags @ flags.T > 0
        before, after = (_average_precision(bits[rows], related) for bits in (start, codes))
        chance = related.mean()
        if after - chance < LEAST_LIFT * (before - chance) - 1e-9:
            raise TrainingError(
                f"the learned codes ignore the labels: their average precision on the training "
                f"items is {after:.2f}, where chance is {chance:.2f}; {remedy}"
            )


def _average_precision(codes: Floats, related: Flags) -> float:
    """Rank all pairs of rows by distance. The evaluation's MAP would make a fit wait for numba."""
    distances = (codes.shape[1] - codes @ codes.T).astype(np.intp).ravel()
    hits, pairs = np.bincount(distances, related.ravel()), np.bincount(distances)
    return float(hits @ (hits.cumsum() / pairs.cumsum()) / hits.sum())
