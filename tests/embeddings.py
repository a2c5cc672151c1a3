"""Generated embeddings, shaped like a two-tower network's."""

import numpy as np
from sklearn.preprocessing import normalize


def generated_embeddings(n, width=128, seed=0):
    """Return paired unit vectors of pictures and sentences, each modality about its own mean."""
    rng = np.random.default_rng(seed)
    axes, _ = np.linalg.qr(rng.standard_normal((width, width)))
    meaning = rng.standard_normal((n, width)) / np.arange(3, width + 3) @ axes
    means = 0.06 * rng.standard_normal((2, 1, width))
    noise = 0.03 * rng.standard_normal((n, width))
    return normalize(means[0] + meaning), normalize(means[1] + meaning + noise)


def recall(found, queries, items):
    """Return the share of each query's ten items of greatest cosine that are among `found`."""
    best = np.argsort(-queries @ items.T)[:, :10]
    return np.mean([len({*own} & {*true}) / 10 for own, true in zip(found, best, strict=True)])
