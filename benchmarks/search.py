"""In-process search of 1M generated uniform codes, beside FAISS's scans.

usage: python benchmarks/search.py [flat | fastscan] [WIDTH ...]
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


def compare_flat(n_bits):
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


def flat(widths=(8, 16, 24, 32, 48, 64, 128, 256, 512)):
    heading(
        "Microseconds a query (and times faster than IndexBinaryFlat with as many threads)",
        *("bits", "k", "batch, 1 thread", "single, 1 thread", "batch, 2", "single, 2"),
        "weighted batch, 1",
    )
    for n_bits in widths:
        compare_flat(n_bits)


def signs(codes):
    """Return each code's bits as -1 and +1, in the order in which FAISS packs nibbles."""
    return 2 * np.unpackbits(codes, axis=1, bitorder="little").astype(np.float32) - 1


def product_quantizer_of(codes):
    """Return an IndexPQ that holds these very bytes: each nibble stands for its four signs."""
    n_bits = 8 * codes.shape[1]
    index = faiss.IndexPQ(n_bits, n_bits // 4, 4, faiss.METRIC_INNER_PRODUCT)
    centroids = signs(np.arange(16, dtype=np.uint8)[:, None])[:, :4]
    faiss.copy_array_to_vector(np.tile(centroids.ravel(), n_bits // 4), index.pq.centroids)
    index.is_trained = True
    index.add_sa_codes(codes)
    return index


def compare_fastscan(n_bits):
    codes, queries = uniform_codes(N_ITEMS, n_bits), uniform_codes(BATCH, n_bits, seed=1)
    weights = np.random.default_rng(2).integers(0, 16, (BATCH, n_bits), np.uint8)
    ours = HammingIndex(n_bits, n_threads=1)
    ours.upsert(np.arange(N_ITEMS), codes)
    quantizer = product_quantizer_of(codes)
    theirs = faiss.IndexPQFastScan(quantizer)
    # The inner product with these vectors falls as the weighted distance rises.
    vectors = signs(queries) * weights.reshape(BATCH, -1, 8)[:, :, ::-1].reshape(BATCH, -1)
    for k in (10, 100):
        searches = (
            partial(ours.search, queries, k, weights=weights),
            partial(theirs.search, vectors, k),
        )
        results, (_, peer_rows) = (search() for search in searches)
        differing = np.unpackbits(codes[peer_rows] ^ queries[:, None], axis=2)
        peer_distances = (differing * weights[:, None]).sum(axis=2)
        recall = (peer_distances <= results.distances.reshape(BATCH, k)[:, -1:]).mean()
        mine, peer = (seconds / BATCH * 1e6 for seconds in race(*searches))
        row(n_bits, k, f"{mine:,.0f}", f"{peer:,.0f}", f"{peer / mine:.2f}", f"{recall:.3f}")


def fastscan(widths=(32, 64, 128, 256, 512)):
    """Both rank the same bytes by the same weighted distance. FastScan rounds its cost tables."""
    heading(
        f"Weighted queries in batches of {BATCH}, on one thread",
        *("bits", "k", "ndcmh, us", "IndexPQFastScan, us", "times faster", "FastScan's recall"),
    )
    faiss.omp_set_num_threads(1)
    for n_bits in widths:
        compare_fastscan(n_bits)


if __name__ == "__main__":
    parts = {"flat": flat, "fastscan": fastscan}
    names = [word for word in sys.argv[1:] if word in parts]
    widths = [int(word) for word in sys.argv[1:] if word not in parts]
    for name in names or parts:
        if widths:
            parts[name](widths)
        else:
            parts[name]()
