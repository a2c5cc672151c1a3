"""The scan, and merging hits. These loops check no bounds; `engine` does so for them.

A query becomes one 16-entry table of costs per nibble, so a byte shuffle prices 32 items of a plane
(see `layout`) at once, and plain and weighted queries of any width run the same instructions.
"""

from typing import Any

import numpy as np

from ndcmh.arrays import Bytes, Distances, Ids, Ints
from ndcmh.jit import INT, array, bare_helper, kernel
from ndcmh.search import simd
from ndcmh.search.simd import BLOCK

TILE_BYTES = 10_240  # every query visits a tile while its nibbles are in the L1 cache
SPLIT_QUERIES = 4  # from this many, it pays to split a tile into nibbles once for them all
AHEAD_BYTES = 2048
NO_BOUND = 65_535

Columns = tuple[Ints, Ids, Distances]  # offsets, ids and distances, as in Results
_COLUMNS = (array("int64"), array("uint64"), array("uint16"))


@kernel(array("uint8", 2), array("uint8", 2))
def cost_tables(codes: Bytes, weights: Bytes) -> Bytes:
    """Return (n, n_bytes, 32) tables: what each value of a byte's low, then high, nibble costs.

    `weights` is (n, 8 * n_bytes), or has no rows for plain queries.
    """
    n, n_bytes = codes.shape
    tables = np.zeros((n, n_bytes, 32), np.uint8)
    for query in range(n):
        for byte in range(n_bytes):
            for bit in range(8):
                weight = weights[query, 8 * byte + 7 - bit] if len(weights) else np.uint8(1)
                own = codes[query, byte] >> bit
                for nibble in range(16):
                    differs = (nibble >> bit % 4 ^ own) & 1
                    tables[query, byte, bit // 4 * 16 + nibble] += weight * differs
    return tables


@bare_helper
def _split(planes: Bytes, first: int, stop: int, nibbles: Bytes) -> None:
    """Write each plane of blocks first:stop as two: its low nibbles, then its high ones."""
    start = first * planes.shape[1] * BLOCK
    for at in range(0, (stop - first) * planes.shape[1] * BLOCK, BLOCK):
        lanes = simd.load(planes, start + at)
        simd.store(nibbles, 2 * at, simd.low_nibbles(lanes))
        simd.store(nibbles, 2 * at + BLOCK, simd.high_nibbles(lanes))


@bare_helper
def _cost(codes: Bytes, is_split: bool, ahead: int, plane: int, tables: Bytes, table: int) -> Any:
    """Return what one byte of the code adds to the distance of each of a block's items."""
    if is_split:
        low, high = simd.load(codes, 2 * plane * BLOCK), simd.load(codes, (2 * plane + 1) * BLOCK)
    else:
        if ahead:
            simd.prefetch(codes, plane * BLOCK + ahead)
            simd.prefetch(codes, plane * BLOCK + ahead + 64)
        lanes = simd.load(codes, plane * BLOCK)
        low, high = simd.low_nibbles(lanes), simd.high_nibbles(lanes)
    return simd.add_saturating(
        simd.look_up(tables, 32 * table, low), simd.look_up(tables, 32 * table + 16, high)
    )


@bare_helper
def next_block(
    codes: Bytes,
    is_split: bool,
    block: int,
    stop: int,
    tables: Bytes,
    table: int,
    bound: int,
    found: Distances,
) -> int:
    """Return the first block from `block` with an item nearer than `bound`, or else `stop`.

    Its distances are left in `found`; those below the bound are exact. The first byte is priced by
    `table`, counting over all the queries' tables.
    """
    n_bytes, ahead = codes.shape[1], AHEAD_BYTES if stop - block > 4 else 0
    while block < stop:
        plane = block * n_bytes
        narrow = _cost(codes, is_split, ahead, plane, tables, table)
        if bound <= 255:
            for byte in range(1, n_bytes):
                cost = _cost(codes, is_split, ahead, plane + byte, tables, table + byte)
                narrow = simd.add_saturating(narrow, cost)
            if simd.any_below(narrow, bound):
                simd.store(found, 0, simd.widen(narrow))
                break
        else:
            wide = simd.pair_up(narrow)
            for byte in range(1, n_bytes, 2):  # two bytes cost at most 240
                narrow = _cost(codes, is_split, ahead, plane + byte, tables, table + byte)
                if byte + 1 < n_bytes:
                    cost = _cost(codes, is_split, ahead, plane + byte + 1, tables, table + byte + 1)
                    narrow = simd.add_saturating(narrow, cost)
                wide = simd.add(wide, simd.pair_up(narrow))
            wide = simd.unpair(wide)
            if simd.any_below(wide, bound):
                simd.store(found, 0, wide)
                break
        block += 1
    return block


@kernel(array("uint8", 3), array("uint8", 3))
def measure_all(planes: Bytes, tables: Bytes) -> Distances:
    """Return the distance from each query to each row, the last block's padding included."""
    shape = (len(tables), len(planes) * BLOCK)
    distances = np.empty(shape, np.uint16)
    for query in range(len(tables)):
        for block in range(len(planes)):
            found, table = distances[query, block * BLOCK :], query * planes.shape[1]
            next_block(planes, False, block, block + 1, tables, table, NO_BOUND, found)
    return distances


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
def scan(planes: Bytes, ids: Ids, allowed: Ids, tables: Bytes, k: int, radii: Ints) -> Columns:
    """Return each query's nearest `k` items within its radius, by distance, then row.

    `allowed` has a bit per row. A count per distance stands in for a heap: a query's bound falls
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

    tile = max(1, TILE_BYTES // (planes.shape[1] * BLOCK)) if n_queries > 1 else len(planes) + 1
    is_split = n_queries >= SPLIT_QUERIES
    nibbles = np.empty((tile * is_split, planes.shape[1], 2 * BLOCK), np.uint8)
    for first in range(0, len(planes), tile):
        stop = min(first + tile, len(planes))
        if is_split:
            _split(planes, first, stop, nibbles)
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
                        rows[query, size], distances[query, size] = (
                            block * BLOCK + lane,
                            found[lane],
                        )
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
            place, counts[query, distance] = place + counts[query, distance], place
        for i in range(offsets[query + 1] - offsets[query]):
            near_by = distances[query, i]
            to = offsets[query] + counts[query, near_by]
            hit_ids[to], hit_distances[to] = ids[rows[query, i]], near_by
            counts[query, near_by] += 1
    return offsets, hit_ids, hit_distances


@kernel(*_COLUMNS, *_COLUMNS, INT)
def merge(
    offsets_a: Ints,
    ids_a: Ids,
    distances_a: Distances,
    offsets_b: Ints,
    ids_b: Ids,
    distances_b: Distances,
    k: int,
) -> Columns:
    """Return each query's first `k` hits, by distance and then id, from two ordered results."""
    offsets = np.zeros(len(offsets_a), np.int64)
    most = min(len(ids_a) + len(ids_b), k * (len(offsets) - 1))
    ids, distances = np.empty(most, np.uint64), np.empty(most, np.uint16)
    for query in range(len(offsets) - 1):
        a, end_a = offsets_a[query], offsets_a[query + 1]
        b, end_b = offsets_b[query], offsets_b[query + 1]
        offsets[query + 1] = offsets[query] + min(k, end_a - a + end_b - b)
        for to in range(offsets[query], offsets[query + 1]):
            if b == end_b or (
                a < end_a and (distances_a[a], ids_a[a]) < (distances_b[b], ids_b[b])
            ):
                ids[to], distances[to] = ids_a[a], distances_a[a]
                a += 1
            else:
                ids[to], distances[to] = ids_b[b], distances_b[b]
                b += 1
    return offsets, ids[: offsets[-1]], distances[: offsets[-1]]


@kernel(array("int64", writable=True), array("int64"), array("uint16"), INT)
def tighten(radii: Ints, offsets: Ints, distances: Distances, k: int) -> None:
    """Shrink the radius of each query that has `k` hits to the distance of its last."""
    for query in range(len(radii)):
        if offsets[query + 1] - offsets[query] == k:
            radii[query] = distances[offsets[query + 1] - 1]
