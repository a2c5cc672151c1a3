"""What the views have in common without labels: regularised CCA, and bits made from it."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.matrices import Centred
from ndcmh.hashing.hash_function import Projection

RANK = 192  # principal components kept for each view
SHRINKAGE = 0.01  # added to each component's variance, as a share of the total
DETAIL_SHRINKAGE = 0.3  # the same for detail bits, before dividing by the rows
PAIR_SHRINKAGE = 1.0  # so large that the views' strongest themes lead, as classes would
SAY_POWER = 4
ROTATION_STEPS = 30
MAX_ROWS = 30_000


def _sample(view: Matrix) -> Matrix:
    return view[:: -(-view.shape[0] // MAX_ROWS)]


def principal_axes(view: Centred, rank: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the leading (d, rank) axes of `view` and their variances, by subspace iteration."""
    (n, width), precision = view.matrix.shape, view.matrix.dtype
    axes = rng.standard_normal((width, min(rank + 16, width, n)))
    for _ in range(3):
        axes = linalg.qr(view.moment(view.times(axes)).T.astype(precision), mode="economic")[0]
    scores = view.times(axes)
    variances, turn = np.linalg.eigh(scores.T @ scores / n)
    return (axes @ turn)[:, ::-1][:, :rank], variances[::-1][:rank].clip(0)


def canonical_projections(
    views: Sequence[Matrix], rng: np.random.Generator, shrinkage: float = SHRINKAGE
) -> tuple[list[Projection], Floats]:
    """Return each view's map to the variates that the views share, and their correlations.

    Each view is whitened; the variates are the leading eigenvectors of the cross-covariances.
    """
    centred = [Centred(_sample(view)) for view in views]
    whiteners = []
    for view in centred:
        axes, variances = principal_axes(view, RANK, rng)
        whiteners.append(axes / np.sqrt(variances + shrinkage * variances.sum() + 1e-30))
    white = np.hstack([view.times(w) for view, w in zip(centred, whiteners, strict=True)])
    owner = np.repeat(np.arange(len(views)), [w.shape[1] for w in whiteners])
    cross = white.T @ white / len(white) * (owner[:, None] != owner) / (len(views) - 1)
    correlations, variates = np.linalg.eigh(cross)
    shared = np.flatnonzero(correlations >= 1e-6 * correlations[-1])[::-1]
    projections = []
    for position, (view, whitener) in enumerate(zip(centred, whiteners, strict=True)):
        matrix = whitener @ variates[owner == position][:, shared] * len(views) ** 0.5
        projections.append(Projection(matrix, -view.mean @ matrix))
    return projections, correlations[shared]


def shared_bits(
    views: Sequence[Matrix], n_bits: int, rng: np.random.Generator, shrinkage: float, sharpness: int
) -> list[Projection]:
    """Return each view's map to `n_bits` margins of about unit size, whose signs tend to agree.

    A variate counts as its correlation to the power `sharpness`. The variates are rotated towards
    the corners of the cube, as in Gong and Lazebnik's iterative quantisation, so that few items lie
    near a bit's boundary.
    """
    projections, correlations = canonical_projections(views, rng, shrinkage)
    emphasis = (correlations[:n_bits] / (correlations[0] or 1)) ** sharpness
    sample = map(_sample, views)
    variates = [p(view)[:, :n_bits] * emphasis for p, view in zip(projections, sample, strict=True)]
    common = np.mean(variates, axis=0)
    rotation = rng.standard_normal((len(emphasis), n_bits))
    for _ in range(ROTATION_STEPS):
        left, _, right = np.linalg.svd(common.T @ np.sign(common @ rotation), full_matrices=False)
        rotation = left @ right
    bits = []
    for projection, own in zip(projections, variates, strict=True):
        turn = emphasis[:, None] * rotation / ((own @ rotation).std() or 1)
        parts = projection.matrix[:, :n_bits] @ turn, projection.offsets[:n_bits] @ turn
        bits.append(Projection(*(part.astype(np.float32) for part in parts)))
    return bits


def detail_projections(
    views: Sequence[Matrix], n_bits: int, rng: np.random.Generator
) -> list[Projection]:
    """Return `shared_bits` that reach the faint variates, since labels cover the strong ones."""
    shrinkage = DETAIL_SHRINKAGE / min(views[0].shape[0], MAX_ROWS)
    return shared_bits(views, n_bits, rng, shrinkage, sharpness=2)


def pair_codes(views: Sequence[Matrix], n_bits: int, rng: np.random.Generator) -> Floats:
    """Return -1/+1 codes from pairs alone. The views vote on each bit.

    The more of a view its shared part explains, the less of it is noise, and the greater its say.
    """
    votes = np.zeros((views[0].shape[0], n_bits))
    projections = shared_bits(views, n_bits, rng, PAIR_SHRINKAGE, sharpness=0)
    for view, projection in zip(views, projections, strict=True):
        margins, centred = projection(view).astype(np.float64), Centred(view)
        moment = centred.moment(margins)
        fit = np.linalg.lstsq(margins.T @ margins, moment, rcond=1e-8)[0]
        votes += (np.vdot(fit, moment) / centred.squared_norm) ** SAY_POWER * margins
    return np.where(votes > 0, 1.0, -1.0)
