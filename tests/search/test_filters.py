import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ndcmh import HammingIndex, TagFilter
from ndcmh.core.items import Items
from ndcmh.search import filters
from ndcmh.search.table import Table
from references import listed, nearest, random_codes

SEEDS = st.integers(0, 2**32)


def table_of(tags):
    """Return a table in which item i has the tag tags[i]."""
    codes = np.zeros((len(tags), 1), np.uint8)
    return Table().upsert(Items.of(range(len(tags)), codes, tags, 8))


@given(seed=SEEDS, conditions=st.lists(st.tuples(*[st.sets(st.integers(0, 6))] * 3), max_size=6))
def test_filters_of_any_selectivity_match_python_sets(seed, conditions):
    rng, n = np.random.default_rng(seed), 3000
    has = rng.random((n, 6)) < [0.9, 0.5, 0.1, 0.04, 0.01, 0.001]
    tags = [{f"t{tag}" for tag in np.flatnonzero(own)} for own in has]
    codes, query, index = random_codes(rng, n, 16), random_codes(rng, 1, 16), HammingIndex(16)
    index.upsert(range(n), codes, tags=tags)
    alive = set(range(n))
    for condition in conditions * 2:  # the second time, from memory and after more deletions
        every, some, none = ({f"t{tag}" for tag in list(part)[:2]} for part in condition)
        where = TagFilter(sorted(every), sorted(some) or None, sorted(none))
        rows = [
            row
            for row in sorted(alive)
            if every <= tags[row] and (not some or some & tags[row]) and not none & tags[row]
        ]

        assert index.count(where) == len(rows)
        assert listed(index.search(query, 20, where=where)) == [
            nearest(np.array(rows), codes[rows], query, 20)
        ]
        index.delete(gone := rows[:50:2])
        alive -= set(gone)


def test_a_repeated_filter_is_matched_once_even_across_deletions():
    table = table_of(["rare"] * 10 + ["common"] * 3990)

    with mock.patch.object(filters, "matching_rows", wraps=filters.matching_rows) as matching:
        for n_deleted in range(1, 4):
            table = table.delete(np.uint64([n_deleted, 100 + n_deleted]))
            assert table.count(TagFilter("rare")) == 10 - n_deleted
            assert table.count(TagFilter("common")) == 3990 - n_deleted

    assert matching.call_count == 2


def test_snapshots_that_share_a_cache_each_see_their_own_deletions():
    whole = table_of(["rare"] * 10 + ["common"] * 3990)
    fewer_rare, fewer_common = (whole.delete(np.uint64(ids)) for ids in ([0, 1], [10, 11]))

    def counts(table):
        return table.count(TagFilter("rare")), table.count(TagFilter("common"))

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(counts, [whole, fewer_rare, fewer_common] * 300))

    assert found == [(10, 3990), (8, 3990), (10, 3988)] * 300


def test_filters_that_are_never_repeated_do_not_pile_up():
    table = table_of([str(owner) for owner in range(4000)])
    table.count(TagFilter("0"))  # loads the kernels

    tracemalloc.start()
    try:
        assert all(table.count(TagFilter(str(owner))) == 1 for owner in range(1000))
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert held_bytes < 1.5 * 4000 * (8 + 1)  # of the ids and codes
