"""Exact search of a trie, in time that depends on the query's neighbourhood, not on the table.

A round visits every cell whose prefix costs no more than a threshold, and the threshold rises until
k items lie within it. A round goes level by level, so that its reads do not wait for each other.
A query that has cost a fifth of a scan is given up, and left to the scan.
"""

import numpy as np
from numpy.typing import NDArray

from ndcmh.arrays import Bytes, Distances, Flags, Ids, Ints
from ndcmh.jit import INT, array, helper, kernel
from ndcmh.search import simd
from ndcmh.search.kernels import NO_BOUND
from ndcmh.search.trie import EQUAL_CODES, LEAF, STEM_BYTES, Words

# Work is counted in code bytes that a scan compares in the same time.
CELL_WORK, NIBBLE_WORK, HIT_WORK = 500, 60, 1500
PATIENCE = 0.2
MOST_CELLS = 1 << 20
AHEAD = 8  # leaves are fetched this many before they are read

Keys = NDArray[np.int64]  # each a cost or distance << 32 | a cell or row
_LOW = 0xFFFFFFFF


@helper
def _push(heap: Keys, key: int) -> None:
    """Put `key` in the place of the greatest of a max-heap."""
    at = 0
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= key:
            break
        heap[at], at = heap[child], child
    heap[at] = key


