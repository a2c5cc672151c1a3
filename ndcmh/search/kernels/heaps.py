"""A query's best hits so far, for searches that meet rows out of order.

A hit is packed as its distance << 32 | its row, so one comparison orders hits by both.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndcmh.core.arrays import Bitmap, Distances, Ids, Words
from ndcmh.core.jit import bare_helper
from ndcmh.search.kernels import simd
from ndcmh.search.kernels.rows import bit_at

Keys = NDArray[np.int64]
POSITION = 0xFFFFFFFF
NO_ROW = POSITION  # marks a place in the heap that no hit has taken yet


@bare_helper
def replace_greatest(heap: Keys, size: int, key: Any) -> None:
    """Put `key` in the place of the greatest of a max-heap."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= key:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = key


@bare_helper
def offer(rows: Words, allowed: Bitmap, heap: Keys, candidate: Any) -> bool:
    """Add a candidate to the heap of hits, if it is allowed. Return whether it was near enough.

    A candidate is its distance << 32 | its position in `rows`.
    """
    position = candidate & POSITION
    row = np.int64(rows[position])
    hit = candidate - position + row
    if hit >= heap[0]:
        return False
    if bit_at(allowed, row):
        replace_greatest(heap, len(heap), hit)
    return True


@bare_helper
def drain(heap: Keys, ids: Ids, hit_ids: Ids, distances: Distances) -> int:
    """Write out the heap's hits, nearest first, and return how many there are."""
    n_hits = 0
    for at in range(len(heap)):
        simd.prefetch(ids, heap[at] & POSITION)
    for last in range(len(heap) - 1, -1, -1):
        row = heap[0] & POSITION
        if row != NO_ROW:
            hit_ids[last], distances[last] = ids[row], heap[0] >> 32
            n_hits += 1
        replace_greatest(heap, last, heap[last])
    return n_hits
