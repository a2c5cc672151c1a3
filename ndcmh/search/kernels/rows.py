"""Sets of a segment's rows, as ascending arrays and as bitmaps.

A bitmap has a bit for each row, lowest first in 64-bit words, and is padded to whole blocks.
"""

from typing import Any

import numpy as np

from ndcmh.core.arrays import Bitmap, Ids, Ints, Words
from ndcmh.core.jit import INT, array, bare_helper, kernel
from ndcmh.search.kernels.simd import BLOCK

WORDS_PER_BLOCK = BLOCK // 64


def full_bitmap(n_rows: int) -> Bitmap:
    """Return a bitmap in which the first `n_rows` bits are set."""
    bitmap = np.zeros(-(-n_rows // BLOCK) * WORDS_PER_BLOCK, np.uint64)
    n_full_words, n_last_bits = divmod(n_rows, 64)
    bitmap[:n_full_words] = 2**64 - 1
    if n_last_bits:
        bitmap[n_full_words] = 2**n_last_bits - 1
    return bitmap


@bare_helper
def bit_at(bitmap: Bitmap, row: Any) -> Any:
    """Return the bit of `row`, as a uint64."""
    return (bitmap[row >> 6] >> np.uint64(row & 63)) & np.uint64(1)


@kernel(array("uint32"), INT)
def bitmap_of(rows: Words, n_words: int) -> Bitmap:
    """Return a bitmap in which the bits of `rows` are set."""
    bitmap = np.zeros(n_words, np.uint64)
    for row in rows:
        bitmap[row >> 6] |= np.uint64(1) << np.uint64(row & 63)
    return bitmap


@kernel(array("uint64"), array("uint32"))
def take_bits(bitmap: Bitmap, rows: Words) -> Bitmap:
    """Return a bitmap whose bit i is the bit of rows[i]."""
    taken = np.zeros(-(-len(rows) // BLOCK) * WORDS_PER_BLOCK, np.uint64)
    for i, row in enumerate(rows):
        taken[i >> 6] |= bit_at(bitmap, row) << np.uint64(i & 63)
    return taken


@kernel(array("uint64"), array("uint64"), array("uint64"))
def find_ids(ids: Ids, alive: Bitmap, wanted: Ids) -> Ints:
    """Return the live rows of `ids` that hold any of `wanted`. Both ascend.

    Each search gallops on from the last, so it reads nearby memory, and stops at the end of `ids`.
    """
    rows = np.empty(len(wanted), np.int64)
    n_found, low = 0, 0
    for item_id in wanted:
        stride = max(1, len(ids) // len(wanted))
        while low + stride < len(ids) and ids[low + stride] < item_id:
            low += stride
            stride *= 2
        size = min(stride + 1, len(ids) - low)
        while size > 1:  # a binary search without a branch to mispredict
            half = size // 2
            low += half * (ids[low + half - 1] < item_id)
            size -= half
        if low == len(ids) - 1 and ids[low] < item_id:
            break
        rows[n_found] = low
        n_found += ids[low] == item_id and bit_at(alive, low) > 0
    return rows[:n_found]


@kernel(array("uint32"), array("uint32"), INT)
def filter_rows(rows: Words, others: Words, keep_shared: bool) -> Words:
    """Return the `rows` that are in `others` if `keep_shared`, or else the rest. Both ascend."""
    kept = np.empty(len(rows), np.uint32)
    n_kept, at = 0, 0
    for row in rows:
        stride = 1  # gallops to the first of the others that is not below the row
        while stride:
            if at + stride <= len(others) and others[at + stride - 1] < row:
                at += stride
                stride *= 2
            else:
                stride //= 2
        is_shared = at < len(others) and others[at] == row
        kept[n_kept] = row
        n_kept += is_shared == keep_shared
    return kept[:n_kept]
