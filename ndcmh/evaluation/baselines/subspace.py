"""Baselines that solve one eigenproblem: CCA and cross-view hashing."""

import numpy as np
from scipy import linalg

from ndcmh.core.arrays import Floats, Matrix
from ndcmh.datasets.dataset import Subset
from ndcmh.evaluation.baselines.inputs import CentredViews
from ndcmh.evaluation.method import REAL, Trained, by_sign
from ndcmh.hashing.cca import canonical_projections
from ndcmh.hashing.laplacian import Laplacian

MAX_VARIATES = 32
RIDGE = 1e-3  # as a share of a view's mean variance


def correlation_matching(train: Subset, n_bits: int, seed: int) -> Trained:
    """Compare the views' canonical variates by cosine (Rasiwasia et al., ACM MM 2010)."""
    found, _ = canonical_projections([*train.views.values()], np.random.default_rng(seed))
    projections = dict(zip(train.views, found, strict=True))

    def embed(modality: str, features: Matrix) -> Floats:
        return projections[modality](features)[:, :MAX_VARIATES]

    return Trained(embed, {REAL: embed})


def cvh(train: Subset, n_bits: int, seed: int) -> Trained:
    """Cross-view hashing (Kumar and Udupa, IJCAI 2011), with items similar if they share a label.

    Similar items get close codes within and across views. With W the similarity, D its degrees and
    L = D - W, that is the eigenproblem of X_s' W X_t against X_t' (2L + D) X_t. It has no more
    useful solutions than there are classes, or features in the narrowest view.
    """
    inputs = CentredViews(train.views, np.random.default_rng(seed))
    joined = np.hstack([*inputs.train.values()])
    graph = Laplacian([], train.labels)
    view_of_column = np.repeat(
        np.arange(len(inputs.train)), [x.shape[1] for x in inputs.train.values()]
    )
    is_within = view_of_column[:, None] == view_of_column
    degree = joined.T @ (graph.scale * graph.degrees * joined)
    roughness = joined.T @ (graph @ joined)
    within = (2 * roughness + degree) * is_within
    within += RIDGE * np.diag(is_within @ np.diag(within) / is_within.sum(axis=1) + 1e-30)
    gains, directions = linalg.eigh((degree - roughness) * ~is_within, within)
    kept = directions[:, np.flatnonzero(gains >= 1e-6 * gains[-1])[::-1][:n_bits]]
    projections = {
        name: kept[view_of_column == position] for position, name in enumerate(inputs.train)
    }
    return by_sign(lambda modality, features: inputs(modality, features) @ projections[modality])
