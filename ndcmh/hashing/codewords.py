"""Well-separated codes for classes, from which Algorithm 1 starts and which updates keep."""

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Flags, Floats
from ndcmh.core.matrices import dense, unit_rows

SWEEPS = 4
DESCENTS, MOST_FLIPS = 64, 24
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
    for bit in list(range(n_bits)) * (SWEEPS if affordable >= 16 else 0):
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
    used = sparse.csr_array(labels)[:, labels.any(axis=0)].astype(np.float64)
    words = class_codewords(used.shape[1], n_bits, rng)
    if (used.sum(axis=1) == 1).all():
        return np.asarray(used @ words)
    votes = unit_rows(used) @ (words * rng.uniform(0.9, 1.1, words.shape))  # uneven, to break ties
    return np.where(votes > votes.mean(axis=0), 1.0, -1.0)


def fit_codebook(labels: Flags, codes: Floats) -> Floats:
    """Return a row per class, such that an item's rows add up to about its learned code.

    A class that no item has gets zeros.
    """
    shares = sparse.diags_array(1 / labels.sum(axis=1).clip(1)) @ sparse.csr_array(labels)
    gram = dense(shares.T @ shares) + 1e-6 * np.eye(labels.shape[1])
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
    """Return a word near none of `words`: the best of several descents, a bit at a time.

    A descent lowers the sum of (similarity + 1)^4. Opposites count too, since they would make
    every bit the same question.
    """
    tried = rng.choice(np.array([-1, 1], np.float32), (DESCENTS, words.shape[1]))
    for _ in range(MOST_FLIPS):
        near = tried @ words.T + 1
        # What flipping each bit would save: near^4 less (near -+ 2)^4, expanded and divided by 8.
        squares = near * near
        savings = tried * (((squares + 4) * near) @ words) - (3 * squares + 2).sum(axis=1)[:, None]
        moving = np.flatnonzero(savings.max(axis=1) > 0)
        if not len(moving):
            break
        tried[moving, savings[moving].argmax(axis=1)] *= -1
    return np.asarray(tried[np.square(np.square(tried @ words.T + 1)).sum(axis=1).argmin()])
