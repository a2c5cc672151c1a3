"""Exact search by comparing the queries with every code."""

import numpy as np

from ndcmh.core.arrays import Bitmap, Bytes, Distances, Ids, Ints
from ndcmh.core.jit import INT, array, bare_helper, kernel
from ndcmh.search.kernels import simd
from ndcmh.search.kernels.costs import next_block, split_nibbles
from ndcmh.search.kernels.hits import HitArrays
from ndcmh.search.kernels.simd import BLOCK

TILE_BYTES = 10_240  # every query visits a tile while its nibbles are in the L1 cache
SPLIT_QUERIES = 4  # from this many, it pays to split a tile into nibbles once for them all


@bare_helper
def _prune(rows: Ints, distances: Distances, size: int, bound: int, n_ties: int) -> int:
    """Keep the candidates below `bound` and the first `n_ties` at it. Return how many."""
    kept = 0
    for i in range(size):
        tie = distances[i] == bound and n_ties > 0
        rows[kept], distances[kept] = rows[i], distances[i]
        kept += tie or distances[i] < bound
        n_ties -= tie
    return kept


@kernel(array("uint8", 3), array("uint64"), array("uint64"), array("uint8", 3), INT, array("int64"))
def scan(planes: Bytes, ids: Ids, allowed: Bitmap, tables: Bytes, k: int, radii: Ints) -> HitArrays:
    """Return each query's nearest `k` items within its radius, by distance, then row.

    Only `allowed` rows count. A count per distance stands in for a heap: a query's bound falls
    whenever `k` candidates lie below it, and since rows come in order, a later tie with the bound
    can never win.
    """
    n_queries, capacity = len(tables), 2 * k + BLOCK
    rows = np.empty((n_queries, capacity), np.int64)
    distances = np.empty((n_queries, capacity), np.uint16)
    counts = np.zeros((n_queries, radii.max() + 2), np.int32)
    state = np.zeros((n_queries, 3), np.int64)  # the bound, candidates below it, candidates held
    for query in range(n_queries):
        state[query, 0] = radii[query] + 1
    found = np.empty(BLOCK, np.uint16)

    tile = len(planes) + 1  # in blocks; a single query gains nothing from tiles
    if n_queries > 1:
        tile = max(1, TILE_BYTES // (planes.shape[1] * BLOCK))
    is_split = n_queries >= SPLIT_QUERIES
    nibbles = np.empty((tile if is_split else 0, planes.shape[1], 2 * BLOCK), np.uint8)
    for first in range(0, len(planes), tile):
        stop = min(first + tile, len(planes))
        if is_split:
            split_nibbles(planes, first, stop, nibbles)
        for query in range(n_queries):
            bound, below, size = state[query, 0], state[query, 1], state[query, 2]
            block, table = first, query * planes.shape[1]
            while bound:
                while block < stop and not allowed[2 * block] | allowed[2 * block + 1]:
                    block += 1
                if is_split:
                    block = first + next_block(
                        nibbles, True, block - first, stop - first, tables, table, bound, found
                    )
                else:
                    block = next_block(planes, False, block, stop, tables, table, bound, found)
                if block == stop:
                    break
                if size > 2 * k:
                    size = _prune(rows[query], distances[query], size, bound, k - below)
                for half in range(2):
                    near = simd.bits_below(found, 64 * half, bound) & allowed[2 * block + half]
                    while near:
                        lane = 64 * half + simd.lowest_bit(near)
                        near &= near - np.uint64(1)
                        rows[query, size] = block * BLOCK + lane
                        distances[query, size] = found[lane]
                        counts[query, found[lane]] += 1
                        size += 1
                        below += 1
                while below >= k:
                    bound -= 1
                    below -= counts[query, bound]
                block += 1
            state[query, 0], state[query, 1], state[query, 2] = bound, below, size

    offsets = np.zeros(n_queries + 1, np.int64)
    for query in range(n_queries):
        bound, below, size = state[query, 0], state[query, 1], state[query, 2]
        size = _prune(rows[query], distances[query], size, bound, k - below)
        offsets[query + 1] = offsets[query] + size
    hit_ids, hit_distances = np.empty(offsets[-1], np.uint64), np.empty(offsets[-1], np.uint16)
    for query in range(n_queries):  # a counting sort: counts become the next place per distance
        place = 0
        for distance in range(state[query, 0] + 1):
            count = counts[query, distance]
            counts[query, distance] = place
            place += count
        for i in range(offsets[query + 1] - offsets[query]):
            hit_distance = distances[query, i]
            to = offsets[query] + counts[query, hit_distance]
            hit_ids[to] = ids[rows[query, i]]
            hit_distances[to] = hit_distance
            counts[query, hit_distance] += 1
    return offsets, hit_ids, hit_distances
