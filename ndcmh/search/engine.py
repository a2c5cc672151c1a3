"""Runs a batch of queries over segments, by trie or by scan, on one thread or several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ndcmh.arrays import Bytes, Ints
from ndcmh.codes import MAX_WEIGHT
from ndcmh.query import Queries, Scope
from ndcmh.results import Results
from ndcmh.search import kernels
from ndcmh.search.distances import NO_BOUND, cost_tables
from ndcmh.search.kernels import Columns
from ndcmh.search.segment import Segment, Selection
from ndcmh.search.simd import BLOCK
from ndcmh.search.walk import walk
from ndcmh.threads import thread_map

# Work is counted in the code bytes that a scan compares.
WORK_PER_S = 30e9
THREAD_WORK = 4_000_000  # with less, waking another thread costs more than it saves
# The queries that share a pass: their cost tables and candidates should stay in the L2 cache.
PASS_BYTES = 400_000
FIRST_RADIUS_K = 1024


class _Job(NamedTuple):
    """What to find: the nearest `k` within `radius`, among the selections of all segments."""

    selections: Sequence[Selection]
    k: int
    radius: int


def search(
    segments: Sequence[Segment], queries: Queries, scope: Scope, n_threads: int = 1
) -> Results:
    """Return the exact hits of checked `queries` in segments that share no live id."""
    selections, n_items = [], 0
    for segment in segments:
        if segment.planes.shape[1] != queries.codes.shape[1]:
            raise ValueError("queries and segments differ in width")
        if len((selection := segment.select(scope.where)).ids):
            selections.append(selection)
            n_items += len(selection.ids)
    if not selections or not len(queries):
        return Results.empty(len(queries))
    k = min(scope.k or n_items, n_items)
    if scope.radius is None:
        return _nearest(_Job(selections, k, NO_BOUND), queries, n_threads)
    job = _Job(selections, min(k, FIRST_RADIUS_K), min(scope.radius, NO_BOUND))
    return _within(job, queries, k, n_threads)


def longest_seconds(segments: Sequence[Segment], n_queries: int, scope: Scope) -> float:
    """Return a rough upper bound on the time that `search` takes on one thread."""
    work, hits = 0, scope.k or FIRST_RADIUS_K
    for segment in segments:
        known = segment if scope.where is None else segment.selections.get(scope.where)
        n_bytes = (known or segment).planes.size
        work += n_queries * (n_bytes + 3000 * min(hits, segment.n_alive) + 30_000)
        if scope.where and not known:
            work += 200 * len(segment.ids) + 100_000 * len(scope.where.tags)
    return work / WORK_PER_S


def merge(parts: Sequence[Results], k: int | None) -> Results:
    """Return the nearest `k`, or all, of the hits that the same queries had in disjoint sets."""
    columns = [(part.offsets, part.ids, part.distances) for part in parts]
    return Results(*_merged(columns, k or sum(len(part.ids) for part in parts)))


def _merged(found: Sequence[Columns], k: int) -> Columns:
    best, *others = found
    for other in others:
        best = kernels.merge(*best, *other, k)
    return best


def _within(job: _Job, queries: Queries, k: int, n_threads: int) -> Results:
    """Search with room for few hits, as most radii need, and again for queries that fill it."""
    results = _nearest(job, queries, n_threads)
    full = np.flatnonzero(results.counts == job.k)
    if job.k == k or not len(full):
        return results
    again = _within(job._replace(k=min(32 * job.k, k)), queries[full], k, n_threads)
    parts = results.split([1] * len(results))
    for position, query in enumerate(full):
        parts[query] = again.part(position, position + 1)
    return Results.concatenate(parts)


def _nearest(job: _Job, queries: Queries, n_threads: int) -> Results:
    """Divide the queries into passes, and those among the threads."""
    n_queries, n_bytes = queries.codes.shape
    farthest = 8 * n_bytes * (1 if queries.weights is None else MAX_WEIGHT)
    if n_queries == 1 or n_queries < n_threads:  # too few to go round, so threads share the items
        return Results(*_one_pass(job, queries, farthest, n_threads))
    work = n_queries * sum(selection.planes.size for selection in job.selections)
    n_threads = max(1, min(n_threads, work // THREAD_WORK))
    most = max(8, PASS_BYTES // (32 * n_bytes + 20 * job.k + 4 * farthest + 512))
    size = -(-n_queries // (-(-n_queries // (most * n_threads)) * n_threads))
    parts = [queries[start : start + size] for start in range(0, n_queries, size)]
    found = thread_map(lambda part: Results(*_one_pass(job, part, farthest, 1)), parts, n_threads)
    return Results.concatenate(found)


def _one_pass(job: _Job, queries: Queries, farthest: int, n_threads: int) -> Columns:
    """Search segment by segment. The hits so far set how far the next one need be searched."""
    tables, radii = cost_tables(queries), np.empty(len(queries), np.int64)
    radii.fill(min(job.radius, farthest))
    best = None
    for selection in job.selections:
        if best is not None:
            kernels.tighten(radii, best[0], best[2], job.k)
        found = _in_selection(selection, tables, job.k, radii, n_threads)
        best = found if best is None else kernels.merge(*best, *found, job.k)
    assert best is not None
    return best


def _in_selection(
    selection: Selection, tables: Bytes, k: int, radii: Ints, n_threads: int
) -> Columns:
    k = min(k, len(selection.ids))
    for trie in selection.trie[:]:
        offsets, ids, distances, n_given_up, given_up = walk(
            *trie, selection.ids, selection.allowed, tables, k, radii, selection.planes.size
        )
        if not n_given_up:
            return offsets, ids, distances
        if n_given_up < len(tables):
            scanned = _scan(selection, tables[given_up], k, radii[given_up], n_threads)
            found = Results(*scanned).spread(given_up)
            return kernels.merge(offsets, ids, distances, found.offsets, *scanned[1:], k)
    return _scan(selection, tables, k, radii, n_threads)


def _scan(selection: Selection, tables: Bytes, k: int, radii: Ints, n_threads: int) -> Columns:
    ids, planes, allowed, _ = selection
    n_parts = min(n_threads, len(tables) * planes.size // THREAD_WORK)
    if n_parts <= 1:
        return kernels.scan(planes, ids, allowed, tables, k, radii)

    def scan_part(part: int) -> Columns:
        start, stop = (len(planes) * each // n_parts for each in (part, part + 1))
        own = planes[start:stop], ids[start * BLOCK :], allowed[start * BLOCK // 64 :]
        return kernels.scan(*own, tables, k, radii)

    return _merged(thread_map(scan_part, range(n_parts), n_parts), k)
