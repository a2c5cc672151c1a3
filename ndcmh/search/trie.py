"""The trie, an index that finds near codes without reading the others."""

import threading

import numpy as np

from ndcmh.core.arrays import Bitmap, Bytes, Flags, Ids, Ints
from ndcmh.search.kernels.build import STEM_BYTES, sort_by_stem, split_nodes
from ndcmh.search.kernels.hits import HitArrays
from ndcmh.search.kernels.planes import fill_planes
from ndcmh.search.kernels.simd import BLOCK
from ndcmh.search.kernels.walk import MOST_CREDIT_SCANS, walk

LEAST_BYTES = 1 << 19  # a smaller segment is scanned in the time that a walk takes to start
WIDEST_BYTES = 16
STEM_NODES = 80_000  # room for every node in the stem
NODE_SHARE = 0.4  # the other nodes may take this share of the codes' own memory
TRANSPOSE_ROWS = 512 * BLOCK


class Trie:
    """A trie over the first `n_rows` of `planes`. Any number of threads may search it.

    `kernels.build` describes its arrays, and `kernels.walk` the search. It keeps count of the work
    that its searches have saved, and while they do not pay it leaves most queries to the scan.
    """

    def __init__(self, planes: Bytes, n_rows: int) -> None:
        n_blocks, n_bytes, _ = planes.shape
        tail_bytes = max(0, n_bytes - STEM_BYTES)
        # NumPy's allocations get huge pages, on which the walk's scattered reads are far quicker.
        rows = np.empty(n_rows, np.uint32)
        tails = np.zeros((n_blocks * BLOCK, tail_bytes), np.uint8)
        nodes = np.empty((STEM_NODES + int(NODE_SHARE * n_rows * n_bytes / 8), 2), np.uint32)
        stems = sort_by_stem(planes, rows, tails)
        n_nodes = split_nodes(nodes, stems, rows, tails, 2 * n_bytes)
        tail_planes = tails.reshape(n_blocks, tail_bytes, BLOCK)
        for start in range(0, len(tails), TRANSPOSE_ROWS):  # in place, to need no second copy
            fill_planes(tail_planes, start, tails[start : start + TRANSPOSE_ROWS].copy())

        self._arrays = nodes[:n_nodes], rows, tail_planes
        self.scan_work = planes.size
        self._credit = self.scan_work
        self._credit_lock = threading.Lock()

    @staticmethod
    def suits(n_rows: int, n_bytes: int) -> bool:
        """Return whether a segment of this size and width is worth a trie."""
        return n_bytes <= WIDEST_BYTES and n_rows * n_bytes >= LEAST_BYTES

    def search(
        self, ids: Ids, allowed: Bitmap, tables: Bytes, k: int, radii: Ints
    ) -> tuple[HitArrays, Flags | None]:
        """Return what `scan` would for the queries that are quick to answer, and which were not.

        An unanswered query has no hits. The flags are None if every query was answered.
        """
        credit = self._credit
        offsets, hit_ids, distances, unanswered, n_unanswered, credit_left = walk(
            *self._arrays, ids, allowed, tables, k, radii, self.scan_work, credit
        )
        if credit_left != credit:
            self._add_credit(credit_left - credit)
        return (offsets, hit_ids, distances), unanswered if n_unanswered else None

    def _add_credit(self, change: int) -> None:
        # Searches that overlap may each earn, or spend, all the credit that there can be.
        least, most = -self.scan_work, MOST_CREDIT_SCANS * self.scan_work
        with self._credit_lock:
            self._credit = max(least, min(self._credit + change, most))
