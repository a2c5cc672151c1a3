"""A range filter beside a tag filter, each keeping 1% of a table of generated codes.

usage: python benchmarks/ranges.py [MILLIONS OF ITEMS]
"""

import sys
import time
from functools import partial

import numpy as np

from harness import clustered_codes, heading, race, row, uniform_codes
from ndcmh import HammingIndex, Range
from ndcmh.core.query import Queries

N_TAGS, N_QUERIES, BATCH = 100, 200, 50
TAGS = [f"tag {number:02}" for number in range(N_TAGS)]


def index_of(codes, times):
    """Return an index whose items each have a time, and the tag of that time's hundredth."""
    n_items = len(codes)
    tags = np.array(TAGS, object)[(times * N_TAGS // n_items).astype(int)]
    index = HammingIndex(64, n_threads=1)
    index.upsert(np.arange(n_items), codes, tags=tags, fields={"time": times})
    return index


def search_all(index, batches, where_of):
    for number, queries in enumerate(batches):
        index.search(queries, where=where_of(number))


def compare(name, codes, queries, order, times):
    index, width = index_of(codes, times), len(codes) // N_TAGS
    rng = np.random.default_rng(0)

    def between(start):
        return {"time": Range(gte=start, lt=start + width)}

    index.search(queries[:1], where=TAGS[0])  # loads the kernels
    start = time.perf_counter()
    first = index.search(queries, where=between(0))
    sorting_s = time.perf_counter() - start
    assert (first.ids == index.search(queries, where=TAGS[0]).ids).all()

    # The tags' matches are cached. No range is ever repeated.
    nearby = (lambda _: TAGS[50]), (lambda _: between(50 * width + 1000 * rng.random()))
    anywhere = (lambda n: TAGS[n % N_TAGS]), (lambda _: between(99 * width * rng.random()))
    for filters, where_ofs, size in (
        ("One", nearby, 1),
        ("Any", anywhere, 1),
        (f"One, in batches of {BATCH}", nearby, BATCH),
    ):
        batches = [queries[first : first + size] for first in range(0, N_QUERIES, size)]
        seconds = race(*(partial(search_all, index, batches, each) for each in where_ofs), rounds=7)
        tag_us, range_us = (1e6 * each / N_QUERIES for each in seconds)
        ratio = f"{range_us / tag_us:.2f}"
        row(name, order, filters, f"{tag_us:.0f}", f"{range_us:.0f}", ratio, f"{sorting_s:.1f}")


def main(n_items):
    heading(
        f"One query on {n_items:,} 64-bit codes, k = 10, on one thread",
        *("Table", "Time", "Filters", "Tag, µs", "Range, µs", "Ratio", "First range, s"),
    )
    clustered, query_codes, weights = clustered_codes(n_items, N_QUERIES, detail_bits=32)
    tables = {
        "Uniform": (uniform_codes(n_items, 64), Queries(uniform_codes(N_QUERIES, 64, seed=1))),
        "Default set-up": (clustered, Queries(query_codes, weights)),
    }
    times = np.arange(n_items, dtype=np.float64)
    orders = {"Follows ids": times, "Shuffled": np.random.default_rng(1).permutation(times)}
    for name, (codes, queries) in tables.items():
        for order, values in orders.items():
            compare(name, codes, queries, order, values)


if __name__ == "__main__":
    main(int(1e6 * float(sys.argv[1])) if sys.argv[1:] else 10_000_000)
