"""Compiled loops over a segment's arrays. They check no bounds; `segment` does so for them.

Codes lie in *planes*, (n_blocks, n_bytes, BLOCK): byte j of a block's items is contiguous.
"""

import numpy as np

from ndcmh.core.arrays import Bytes, Ids, Ints, Words
from ndcmh.core.jit import INT, array, kernel
from ndcmh.search.simd import BLOCK


def empty_planes(n_rows: int, n_bytes: int) -> Bytes:
    """Return planes of zeros with room for `n_rows`."""
    return np.zeros((-(-n_rows // BLOCK), n_bytes, BLOCK), np.uint8)


@kernel(array("uint8", 3, writable=True), INT, array("uint8", 2))
def fill_planes(planes: Bytes, first_row: int, codes: Bytes) -> None:
    """Write (n, n_bytes) codes into the rows of `planes` from `first_row` on."""
    done = 0
    while done < len(codes):
        block, first = divmod(first_row + done, BLOCK)
        rows = codes[done : done + BLOCK - first]
        for byte in range(codes.shape[1]):
            lanes = planes[block, byte, first:]
            for lane in range(len(rows)):
                lanes[lane] = rows[lane, byte]
        done += len(rows)


@kernel(array("uint8", 3), array("int64"))
def from_planes(planes: Bytes, rows: Ints) -> Bytes:
    """Return the (len(rows), n_bytes) codes at `rows`."""
    codes = np.empty((len(rows), planes.shape[1]), np.uint8)
    for byte in range(planes.shape[1]):
        for i in range(len(rows)):
            row = np.uint64(rows[i])
            codes[i, byte] = planes[row // np.uint64(BLOCK), byte, row % np.uint64(BLOCK)]
    return codes


@kernel(array("uint64"), array("uint64"), array("uint64"))
def locate(ids: Ids, alive: Ids, wanted: Ids) -> Ints:
    """Return the live rows of `ids` that hold any of `wanted`. Both ascend.

    Each search gallops on from the last, so it reads nearby memory, and stops at the end of `ids`.
    """
    rows, n_found, low = np.empty(len(wanted), np.int64), 0, 0
    for number in wanted:
        stride = max(1, len(ids) // len(wanted))
        while low + stride < len(ids) and ids[low + stride] < number:
            low, stride = low + stride, 2 * stride
        size = min(stride + 1, len(ids) - low)
        while size > 1:
            low += size // 2 * (ids[low + size // 2 - 1] < number)
            size -= size // 2
        if low == len(ids) - 1 and ids[low] < number:
            break
        rows[n_found] = low
        n_found += ids[low] == number and alive[low >> 6] >> np.uint64(low & 63) & np.uint64(1) > 0
    return rows[:n_found]


@kernel(array("uint32"), INT)
def bitmap_of(rows: Words, n_words: int) -> Ids:
    """Return a bitmap in which the bits of `rows` are set."""
    bitmap = np.zeros(n_words, np.uint64)
    for row in rows:
        bitmap[row >> 6] |= np.uint64(1) << np.uint64(row & 63)
    return bitmap


@kernel(array("uint64"), array("uint32"))
def bits_at(bitmap: Ids, rows: Words) -> Ids:
    """Return a bitmap of the bits at `rows`, padded to whole blocks."""
    picked = np.zeros(-(-len(rows) // BLOCK) * BLOCK // 64, np.uint64)
    for i, row in enumerate(rows):
        bit = bitmap[row >> 6] >> np.uint64(row & 63) & np.uint64(1)
        picked[i >> 6] |= bit << np.uint64(i & 63)
    return picked
