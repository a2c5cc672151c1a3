"""Exact search of a trie, in time that depends on the query's neighbourhood, not on the table.

A round visits every cell whose prefix costs no more than a threshold, and the threshold rises until
k items lie within it. A round goes level by level, so that its reads do not wait for each other.
A query that has cost about a quarter of a scan is given up, and left to the scan.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndcmh.core.arrays import Bytes, Distances, Flags, Ids, Ints, Words
from ndcmh.core.jit import INT, array, bare_helper, kernel
from ndcmh.search import simd
from ndcmh.search.distances import NO_BOUND, next_block
from ndcmh.search.simd import BLOCK
from ndcmh.search.trie import EQUAL_CODES, STEM_BYTES

# Work is counted in the code bytes that a scan compares in the same time.
CELL_WORK, BLOCK_WORK, HIT_WORK = 300, 700, 1500
PATIENCE = 0.28
CELLS_AT_FIRST, MOST_CELLS = 8000, 1 << 21
AHEAD = 8  # leaves are fetched this many before they are read

# A cell on its way is its stem's cost << 48 | its prefix's cost << 32 | its position.
# A hit is its distance << 32 | its row.
Keys = NDArray[np.int64]
_LOW = 0xFFFFFFFF


@bare_helper
def _push(heap: Keys, size: int, key: Any) -> None:
    """Put `key` in the place of the greatest of a max-heap."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= key:
            break
        heap[at], at = heap[child], child
    heap[at] = key


