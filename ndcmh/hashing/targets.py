"""What the kernel machines of a default model are taught, as it follows from the labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.matrices import Centred, as_float32, unit_rows
from ndcmh.hashing.calibration import COSINE, SIGMOID, SOFTMAX, SQUARE
from ndcmh.hashing.cca import RANK
from ndcmh.hashing.hash_function import FeatureMap
from ndcmh.hashing.laplacian import Laplacian
from ndcmh.hashing.neighbours import neighbour_graph
from ndcmh.hashing.pca import principal_axes
from ndcmh.hashing.ridge import correlation

MAX_CALIBRATED_CLASSES = 100
MAX_UNMIXED_CLASSES = 512
MIN_OUTPUTS = 128  # to which more classes than that are reduced
OUTPUTS_PER_BIT = 1.5
# In label propagation: how firmly a row is held to its targets if it has labels, and to 0 if not.
LABELLED_WEIGHT = 100.0
UNLABELLED_WEIGHT = 0.01
GRAPH_EXPONENT = 4  # a view's graph weighs the agreement of its labelled neighbours to this power


class Targets(NamedTuple):
    """The outputs that every modality's machine should give.

    Attributes:
        values: (n, outputs).
        codebook: (n_classes, outputs). A labelled row's values are the sum of its classes' rows.
            A class that no item has gets zeros.
        link: How the outputs are to be calibrated; one of `calibration.LINKS`.
    """

    values: Floats
    codebook: Floats
    link: str


def make_targets(
    features: Sequence[Matrix],
    labels: Flags,
    n_bits: int,
    n_neighbours: int,
    rng: np.random.Generator,
) -> Targets:
    """Return the targets of items with these views and (n, n_classes) labels, which some lack."""
    labelled = np.asarray(labels.any(axis=1))
    flags = sparse.csr_array(labels).astype(np.float32)
    used = np.flatnonzero(labels.any(axis=0))
    n_outputs = len(used)
    if n_outputs > MAX_UNMIXED_CLASSES:
        n_outputs = min(n_outputs, max(MIN_OUTPUTS, int(OUTPUTS_PER_BIT * n_bits)))
    codebook = np.zeros((labels.shape[1], n_outputs), np.float32)
    if n_outputs == len(used):
        codebook[used] = np.eye(n_outputs)
    else:
        codebook[used] = _label_axes(_plainly_mapped(features), flags[:, used], n_outputs, rng)
    values = np.asarray(flags @ codebook)
    if not labelled.all():
        values = propagate(values, labelled, _plainly_mapped(features), n_neighbours, rng)

    if len(used) > MAX_CALIBRATED_CLASSES:
        return Targets(values, codebook, SQUARE if n_outputs == len(used) else COSINE)
    return Targets(values, codebook, SOFTMAX if flags.nnz == labelled.sum() else SIGMOID)


def _plainly_mapped(features: Sequence[Matrix]) -> list[Matrix]:
    return [FeatureMap.fit("plain", matrix)(matrix) for matrix in features]


def _label_axes(
    views: Sequence[Matrix], flags: Matrix, n_axes: int, rng: np.random.Generator
) -> Floats:
    """Return the (n_classes, n_axes) orthonormal mixtures of labels that the views predict best."""
    # Faint noise makes up the number of axes, if the views have too few dimensions.
    moments = [0.01 * rng.standard_normal((flags.shape[1], n_axes))]
    for view in views:
        axes, variances = principal_axes(view, RANK, rng)
        whitened = Centred(view).times(axes / np.sqrt(variances + 1e-4 * variances.sum() + 1e-30))
        moments.append(flags.T @ whitened)
    axes, _, _ = randomized_svd(np.hstack(moments), n_axes, random_state=int(rng.integers(2**32)))
    return np.asarray(axes)


def propagate(
    values: Floats,
    known: Flags,
    views: Sequence[Matrix],
    n_neighbours: int,
    rng: np.random.Generator,
) -> Floats:
    """Give each row that is not `known` the values that its neighbours in the views vote for."""
    mean = values[known].mean(axis=0, dtype=np.float64)
    centred = (values - mean) * known[:, None]
    weights = _graph_weights([view[known] for view in views], centred[known], rng)
    graphs = [
        weight * neighbour_graph(view, n_neighbours, rng)
        for weight, view in zip(weights, views, strict=True)
    ]
    shifts = np.where(known, LABELLED_WEIGHT, UNLABELLED_WEIGHT)[:, None]
    neighbours = Laplacian(graphs, np.zeros((len(values), 0), bool))
    votes = neighbours.solve(1.0, shifts, LABELLED_WEIGHT * centred, centred)[~known]
    if len(votes) > known.sum():
        # Far from any label the votes fade, and all lean one way.
        votes -= votes.mean(axis=0)
        votes = unit_rows(votes / votes.std(axis=0).clip(1e-12))
        votes *= centred[known].std(axis=0) / votes.std(axis=0).clip(1e-12)
    propagated = values.copy()
    propagated[~known] = np.clip(mean + votes, values[known].min(axis=0), values[known].max(axis=0))
    return as_float32(propagated)


def _graph_weights(views: Sequence[Matrix], centred: Floats, rng: np.random.Generator) -> Floats:
    """Weigh each view by how well the nearest of these labelled rows predict each other."""
    agreements = [correlation(neighbour_graph(view, 2, rng) @ centred, centred) for view in views]
    return np.asarray(np.clip(agreements, 0.05, 1) ** GRAPH_EXPONENT)
