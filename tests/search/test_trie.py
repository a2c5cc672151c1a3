import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ndcmh import HammingIndex, TagFilter
from ndcmh.search import engine, trie
from references import listed, nearest, random_codes


@pytest.fixture
def walks(monkeypatch):
    """Gives every segment a trie, and counts the queries that it answers and gives up."""
    tally, real = {"answered": 0, "given up": 0, "scan_work": 10**12}, engine.walk

    def walk(*arguments):
        found = real(*arguments[:-1], tally["scan_work"])
        tally["given up"] += found[3]
        tally["answered"] += len(found[4]) - found[3]
        return found

    monkeypatch.setattr(trie, "LEAST_BYTES", 0)
    monkeypatch.setattr(engine, "walk", walk)
    return tally


@settings(max_examples=120)
@given(
    seed=st.integers(0, 2**32),
    n_bits=st.sampled_from([3, 8, 12, 16, 20, 32, 40, 64, 128]),
    clusters=st.sampled_from([None, 1, 3, 40]),
    noise=st.sampled_from([0, 0.01, 0.1]),
    k=st.sampled_from([None, 1, 10, 300]),
    weighted=st.booleans(),
    filtered=st.booleans(),
    scan_work=st.sampled_from([10**12, 10**7, 10**6]),
)
def test_a_trie_gives_the_hits_of_a_full_sort(
    walks, seed, n_bits, clusters, noise, k, weighted, filtered, scan_work
):
    rng, n, walks["scan_work"] = np.random.default_rng(seed), 9000, scan_work
    ids, codes = rng.permutation(n).astype(np.uint64), random_codes(rng, n, n_bits, clusters, noise)
    rare, index = rng.random(n) < 0.1, HammingIndex(n_bits)
    for part in (slice(0, 8000), slice(7900, n)):
        index.upsert(ids[part], codes[part], tags=np.where(rare[part], "rare", "common").tolist())
    index.delete(ids[::7])
    kept = (np.arange(n) % 7 > 0) & (rare | (not filtered))
    queries = random_codes(rng, 5, n_bits, clusters, 0.1)
    weights = rng.integers(0, 16, (5, n_bits)) if weighted else [None] * 5
    radius = int(rng.integers(0, 1 + n_bits * (2 if weighted else 0.3))) if k is None else None

    found = index.search(
        queries,
        k,
        radius=radius,
        weights=weights if weighted else None,
        where=TagFilter(any_of=["rare"]) if filtered else None,
    )

    assert listed(found) == [
        nearest(ids[kept], codes[kept], query, k, radius, own)
        for query, own in zip(queries, weights, strict=True)
    ]
    assert scan_work < 10**12 or not walks["given up"] or walks["answered"]


def test_large_tables_get_a_trie_that_answers_by_itself(monkeypatch):
    rng = np.random.default_rng(0)
    ids, codes = np.arange(300_000, dtype=np.uint64), random_codes(rng, 300_000, 32, 20, 0.02)
    index = HammingIndex(32)
    index.upsert(ids, codes)
    queries = random_codes(rng, 8, 32, 20, 0.01)
    monkeypatch.setattr(engine.kernels, "scan", None)

    assert listed(index.search(queries, 10)) == [nearest(ids, codes, q, 10) for q in queries]


def test_walks_that_do_not_pay_are_seldom_tried():
    rng = np.random.default_rng(0)
    index = HammingIndex(128)
    index.upsert(np.arange(40_000), random_codes(rng, 40_000, 128))
    (built,) = index._table.segments[0].trie
    credits = []
    for query in random_codes(rng, 90, 128):
        index.search(query)
        credits.append(int(built.credit[0]))

    assert 0 < (np.diff(credits) < 0).sum() <= 11


def test_a_trie_that_finds_no_memory_fails_no_write_and_is_built_later(walks, monkeypatch):
    rng = np.random.default_rng(0)
    ids, codes = np.arange(9000, dtype=np.uint64), random_codes(rng, 9000, 32, 3, 0.1)
    expected = [nearest(ids[1:], codes[1:], query, 5) for query in codes[:4]]
    index, split = HammingIndex(32), trie._split

    def split_small_segments(cells, stems, rows, *others):
        if len(rows) > 2000:
            raise MemoryError
        return split(cells, stems, rows, *others)

    monkeypatch.setattr(trie, "_split", split_small_segments)
    index.upsert(ids[:8000], codes[:8000])
    index.upsert(ids[8000:], codes[8000:])
    assert index.delete([0]) == 1
    assert [bool(segment.trie) for segment in index._table.segments] == [False, True]
    assert listed(index.search(codes[:4], 5)) == expected

    monkeypatch.setattr(trie, "_split", split)
    index.delete([0])
    assert all(segment.trie for segment in index._table.segments)
    assert listed(index.search(codes[:4], 5)) == expected
