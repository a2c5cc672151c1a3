"""The codeword of each class, which updates keep, and far-off codewords for new classes."""

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Flags, Floats
from ndcmh.core.matrices import dense

RESTARTS = 64
MAX_FLIPS = 24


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
        codebook[column] = farthest_codeword(np.sign(codebook[codebook.any(axis=1)]), rng)
    return codebook


def farthest_codeword(codewords: Floats, rng: np.random.Generator) -> Floats:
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