@bare_helper
def _price(table: Bytes, steps: Keys) -> None:
    """Fill each level's row of `steps` with what each nibble adds to a cell, cheapest first."""
    for level in range(len(steps)):
        unit = 1 << 32 | (level < 2 * STEM_BYTES) << 48
        for value in range(16):
            step, at = table[level // 2, 16 - level % 2 * 16 + value] * unit | value, value
            while at and steps[level, at - 1] > step:
                steps[level, at] = steps[level, at - 1]
                at -= 1
            steps[level, at] = step


@bare_helper
def _descend(
    cells: Words, steps: Keys, threshold: int, queue: Keys, leaves: Keys
) -> tuple[int, int, int]:
    """List the leaves within `threshold`.

    Return how many there are, the cells visited (-1 if `queue` is too short), and the least cost
    that was passed over.
    """
    queue[0], head, tail, n_leaves, beyond = 0, 0, 1, 0, NO_BOUND
    for level in range(len(steps) + 1):
        for at in range(head, tail):
            entry, head = queue[at], at + 1
            cell = entry & _LOW
            if cells[cell, 1] <= EQUAL_CODES:
                leaves[n_leaves] = entry
                n_leaves += cells[cell + 1, 0] > cells[cell, 0]
                continue
            if tail + 16 > len(queue):
                return 0, -1, 0
            for choice in range(16):
                child = entry - cell + cells[cell, 1] + steps[level, choice]
                if child >> 32 & 0xFFFF > threshold:
                    beyond = min(beyond, child >> 32 & 0xFFFF)
                    break
                queue[tail] = child
                tail += 1
                simd.prefetch(cells, 2 * (child & _LOW))
    return n_leaves, tail, beyond


@bare_helper
def _offer(rows: Words, allowed: Ids, heap: Keys, hit: Any) -> bool:
    """Add a sorted position's row to the nearest, if allowed. Return whether it was near enough."""
    row = np.int64(rows[hit & _LOW])
    key = hit - (hit & _LOW) + row
    if key >= heap[0]:
        return False
    if allowed[row >> 6] >> np.uint64(row & 63) & np.uint64(1):
        _push(heap, len(heap), key)
    return True


@bare_helper
def _offer_all(rows: Words, allowed: Ids, heap: Keys, near: Keys, n_near: int) -> int:
    for at in range(n_near):
        simd.prefetch(allowed, np.int64(rows[near[at] & _LOW]) >> 6)
    for at in range(n_near):
        _offer(rows, allowed, heap, near[at])
    return n_near * HIT_WORK


@bare_helper
def _read_leaves(
    trie: tuple[Words, Words, Bytes],
    allowed: Ids,
    table: Bytes,
    leaves: Keys,
    scratch: tuple[Keys, Keys, Distances],
    budget: int,
) -> int:
    """Offer the leaves' rows to the heap, and return the work, stopping once past `budget`."""
    (cells, rows, tails), (heap, near, found) = trie, scratch
    work, n_near, block_bytes = 0, 0, tails.shape[1] * BLOCK
    for at in range(len(leaves)):
        soon = leaves[min(at + AHEAD, len(leaves) - 1)] & _LOW
        first = np.int64(cells[soon, 0]) // BLOCK
        for line in range(
            0, min(2, (cells[soon + 1, 0] - 1) // BLOCK + 1 - first) * block_bytes, 64
        ):
            simd.prefetch(tails, first * block_bytes + line)
        stem, cost, cell = leaves[at] >> 48, leaves[at] >> 32 & 0xFFFF, leaves[at] & _LOW
        start, stop = np.int64(cells[cell, 0]), np.int64(cells[cell + 1, 0])
        if cells[cell, 1] == EQUAL_CODES or not block_bytes:
            for byte in range(tails.shape[1]):
                value, costs = tails[start // BLOCK, byte, start % BLOCK], table[STEM_BYTES + byte]
                stem += costs[value & 15] + costs[16 + (value >> 4)]
            # Equal codes are in row order, so the first that is not near enough ends them.
            while stem <= heap[0] >> 32 and start < stop and work <= budget:
                start = start + 1 if _offer(rows, allowed, heap, stem << 32 | start) else stop
                work += HIT_WORK // 4
            continue
        block: Any = start // BLOCK
        end = (stop - 1) // BLOCK + 1
        while block < end and cost <= heap[0] >> 32 and work <= budget:
            bound, before = (heap[0] >> 32) - stem + 1, block
            block = next_block(tails, False, block, end, table, STEM_BYTES, bound, found)  # type: ignore[arg-type]
            work += (min(block + 1, end) - before) * (BLOCK_WORK + block_bytes)
            for half in range(2 * (block < end)):
                lanes = simd.bits_below(found, 64 * half, bound)
                while lanes:
                    lane = 64 * half + simd.lowest_bit(lanes)
                    lanes &= lanes - np.uint64(1)
                    if start <= block * BLOCK + lane < stop:  # its row is fetched while it waits
                        simd.prefetch(rows, block * BLOCK + lane)
                        near[n_near] = (stem + found[lane]) << 32 | block * BLOCK + lane
                        n_near += 1
            if n_near > len(near) - BLOCK:
                work, n_near = work + _offer_all(rows, allowed, heap, near, n_near), 0
            block += 1
    return work + _offer_all(rows, allowed, heap, near, n_near)


@bare_helper
def _drain(heap: Keys, ids: Ids, hit_ids: Ids, distances: Distances) -> int:
    """Write out the heap's hits, nearest first, and return how many there are."""
    n_hits = 0
    for at in range(len(heap)):
        simd.prefetch(ids, heap[at] & _LOW)
    for last in range(len(heap) - 1, -1, -1):
        if heap[0] & _LOW != _LOW:
            hit_ids[last], distances[last] = ids[heap[0] & _LOW], heap[0] >> 32
            n_hits += 1
        _push(heap, last, heap[last])
    return n_hits


@kernel(
    *(array("uint32", 2), array("uint32"), array("uint8", 3), array("int64", writable=True)),
    *(array("uint64"), array("uint64"), array("uint8", 3), INT, array("int64"), INT),
)
def walk(
    cells: Words,
    rows: Words,
    tails: Bytes,
    credit: Ints,
    ids: Ids,
    allowed: Ids,
    tables: Bytes,
    k: int,
    radii: Ints,
    scan_work: int,
) -> tuple[Ints, Ids, Distances, int, Flags]:
    """Return what `kernels.scan` would, then how many queries were given up, and which.

    `credit` is the work that walks have saved of late. While they have not paid, few are tried.
    """
    n_queries, budget = len(tables), int(PATIENCE * scan_work)
    offsets, given_up = np.zeros(n_queries + 1, np.int64), np.ones(n_queries, np.bool_)
    hit_ids, distances = np.empty(n_queries * k, np.uint64), np.empty(n_queries * k, np.uint16)
    room = min(budget // CELL_WORK, MOST_CELLS) + 32
    lists, steps = (
        np.empty((2, min(room, CELLS_AT_FIRST)), np.int64),
        np.empty((2 * tables.shape[1], 16), np.int64),
    )
    heap = np.empty(k, np.int64)
    scratch = heap, np.empty(BLOCK + 32, np.int64), np.empty(BLOCK, np.uint16)
    for query in range(n_queries):
        first = offsets[query + 1] = offsets[query]
        if credit[0] < 0:
            credit[0] += budget // 16
            continue
        _price(tables[query], steps)
        threshold, stride, work, last_work = 0, 1, 0, 0
        while work <= budget:
            n_leaves, visited, beyond = _descend(cells, steps, threshold, lists[0], lists[1])
            if visited < 0:
                work += lists.shape[1] * CELL_WORK if lists.shape[1] < room else budget + 1
                lists = np.empty((2, min(16 * lists.shape[1], room)), np.int64)
                continue
            heap[:] = threshold << 32 | _LOW
            leaves, this_work = lists[1, :n_leaves], visited * CELL_WORK
            this_work += _read_leaves(
                (cells, rows, tails), allowed, tables[query], leaves, scratch, budget - work
            )
            work += this_work
            if heap[0] & _LOW != _LOW or threshold >= radii[query]:
                break
            if this_work < 2 * last_work:  # rounds repeat each other, so each should cost more
                stride *= 2
            elif this_work > 4 * last_work:
                stride = max(1, stride // 2)
            threshold = min(max(threshold + stride, 0 if n_leaves else beyond), radii[query])
            last_work = this_work
        credit[0] = min(
            credit[0] + (scan_work - work if work <= budget else -budget), 4 * scan_work
        )
        if work <= budget:
            given_up[query] = False
            offsets[query + 1] += _drain(heap, ids, hit_ids[first:], distances[first:])
    n_hits = offsets[-1]  # a radius leaves most of the room unused, and a view would keep it all
    return offsets, hit_ids[:n_hits].copy(), distances[:n_hits].copy(), given_up.sum(), given_up
