"""The distances from a query to a block of items.

A query becomes one 16-entry table of costs per nibble, so one byte shuffle looks up the costs of
32 items of a plane, and plain and weighted queries of any width run the same instructions.
"""

from typing import Any

import numpy as np

from ndcmh.core.arrays import Bytes, Distances
from ndcmh.core.jit import array, bare_helper, kernel
from ndcmh.search.kernels import simd
from ndcmh.search.kernels.simd import BLOCK

PREFETCH_BYTES = 2048  # how far ahead of the scan the codes are fetched
NO_BOUND = 65_535  # greater than any distance


@kernel(array("uint8", 2), array("uint8", 2))
def nibble_costs(codes: Bytes, weights: Bytes) -> Bytes:
    """Return the queries' cost tables. `weights` is (n, 8 * n_bytes), or empty if all are 1."""
    n, n_bytes = codes.shape
    tables = np.zeros((n, n_bytes, 32), np.uint8)
    for query in range(n):
        for byte in range(n_bytes):
            for bit in range(8):
                weight = weights[query, 8 * byte + 7 - bit] if len(weights) else np.uint8(1)
                own = codes[query, byte] >> bit
                for nibble in range(16):
                    differs = ((nibble >> (bit % 4)) ^ own) & 1
                    tables[query, byte, bit // 4 * 16 + nibble] += weight * differs
    return tables


@bare_helper
def split_nibbles(planes: Bytes, first: int, stop: int, nibbles: Bytes) -> None:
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

    Args:
        codes: Planes, or if `is_split`, what `split_nibbles` made of them.
        table: The cost table of the first byte, counting over all the queries' tables.
        found: Receives the block's distances. Those below the bound are exact.
    """
    n_bytes = codes.shape[1]
    ahead = PREFETCH_BYTES if stop - block > 4 else 0
    while block < stop:
        plane = block * n_bytes
        narrow = _cost(codes, is_split, ahead, plane, tables, table)
        if bound <= 255:  # sums that saturate at 255 cannot be below the bound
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
def distance_matrix(planes: Bytes, tables: Bytes) -> Distances:
    """Return the distance from each query to each row, the last block's padding included."""
    shape = (len(tables), len(planes) * BLOCK)
    distances = np.empty(shape, np.uint16)
    for query in range(len(tables)):
        table = query * planes.shape[1]
        for block in range(len(planes)):
            found = distances[query, block * BLOCK :]
            next_block(planes, False, block, block + 1, tables, table, NO_BOUND, found)
    return distances
