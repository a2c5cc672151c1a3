"""A search's buffers do not grow with its queries. numba allocates where tracemalloc can see."""

import tracemalloc

import numpy as np
import pytest

from ndcmh import HammingIndex
from ndcmh.core.limits import MIB
from ndcmh.core.query import Queries, Scope
from ndcmh.search import engine, trie
from ndcmh.search.kernels import compile_kernels
from references import listed, nearest, random_codes


@pytest.mark.parametrize(
    ("n_bits", "n_items", "n_queries", "scope"),
    [
        (4096, 100, 5000, Scope(1)),
        (4096, 1100, 3000, Scope(1025, radius=61_440)),
        (4096, 100, 1, Scope(10)),
        (32, 9000, 20_000, Scope(None, radius=0)),
        (32, 9000, 30, Scope(9000)),
        (32, 9000, 30, Scope(None, radius=480)),
        (8, 9000, 20_000, Scope(1)),
    ],
)
def test_a_search_takes_no_more_than_was_foreseen(monkeypatch, n_bits, n_items, n_queries, scope):
    monkeypatch.setattr(trie, "LEAST_BYTES", 0)
    rng, index = np.random.default_rng(0), HammingIndex(n_bits)
    for ids in np.split(np.arange(n_items), [n_items * 9 // 10]):
        index.upsert(ids, random_codes(rng, len(ids), n_bits))
    weights = rng.integers(0, 16, (n_queries, n_bits), np.uint8)
    queries = Queries(random_codes(rng, n_queries, n_bits), weights)
    compile_kernels()

    tracemalloc.start()
    try:
        n_hits = len(engine.search(index._table.segments, queries, scope, 2).ids)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    k = scope.k or n_items
    assert peak <= engine.memory_needed(n_queries, n_bits // 8, True, k, n_hits, n_threads=2)


def test_the_most_queries_of_the_widest_codes_need_little_beside_their_hits():
    assert engine.memory_needed(100_000, 512, True, k=1, n_hits=100_000, n_threads=2) < 64 * MIB


def test_radius_queries_searched_in_batches_keep_their_own_hits(monkeypatch):
    monkeypatch.setattr(engine, "RADIUS_QUERIES", 3)
    rng, index = np.random.default_rng(0), HammingIndex(16)
    ids, codes = np.arange(5000, dtype=np.uint64), random_codes(rng, 5000, 16, 3, 0.1)
    index.upsert(ids, codes)
    expected = [nearest(ids, codes, query, None, 3) for query in codes[:10]]
    assert listed(index.search(codes[:10], radius=3)) == expected
