"""Plain, slow answers that the fast code is compared with."""

import numpy as np


def nearest(ids, codes, query, k=None, radius=None, weights=None):
    """Return the (id, distance) hits of one query, by sorting all of the distances."""
    differing = np.unpackbits(codes ^ query, axis=1).astype(np.int64)
    distances = differing.sum(axis=1) if weights is None else differing[:, : len(weights)] @ weights
    order = np.lexsort((ids, distances))
    if radius is not None:
        order = order[distances[order] <= radius]
    return list(zip(ids[order[:k]].tolist(), distances[order[:k]].tolist(), strict=True))


def listed(results):
    """Return each query's hits in the form of `nearest`."""
    return [list(zip(h.ids.tolist(), h.distances.tolist(), strict=True)) for h in results]


def random_codes(rng, n, n_bits, clusters=None, noise=0.05):
    """Return uniform codes, or ones that lie around a few centres, with many duplicates."""
    bits = rng.random((n, n_bits)) < (0.5 if clusters is None else noise)
    if clusters:
        centres = np.random.default_rng(n_bits).random((clusters, n_bits)) < 0.5
        bits ^= centres[rng.integers(clusters, size=n)]
    return np.packbits(bits, axis=1)
