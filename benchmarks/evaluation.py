"""Whole-ranking MAP of 2,000 queries against generated multi-label items.

The reference is the field's usual loop, with an argsort per query, but on packed codes and with a
row of flags per class. It runs on one thread, for a twentieth of the queries, and is scaled up.

usage: python benchmarks/evaluation.py
"""

import time

import numpy as np

from harness import heading, race, row
from ndcmh.evaluation.metrics import rank_codes, score

N_QUERIES, SAMPLED = 2000, 100
CASES = ((180_000, 32, 21), (180_000, 512, 21), (180_000, 32, 1000), (1_800_000, 32, 21))


def generate(n, rng, codewords):
    """Return the codes and labels of items that have one or two classes."""
    own, labels = rng.integers(len(codewords), size=(2, n)), np.zeros((n, len(codewords)), bool)
    labels[np.arange(n), own] = True
    noise = rng.standard_normal((n, codewords.shape[1]), np.float32)
    return np.packbits(codewords[own[0]] + codewords[own[1]] + noise > 0, axis=1), labels


def by_argsort(queries, query_labels, items, item_labels, kind):
    """Return the MAP, and the seconds that the loop took."""
    word, distance = (np.uint32, np.uint8) if items.shape[1] == 4 else (np.uint64, np.uint16)
    planes, members = items.view(word).T.copy(), item_labels.T.copy()
    total, start = 0.0, time.perf_counter()
    for words, labels in zip(queries.view(word), query_labels, strict=True):
        distances = np.bitwise_count(planes ^ words[:, None]).sum(axis=0, dtype=distance)
        ranks = np.flatnonzero(members[labels].any(axis=0)[np.argsort(distances, kind=kind)]) + 1
        total += (np.arange(1, len(ranks) + 1) / ranks).mean()
    return total / len(queries), time.perf_counter() - start


def compare(n_items, n_bits, n_classes):
    rng = np.random.default_rng(0)
    codewords = rng.standard_normal((n_classes, n_bits), np.float32)
    (queries, asked), (items, held) = (generate(n, rng, codewords) for n in (N_QUERIES, n_items))
    (ours_s,) = race(lambda: score(rank_codes(queries, items), asked, held), rounds=3)
    ours = score(rank_codes(queries[:SAMPLED], items), asked[:SAMPLED], held).map
    cells = [f"{ours_s:.2f} s"]
    for kind in (None, "stable"):
        found, taken_s = by_argsort(queries[:SAMPLED], asked[:SAMPLED], items, held, kind)
        assert abs(found - ours) < 0.01, "the two differ by more than the order of ties explains"
        cells.append(f"{taken_s * N_QUERIES / SAMPLED:.1f} s")
    row(f"{n_items:,}", n_bits, f"{n_classes:,}", *cells)


if __name__ == "__main__":
    heading("Scoring", "Items", "Bits", "Classes", "ndcmh", "Default argsort", "Radix argsort")
    for case in CASES:
        compare(*case)
