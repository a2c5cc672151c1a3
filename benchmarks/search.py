"""In-process search of 1M generated uniform codes, beside FAISS IndexBinaryFlat.

usage: python benchmarks/search.py [WIDTH ...]
"""

import sys
from functools import partial

import faiss
import numpy as np

from harness import heading, race, row, uniform_codes
from ndcmh import HammingIndex

N_ITEMS, BATCH, SINGLES = 1_000_000, 128, 24


def one_by_one(search, queries, k):
    for query in queries[:SINGLES]:
        search(query[None], k)


def compare(n_bits):
    codes, queries = uniform_codes(N_ITEMS, n_bits), uniform_codes(BATCH, n_bits, seed=1)
    ours, theirs = HammingIndex(n_bits), faiss.IndexBinaryFlat(n_bits)
    ours.upsert(np.arange(N_ITEMS), codes)
    theirs.add(codes)
    weights = np.random.default_rng(2).integers(0, 16, (BATCH, n_bits))
    for k in (10, 100):
        assert (ours.search(queries, k).distances == theirs.search(queries, k)[0].ravel()).all()
        cells = []
        for n_threads in (1, 2):
            ours.n_threads = n_threads
            faiss.omp_set_num_threads(n_threads)
            batched = [partial(index.search, queries, k) for index in (ours, theirs)]
            single = [partial(one_by_one, index.search, queries, k) for index in (ours, theirs)]
            for pair, count in ((batched, BATCH), (single, SINGLES)):
                mine, peer = race(*pair, rounds=3)
                cells.append(f"{mine / count * 1e6:,.0f} ({peer / mine:.1f}x)")
        ours.n_threads = 1
        faiss.omp_set_num_threads(1)
        mine, peer = race(partial(ours.search, queries, k, weights=weights), batched[1], rounds=3)
        row(n_bits, k, *cells, f"{mine / BATCH * 1e6:,.0f} ({peer / mine:.1f}x)")


if __name__ == "__main__":
    heading(
        "Microseconds a query (and times faster than FAISS's plain search with as many threads)",
        *("bits", "k", "batch, 1 thread", "single, 1 thread", "batch, 2", "single, 2"),
        "weighted batch, 1",
    )
    for width in map(int, sys.argv[1:] or (8, 16, 24, 32, 48, 64, 128, 256, 512)):
        compare(width)
