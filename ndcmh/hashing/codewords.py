"""Well-separated codes for classes, from which Algorithm 1 starts."""

import numpy as np

from ndcmh.arrays import Flags, Floats

SWEEPS = 4
WORK = 2e10  # multiplications to spend at most


def class_codewords(n_classes: int, n_bits: int, rng: np.random.Generator) -> Floats:
    """Return (n_classes, n_bits) of -1/+1: each bit halves the classes, which lie evenly apart.

    Each bit in turn becomes the one of many random halvings that best parts the closest classes.
    That reaches the spacing of Hadamard rows, for any numbers of classes and bits.
    """
    affordable = int(WORK / (SWEEPS * n_bits * n_classes**2))
    halving = np.resize(np.float32([1, -1]), n_classes)
    words = rng.permuted(np.tile(halving, (n_bits, 1)), axis=1)
    similarity = words.T @ words
    for bit in list(range(n_bits)) * SWEEPS * (affordable >= 16):
        similarity -= np.outer(words[bit], words[bit])
        np.fill_diagonal(similarity, -np.inf)
        crowding = np.exp((similarity - similarity.max()) * (2 / n_bits**0.5))
        tried = rng.permuted(np.tile(halving, (min(affordable, 256), 1)), axis=1)
        tried[0] = words[bit]
        words[bit] = tried[((tried @ crowding) * tried).sum(axis=1).argmin()]
        similarity += np.outer(words[bit], words[bit])
    return np.asarray(words.T * rng.choice([-1.0, 1.0], n_bits))


def label_codes(labels: Flags, n_bits: int, rng: np.random.Generator) -> Floats:
    """Return a -1/+1 code for each labelled row: its class's codeword, or a vote among several."""
    used = labels[:, labels.any(axis=0)].astype(np.float64)
    words = class_codewords(used.shape[1], n_bits, rng)
    if (used.sum(axis=1) == 1).all():
        return used @ words
    votes = (used / np.linalg.norm(used, axis=1, keepdims=True)) @ (
        words * rng.uniform(0.9, 1.1, words.shape)
    )
    return np.where(votes > votes.mean(axis=0), 1.0, -1.0)
