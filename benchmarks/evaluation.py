"""Whole-ranking MAP of 2,000 queries against 180,000 generated multi-label items.

The reference is the field's usual loop, with an argsort per query, but on packed codes and labels.
Memory is the peak of the whole process, taken before the reference runs.

usage: python benchmarks/evaluation.py
"""

import resource
import time

import numpy as np

from harness import heading, race, row
from ndcmh.evaluation.metrics import rank_codes, score

N_QUERIES, N_ITEMS, N_CLASSES, N_BITS = 2000, 180_000, 21, 32


def generate(n, rng, codewords):
    labels = rng.random((n, N_CLASSES)) < 0.05
    labels[np.arange(n), rng.integers(N_CLASSES, size=n)] = True
    return np.packbits(labels @ codewords + rng.normal(size=(n, N_BITS)) > 0, axis=1), labels


def by_argsort(queries, query_labels, items, item_labels, kind):
    words, sets = items.view(np.uint32).ravel(), item_labels @ (1 << np.arange(N_CLASSES))
    sets, total = sets.astype(np.uint32), 0.0
    for word, labels in zip(queries.view(np.uint32).ravel(), query_labels, strict=True):
        order = np.argsort(np.bitwise_count(words ^ word), kind=kind)
        relevant = (sets & int(labels @ (1 << np.arange(N_CLASSES)))) > 0
        ranks = np.flatnonzero(relevant[order]) + 1
        total += (np.arange(1, len(ranks) + 1) / ranks).mean()
    return total / len(queries)


def main():
    rng = np.random.default_rng(0)
    codewords = rng.normal(size=(N_CLASSES, N_BITS))
    (queries, asked), (items, held) = (generate(n, rng, codewords) for n in (N_QUERIES, N_ITEMS))

    def ours():
        return score(rank_codes(queries, items), asked, held).map

    (ours_s,) = race(ours)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    heading(f"{N_BITS} bits; peak memory {peak_mb:.0f} MB", "Method", "MAP", "Seconds", "Ratio")
    row("ndcmh, with every measure", f"{ours():.4f}", f"{ours_s:.2f}", 1)
    for name, kind in (("NumPy's default argsort", None), ("radix argsort of bytes", "stable")):
        start = time.perf_counter()
        found = by_argsort(queries, asked, items, held, kind)
        taken_s = time.perf_counter() - start
        row(name, f"{found:.4f}", f"{taken_s:.2f}", f"{taken_s / ours_s:.1f}")


if __name__ == "__main__":
    main()
