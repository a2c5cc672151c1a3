"""Baselines that factorise all views into one latent matrix V, and take its signs.

Rows are items, and symbols are those of `ndcmh.hashing.solver`. Settings are the authors' own.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import linalg, sparse

from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.matrices import Centred, dense, unit_rows, values
from ndcmh.datasets.dataset import Subset
from ndcmh.evaluation.baselines.inputs import CentredViews
from ndcmh.evaluation.method import Trained, by_sign
from ndcmh.hashing.laplacian import Laplacian
from ndcmh.hashing.neighbours import neighbour_graph
from ndcmh.hashing.solver import Problem, TradeOffs, solve_latent, solve_ridge

ITERATIONS = 50

# CMFH and SMFH.
PROJECTION_WEIGHT = 100.0
RIDGE = 0.01
N_NEIGHBOURS = 5
# Those settings depend on the features' units. This range holds the authors' Wikipedia features.
VARIANCES = (0.02, 0.2)

# SMFCMH. The two weights are per training item.
LABEL_GRAPH_WEIGHT = 0.1
REGRESSION_WEIGHT = 0.02
REGRESSION_RIDGE = 1e-4


def cmfh(train: Subset, n_bits: int, seed: int) -> Trained:
    """Collective matrix factorisation hashing (Ding, Guo and Zhou, CVPR 2014)."""
    rng = np.random.default_rng(seed)
    no_labels = np.zeros((len(train), 0), bool)
    return _collective(
        CentredViews(train.views, rng, variances=VARIANCES), [], no_labels, n_bits, rng
    )


def smfh(train: Subset, n_bits: int, seed: int) -> Trained:
    """CMFH plus a graph of neighbours and labels (Tang, Wang and Shao, IEEE TIP 2016)."""
    rng = np.random.default_rng(seed)
    inputs = CentredViews(train.views, rng, variances=VARIANCES)
    graphs = [neighbour_graph(view, N_NEIGHBOURS, rng) for view in inputs.train.values()]
    return _collective(inputs, graphs, train.labels, n_bits, rng)


def _collective(
    inputs: CentredViews, graphs: list[Matrix], labels: Flags, n_bits: int, rng: np.random.Generator
) -> Trained:
    """Minimise sum_t (alpha |X_t - V U_t|^2 + mu |V - X_t P_t|^2) + tr(V'LV) + a ridge.

    For V, that is NDCMH's Sylvester equation with the mean of X_t P_t in the place of the codes.
    """
    views = inputs.train
    laplacian = Laplacian(graphs, labels)
    weights = TradeOffs(
        graph=1 / laplacian.scale,
        quantisation=PROJECTION_WEIGHT * len(views),
        classification=0.0,
        ridge=RIDGE,
    )
    centred = {name: Centred(view) for name, view in views.items()}
    none_labelled = np.zeros(len(labels), bool)
    problem = Problem(centred, np.zeros((0, 0)), none_labelled, laplacian, weights)
    regress = _regressions(views, RIDGE / PROJECTION_WEIGHT)
    latent: Floats = rng.random((len(labels), n_bits))
    projections: dict[str, Floats] = {
        name: rng.random((view.shape[1], n_bits)) for name, view in views.items()
    }
    for _ in range(ITERATIONS):
        bases = [solve_ridge(latent, latent.T @ x, 1 / len(views), RIDGE) for x in views.values()]
        projected = np.mean([views[name] @ projections[name] for name in views], axis=0)
        latent = solve_latent(problem, bases, projected, latent)
        projections = regress(latent)
    return by_sign(
        lambda name, rows: inputs(name, rows) @ projections[name], latent - latent.mean(0)
    )


def _regressions(
    views: Mapping[str, Floats], ridge: float
) -> Callable[[Floats], dict[str, Floats]]:
    """Return the function from V to each view's ridge regression P, factorising each view once."""
    inverses = {
        name: linalg.pinvh(view.T @ view + ridge * np.eye(view.shape[1]))
        for name, view in views.items()
    }
    return lambda latent: {name: inverses[name] @ (x.T @ latent) for name, x in views.items()}


def smfcmh(train: Subset, n_bits: int, seed: int) -> Trained:
    """Non-negative collective factorisation with a label graph (Liu et al., IJCAI 2016).

    The updates are multiplicative. The authors sample the graph; here it is whole, and cheap.
    """
    rng, n = np.random.default_rng(seed), len(train)
    unit = {name: unit_rows(view) for name, view in train.views.items()}
    inputs = CentredViews(unit, rng)
    graph = Laplacian([], train.labels)
    regress = _regressions(inputs.train, REGRESSION_RIDGE)
    views = [_non_negative(view) for view in unit.values()]
    latent = unit_rows(rng.random((n_bits, n))).T
    bases = [rng.random((n_bits, view.shape[1])) for view in views]
    for _ in range(ITERATIONS):
        gram = latent.T @ latent
        bases = [u * (latent.T @ x) / (gram @ u + 1e-12) for x, u in zip(views, bases, strict=True)]
        fitted = [inputs.train[name] @ projection for name, projection in regress(latent).items()]
        degrees = graph.scale * graph.degrees * latent
        numerator = np.mean([x @ u.T for x, u in zip(views, bases, strict=True)], axis=0)
        numerator += n * LABEL_GRAPH_WEIGHT * (degrees - graph @ latent).clip(0)
        numerator += (
            n * REGRESSION_WEIGHT * (np.array(fitted) + latent.mean(axis=0)).sum(axis=0).clip(0)
        )
        denominator = latent @ np.mean([u @ u.T for u in bases], axis=0)
        denominator += n * (LABEL_GRAPH_WEIGHT * degrees + REGRESSION_WEIGHT * len(views) * latent)
        latent = latent * numerator / (denominator + 1e-12)
        lengths = np.linalg.norm(latent, axis=0) + 1e-12
        latent = latent / lengths
        bases = [u * lengths[:, None] for u in bases]
    projections = regress(latent)
    return by_sign(
        lambda name, rows: inputs(name, unit_rows(rows)) @ projections[name],
        latent - latent.mean(0),
    )


def _non_negative(view: Matrix) -> Matrix:
    """Give negative values columns of their own, since the factors cannot hold them."""
    if values(view).min(initial=0) >= 0:
        return view
    parts = [(abs(view) + view) / 2, (abs(view) - view) / 2]
    return sparse.hstack(parts, "csr") if sparse.issparse(view) else dense(np.hstack(parts))
