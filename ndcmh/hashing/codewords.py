"""Well-separated codes for classes, from which Algorithm 1 starts and which updates keep."""

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Flags, Floats
from ndcmh.core.matrices import dense, unit_rows

# Choosing the codewords of a fit.
SWEEPS = 4
MIN_CANDIDATES, MAX_CANDIDATES = 16, 256  # random splits of the classes to try for each bit
MAX_MULTIPLICATIONS = 2e10

# Adding a codeword in an update.
RESTARTS = 64
MAX_FLIPS = 24


def class_codewords(n_classes: int, n_bits: int, rng: np.random.Generator) -> Floats:
    """Return (n_classes, n_bits) codewords of -1/+1 that lie about equally far apart.

    Each bit splits the classes in half. In turn, each is replaced by whichever of many random
    splits best separates the closest classes. That reaches the spacing of the rows of a Hadamard
    matrix, for any numbers of classes and bits. With very many classes, the splits stay random.
    """
    affordable = int(MAX_MULTIPLICATIONS / (SWEEPS * n_bits * n_classes**2))
    n_candidates = min(affordable, MAX_CANDIDATES)
    n_sweeps = SWEEPS if n_candidates >= MIN_CANDIDATES else 0
    even_split = np.resize(np.array([1, -1], np.float32), n_classes)
    bits = rng.permuted(np.tile(even_split, (n_bits, 1)), axis=1)
    similarity = bits.T @ bits
    for _ in range(n_sweeps):
        for bit in range(n_bits):
            similarity -= np.outer(bits[bit], bits[bit])
            np.fill_diagonal(similarity, -np.inf)
            closeness = np.exp((similarity - similarity.max()) * (2 / n_bits**0.5))
            candidates = rng.permuted(np.tile(even_split, (n_candidates, 1)), axis=1)
            candidates[0] = bits[bit]
            costs = ((candidates @ closeness) * candidates).sum(axis=1)
            bits[bit] = candidates[costs.argmin()]
            similarity += np.outer(bits[bit], bits[bit])
    return np.asarray(bits.T * rng.choice([-1.0, 1.0], n_bits))


def label_codes(labels: Flags, n_bits: int, rng: np.random.Generator) -> Floats:
    """Return a -1/+1 code for each labelled row: its class's codeword, or a vote among several."""
    used = sparse.csr_array(labels)[:, labels.any(axis=0)].astype(np.float64)
    codewords = class_codewords(used.shape[1], n_bits, rng)
    if (used.sum(axis=1) == 1).all():
        return np.asarray(used @ codewords)
    jitter = rng.uniform(0.9, 1.1, codewords.shape)  # breaks ties
    votes = unit_rows(used) @ (codewords * jitter)
    return np.where(votes > votes.mean(axis=0), 1.0, -1.0)


def fit_codebook(labels: Flags, codes: Floats) -> Floats:
    """Return (n_classes, n_bits) rows whose mean over an item's classes is about its code.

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
        codebook[column] = _farthest_codeword(np.sign(codebook[codebook.any(axis=1)]), rng)
    return codebook


def _farthest_codeword(codewords: Floats, rng: np.random.Generator) -> Floats:
    """Return a codeword that is far from all `codewords`, by greedy bit flips from random starts.

    The cost is the sum of (similarity + 1)^4. It penalises the opposite of a codeword too, since
    between opposites every bit's SVM would learn the same thing.
    """
    candidates = rng.choice(np.array([-1, 1], np.float32), (RESTARTS, codewords.shape[1]))
    for _ in range(MAX_FLIPS):
        near = candidates @ codewords.T + 1
        # What flipping each bit would save: near^4 less (near -+ 2)^4, expanded and divided by 8.
        squares = near * near
        savings = candidates * (((squares + 4) * near) @ codewords)
        savings -= (3 * squares + 2).sum(axis=1)[:, None]
        improving = np.flatnonzero(savings.max(axis=1) > 0)
        if not len(improving):
            break
        candidates[improving, savings[improving].argmax(axis=1)] *= -1
    costs = np.square(np.square(candidates @ codewords.T + 1)).sum(axis=1)
    return np.asarray(candidates[costs.argmin()])
