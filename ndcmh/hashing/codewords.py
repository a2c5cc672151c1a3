"""Well-separated codes for classes, from which Algorithm 1 starts and which updates keep."""

import numpy as np

from ndcmh.arrays import Flags, Floats

SWEEPS = 4
DESCENTS = 64
WORK = 2e10  # multiplications to spend at most


def class_codewords(n_classes: int, n_bits: int, rng: np.random.Generator) -> Floats:
    """Return (n_classes, n_bits) of -1/+1: each bit halves the classes, which lie evenly apart.

    Each bit in turn becomes the one of many random halvings that best parts the closest classes.
    That reaches the spacing of Hadamard rows, for any numbers of classes and bits.
    """
    affordable = int(WORK / (SWEEPS * n_bits * n_classes**2))
    halving = np.resize(np.array([1, -1], np.float32), n_classes)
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


def fit_codebook(labels: Flags, codes: Floats) -> Floats:
    """Return a row per class, such that an item's rows add up to about its learned code.

    A class that no item has gets zeros.
    """
    shares = labels / labels.sum(axis=1, keepdims=True).clip(1)
    gram = shares.T @ shares + 1e-6 * np.eye(labels.shape[1])
    return np.linalg.solve(gram, shares.T @ codes).astype(np.float32)


def with_new_classes(
    codebook: Floats, labels: Flags, margins: Floats, rng: np.random.Generator
) -> Floats:
    """Give each class of `labels` that has no codeword one that is far from all the others.

    If there are no others, the code space was learned from pairs alone, and a class gets the code
    that its items' `margins` vote for.
    """
    codebook = np.pad(codebook, ((0, labels.shape[1] - len(codebook)), (0, 0)))
    new = np.flatnonzero(labels.any(axis=0) & ~codebook.any(axis=1))
    if not codebook.any():
        codebook[new] = np.where(labels[:, new].T @ margins > 0, 1, -1)
        return codebook
    for column in new:
        codebook[column] = _farthest(np.sign(codebook[codebook.any(axis=1)]), rng)
    return codebook


def _farthest(words: Floats, rng: np.random.Generator) -> Floats:
    """Return a word near none of `words`: the best of several descents, a bit at a time."""
    n_bits = words.shape[1]
    tried = rng.choice([-1.0, 1.0], (DESCENTS, n_bits))

    def crowding(similarity: Floats) -> Floats:
        # Opposites count too: they would make every bit the same question.
        return np.asarray(np.square(np.square(similarity + 1)).sum(axis=1))

    similarity = tried @ words.T
    for bit in list(range(n_bits)) * SWEEPS:
        flipped = similarity - 2 * np.outer(tried[:, bit], words[:, bit])
        better = crowding(flipped) < crowding(similarity)
        similarity[better], tried[better, bit] = flipped[better], -tried[better, bit]
    return np.asarray(tried[crowding(similarity).argmin()])
