"""Runs a batch of queries over segments, on one thread or several."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ndcmh.arrays import Bytes, Distances, Ids
from ndcmh.codes import MAX_WEIGHT
from ndcmh.query import Queries, Scope
from ndcmh.results import Results
from ndcmh.search import kernels
from ndcmh.search.segment import Segment
from ndcmh.search.simd import BLOCK
from ndcmh.threads import thread_map

# Bytes of codes to compare, below which waking another thread costs more than it saves.
THREAD_WORK = 4_000_000
# The queries that share a pass: their cost tables and candidates should stay in the L2 cache.
PASS_BYTES = 400_000
FIRST_RADIUS_K = 1024

_PLAIN = np.empty((0, 0), np.uint8)


class _Span(NamedTuple):
    """Consecutive blocks of a segment, as the kernel takes them."""

    planes: Bytes
    ids: Ids
    allowed: Ids

    def share(self, part: int, n_parts: int) -> "_Span":
        start, stop = (len(self.planes) * p // n_parts for p in (part, part + 1))
        return _Span(
            self.planes[start:stop],
            self.ids[start * BLOCK : stop * BLOCK],
            self.allowed[start * BLOCK // 64 : stop * BLOCK // 64],
        )


def search(
    segments: Sequence[Segment], queries: Queries, scope: Scope, n_threads: int = 1
) -> Results:
    """Return the exact hits of checked `queries` in segments that share no live id."""
    if not segments or not len(queries):
        return Results.empty(len(queries))
    if any(segment.planes.shape[1] != queries.codes.shape[1] for segment in segments):
        raise ValueError("queries and segments differ in width")
    spans = [_Span(s.planes, s.ids, s.allowed(scope.where)) for s in segments]
    radius = kernels.NO_BOUND if scope.radius is None else min(scope.radius, kernels.NO_BOUND)
    n_items = sum(segment.n_alive for segment in segments)
    k = min(scope.k or n_items, n_items)
    if scope.radius is None:
        return _nearest(spans, queries, k, radius, n_threads)
    return _within(spans, queries, min(k, FIRST_RADIUS_K), k, radius, n_threads)


def all_distances(codes: Bytes) -> Callable[[Queries], Distances]:
    """Return a function from queries of the same width to their distances to all `codes`."""
    planes = kernels.to_planes(codes)
    return lambda queries: kernels.measure_all(planes, _cost_tables(queries))


def _cost_tables(queries: Queries) -> Bytes:
    return kernels.cost_tables(
        queries.codes, _PLAIN if queries.weights is None else queries.weights
    )


def _within(
    spans: Sequence[_Span], queries: Queries, room: int, k: int, radius: int, n_threads: int
) -> Results:
    """Search with `room` for few hits, as most radii need, and again for queries that fill it."""
    results = _nearest(spans, queries, room, radius, n_threads)
    full = np.flatnonzero(results.counts == room)
    if room == k or not len(full):
        return results
    again = _within(spans, queries[full], min(32 * room, k), k, radius, n_threads)
    parts = [results.part(query, query + 1) for query in range(len(results))]
    for position, query in enumerate(full):
        parts[query] = again.part(position, position + 1)
    return Results.concatenate(parts)


def _nearest(
    spans: Sequence[_Span], queries: Queries, k: int, radius: int, n_threads: int
) -> Results:
    n_queries, n_bytes = queries.codes.shape
    farthest = 8 * n_bytes * (1 if queries.weights is None else MAX_WEIGHT)
    work = n_queries * sum(span.planes.size for span in spans)
    n_threads = max(1, min(n_threads, work // THREAD_WORK))

    def one_pass(part: Queries, over: Sequence[_Span]) -> kernels.Columns:
        tables = _cost_tables(part)
        found = [
            kernels.scan(*span, tables, min(k, len(span.ids) + 1), radius, farthest)
            for span in over
        ]
        return reduce(merge, found)

    def merge(a: kernels.Columns, b: kernels.Columns) -> kernels.Columns:
        return kernels.merge(*a, *b, k)

    if n_queries < n_threads:  # too few queries to go round, so the threads share the items
        shares = [[span.share(i, n_threads) for span in spans] for i in range(n_threads)]
        return Results(
            *reduce(merge, thread_map(lambda s: one_pass(queries, s), shares, n_threads))
        )
    most = max(8, PASS_BYTES // (32 * n_bytes + 20 * k + 4 * farthest + 512))
    n_passes = -(-n_queries // (most * n_threads)) * n_threads
    if n_passes == 1:
        return Results(*one_pass(queries, spans))
    size = -(-n_queries // n_passes)
    parts = [queries[start : start + size] for start in range(0, n_queries, size)]
    return Results.concatenate(thread_map(lambda p: Results(*one_pass(p, spans)), parts, n_threads))