@helper
def _price(table: Bytes, steps: Keys) -> None:
    """Fill each level's row of `steps` with cost << 32 | nibble, cheapest first."""
    for level in range(len(steps)):
        for value in range(16):
            step, at = np.int64(table[level // 2, 16 - level % 2 * 16 + value]) << 32 | value, value
            while at and steps[level, at - 1] > step:
                steps[level, at] = steps[level, at - 1]
                at -= 1
            steps[level, at] = step


@helper
def _descend(
    cells: Words, steps: Keys, threshold: int, queue: Keys, leaves: Keys
) -> tuple[int, int, int]:
    """List the leaves within `threshold`, as level << 48 | cost << 32 | cell.

    Return how many there are, the cells visited (-1 if `queue` is too short), and the least cost
    that was passed over.
    """
    queue[0], head, tail, n_leaves, beyond = 0, 0, 1, 0, NO_BOUND
    for level in range(len(steps) + 1):
        for at in range(head, tail):
            entry, head = queue[at], at + 1
            cell = entry & _LOW
            link = np.int64(cells[cell, 1])
            if link <= EQUAL_CODES:
                leaves[n_leaves] = level << 48 | entry
                n_leaves += cells[cell + 1, 0] > cells[cell, 0]
                continue
            if tail + 16 > len(queue):
                return 0, -1, 0
            for choice in range(16):
                child = entry - cell + link + steps[level, choice]
                if child >> 32 > threshold:
                    beyond = min(beyond, child >> 32)
                    break
                queue[tail] = child
                tail += 1
                simd.prefetch(cells, 2 * (child & _LOW))
    return n_leaves, tail, beyond


@helper
def _offer(rows: Words, allowed: Ids, heap: Keys, distance: int, position: int) -> bool:
    """Add a sorted row to the nearest, if it is allowed. Return whether it was near enough."""
    row = np.int64(rows[position])
    key = distance << 32 | row
    if key >= heap[0]:
        return False
    if allowed[row >> 6] >> np.uint64(row & 63) & np.uint64(1):
        _push(heap, key)  # type: ignore[arg-type]
    return True


@helper
def _read_leaves(
    cells: Words,
    rows: Words,
    tails: Bytes,
    allowed: Ids,
    table: Bytes,
    leaves: Keys,
    heap: Keys,
    near: Keys,
    budget: int,
) -> tuple[int, int]:
    """Offer the leaves' rows to `heap`. Return the work, and the least distance passed over."""
    work, beyond, n_near, width = 0, NO_BOUND, 0, tails.shape[1]
    for at in range(len(leaves)):
        if at + AHEAD < len(leaves):
            simd.prefetch(tails, np.int64(cells[leaves[at + AHEAD] & _LOW, 0]) * width)
        level, cost, cell = leaves[at] >> 48, leaves[at] >> 32 & 0xFFFF, leaves[at] & _LOW
        start, stop = np.int64(cells[cell, 0]), np.int64(cells[cell + 1, 0])
        bound, is_leaf = heap[0] >> 32, cells[cell, 1] == LEAF
        work += is_leaf * (stop - start) * (2 * len(table) - level + 1) * NIBBLE_WORK
        if work > budget:
            break
        if cost > bound:
            continue
        first = level // 2
        if level % 2:  # the whole byte is added below, so take off its high nibble
            cost -= table[first, 16 + (tails[start, first - STEM_BYTES] >> 4)]
        for position in range(start, stop if is_leaf else start + 1):
            distance = cost
            for byte in range(first, len(table)):
                value = tails[position, byte - STEM_BYTES]
                distance += table[byte, value & 15] + table[byte, 16 + (value >> 4)]
            if distance > bound:
                beyond = min(beyond, distance)
            elif is_leaf:  # its row is far away in memory, so it waits for company
                simd.prefetch(rows, position)
                near[n_near] = distance << 32 | position
                n_near += 1
                if n_near == len(near):
                    work += _offer_all(rows, allowed, heap, near)
                    n_near = 0
            else:  # equal codes are in row order, so the first that fails ends them
                while (
                    position < stop
                    and work <= budget
                    and _offer(rows, allowed, heap, distance, position)
                ):
                    position += 1
                    work += HIT_WORK // 4
    return work + _offer_all(rows, allowed, heap, near[:n_near]), beyond


@helper
def _offer_all(rows: Words, allowed: Ids, heap: Keys, near: Keys) -> int:
    for entry in near:
        simd.prefetch(allowed, np.int64(rows[entry & _LOW]) >> 6)
    for entry in near:
        _offer(rows, allowed, heap, entry >> 32, entry & _LOW)
    return len(near) * HIT_WORK


@helper
def _drain(heap: Keys, ids: Ids, hit_ids: Ids, distances: Distances) -> int:
    """Write out the heap's hits, nearest first, and return how many there are."""
    n_hits = 0
    for last in range(len(heap) - 1, -1, -1):
        key = heap[0]
        if key & _LOW != _LOW:
            hit_ids[last], distances[last] = ids[key & _LOW], key >> 32
            n_hits += 1
        if last:
            _push(heap[:last], heap[last])
    return n_hits


@kernel(
    *(array("uint32", 2), array("uint32"), array("uint8", 2), array("int64", writable=True)),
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
    queue, leaves = np.empty(min(room, 8000), np.int64), np.empty(min(room, 8000), np.int64)
    heap, near, steps = (
        np.empty(k, np.int64),
        np.empty(32, np.int64),
        np.empty((2 * tables.shape[1], 16), np.int64),
    )
    for query in range(n_queries):
        offsets[query + 1] = offsets[query]
        if credit[0] < 0:
            credit[0] += budget // 8
            continue
        _price(tables[query], steps)
        threshold, stride, work, last_work, is_done = 0, 1, 0, 0, False
        while work <= budget:
            n_leaves, visited, beyond = _descend(cells, steps, threshold, queue, leaves)
            if visited < 0:
                work += len(queue) * CELL_WORK if len(queue) < room else budget
                longer = min(16 * len(queue), room)
                queue, leaves = np.empty(longer, np.int64), np.empty(longer, np.int64)
                continue
            empty = threshold << 32 | _LOW
            heap[:] = empty
            work += visited * CELL_WORK
            read, passed = _read_leaves(
                cells,
                rows,
                tails,
                allowed,
                tables[query],
                leaves[:n_leaves],
                heap,
                near,
                budget - work,
            )
            work, beyond = work + read, min(beyond, passed)
            if heap[0] != empty or beyond > radii[query]:
                is_done = work <= budget
                break
            # Rounds repeat each other, so each should cost a few times the last.
            this_work = visited * CELL_WORK + read
            stride = (
                2 * stride
                if this_work < 2 * last_work
                else max(1, stride // 2)
                if this_work > 4 * last_work
                else stride
            )
            threshold, last_work = min(max(threshold + stride, beyond), radii[query]), this_work
        credit[0] = min(credit[0] + (scan_work - work if is_done else -budget), 4 * scan_work)
        if is_done:
            given_up[query] = False
            offsets[query + 1] += _drain(
                heap, ids, hit_ids[offsets[query] :], distances[offsets[query] :]
            )
    return offsets, hit_ids[: offsets[-1]], distances[: offsets[-1]], given_up.sum(), given_up
