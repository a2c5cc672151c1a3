"""A trie over a segment's codes, a nibble to a level, and how it is built.

The rows are sorted by code, then by row. A *cell* is the run of them that share a prefix. It holds
(start, link), and ends where the next cell starts. The link leads to 16 child cells and one that
marks their end, or says that the cell is a leaf. A cell is split only while it is crowded, so the
trie is deep exactly where the codes cluster. `walk` searches it.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ndcmh.core.arrays import Bytes, Words
from ndcmh.core.jit import INT, array, bare_helper, helper, kernel
from ndcmh.search.layout import fill_planes
from ndcmh.search.simd import BLOCK

LEAF, EQUAL_CODES = 0, 1  # any greater link is a cell's position
LEAF_ROWS = 192
STEM_BYTES = 2  # the levels of these are always split, so no row needs to repeat them
LEAST_BYTES = 1 << 19  # a smaller segment is scanned in the time that a walk takes to start
WIDEST_BYTES = 16
CELL_SHARE = 0.4  # the cells may take this share of the codes' own memory


class Trie(NamedTuple):
    """`tails` is the planes of the sorted codes, less the stem. `credit` is `walk`'s account."""

    cells: Words
    rows: Words
    tails: Bytes
    credit: NDArray[np.int64]

    @staticmethod
    def suits(n_rows: int, n_bytes: int) -> bool:
        return n_bytes <= WIDEST_BYTES and n_rows * n_bytes >= LEAST_BYTES

    @classmethod
    def of(cls, planes: Bytes, n_rows: int) -> Self:
        """Build the trie of the first `n_rows` of `planes`."""
        n_bytes = planes.shape[1]
        # NumPy's allocations get huge pages, on which the walk's scattered reads are far quicker.
        rows = np.empty(n_rows, np.uint32)
        width = max(0, n_bytes - STEM_BYTES)
        tails = np.zeros((len(planes) * BLOCK, width), np.uint8)
        cells = np.empty((80_000 + int(CELL_SHARE * n_rows * n_bytes / 8), 2), np.uint32)
        n_cells = _split(cells, _sort_by_stem(planes, rows, tails), rows, tails, 2 * n_bytes)
        as_planes = tails.reshape(len(planes), width, BLOCK)
        for start in range(0, len(tails), 512 * BLOCK):  # in place
            fill_planes(as_planes, start, tails[start : start + 512 * BLOCK].copy())
        return cls(cells[:n_cells], rows, as_planes, np.array([planes.size]))


_SORTED = (array("uint32", writable=True), array("uint8", 2, writable=True))


@bare_helper
def _stem(planes: Bytes, block: int, lane: int) -> int:
    second = planes[block, 1, lane] if planes.shape[1] > 1 else np.uint8(0)
    return np.int64(planes[block, 0, lane]) << 8 | second  # type: ignore[return-value]


@kernel(array("uint8", 3), *_SORTED)
def _sort_by_stem(planes: Bytes, rows: Words, tails: Bytes) -> Words:
    """Fill `rows` and `tails` by a counting sort, and return where each stem starts."""
    starts = np.zeros((1 << 16) + 2, np.uint32)
    for block in range(len(planes)):
        for lane in range(min(BLOCK, len(rows) - block * BLOCK)):
            starts[_stem(planes, block, lane) + 2] += 1
    for stem in range(2, len(starts)):
        starts[stem] += starts[stem - 1]
    for block in range(len(planes)):
        for lane in range(min(BLOCK, len(rows) - block * BLOCK)):
            stem = _stem(planes, block, lane) + 1
            to = starts[stem]
            starts[stem] += 1
            rows[to] = block * BLOCK + lane
            for byte in range(tails.shape[1]):
                tails[to, byte] = planes[block, STEM_BYTES + byte, lane]
    return starts


@bare_helper
def _are_equal(tails: Bytes) -> bool:
    for row in range(1, len(tails)):
        for byte in range(tails.shape[1]):
            if tails[row, byte] != tails[0, byte]:
                return False
    return True


@helper
def _sort_by_nibble(rows: Words, tails: Bytes, level: int, places: Words) -> None:
    """Sort these rows stably by one nibble, and leave in `places` where each value ends."""
    byte, shift = level // 2 - STEM_BYTES, 4 - level % 2 * 4
    places[:] = 0
    for row in range(len(rows)):
        places[(tails[row, byte] >> shift & 15) + 1] += 1
    is_sorted = places[(tails[0, byte] >> shift & 15) + 1] == len(rows)
    for value in range(16):
        places[value + 1] += places[value]
    if is_sorted:
        for value in range(16):  # assigning one slice to another takes seconds to compile
            places[value] = places[value + 1]
        return
    old_rows, old_tails = rows.copy(), tails.copy()
    for row in range(len(rows)):
        value = old_tails[row, byte] >> shift & 15
        to = places[value]
        places[value] += 1
        rows[to] = old_rows[row]
        for later in range(byte, tails.shape[1]):  # the earlier ones are the same in every row
            tails[to, later] = old_tails[row, later]


@kernel(array("uint32", 2, writable=True), array("uint32"), *_SORTED, INT)
def _split(cells: Words, stems: Words, rows: Words, tails: Bytes, n_levels: int) -> int:
    """Split crowded cells, level by level, while there is room. Return the number of cells.

    Until a cell in the stem is visited, its link holds its prefix.
    """
    cells[0, 0], cells[0, 1], cells[1, 0], cells[1, 1] = 0, 0, len(rows), 0
    first, n_cells, places = 0, 2, np.empty(17, np.uint32)
    for level in range(n_levels + 1):
        last, in_stem = n_cells - 1, level < min(2 * STEM_BYTES, n_levels)
        for cell in range(first, last):
            start, stop, prefix = (
                np.int64(cells[cell, 0]),
                np.int64(cells[cell + 1, 0]),
                cells[cell, 1],
            )
            cells[cell, 1] = LEAF
            if (level and (cell - 2) % 17 == 16) or stop - start <= (0 if in_stem else LEAF_ROWS):
                continue
            if not in_stem and _are_equal(tails[start:stop]):
                cells[cell, 1] = EQUAL_CODES
            elif n_cells + 17 <= len(cells):
                if not in_stem:
                    _sort_by_nibble(rows[start:stop], tails[start:stop], level, places)
                for value in range(17):
                    if in_stem:
                        cells[n_cells + value, 0] = stems[16 * prefix + value << 12 - 4 * level]
                    else:
                        cells[n_cells + value, 0] = start + (places[value - 1] if value else 0)
                    cells[n_cells + value, 1] = (
                        16 * prefix + value if in_stem and value < 16 else LEAF
                    )
                cells[cell, 1] = n_cells
                n_cells += 17
        first = last + 1
    return n_cells
