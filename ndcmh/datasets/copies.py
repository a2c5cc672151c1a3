"""Finding items that occur twice, which flatter scores if they fall on two sides of a split."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Ints
from ndcmh.datasets.dataset import Files, Subset

MOST_CAPTIONS = 20  # features that more rows share stand for a missing picture, not for one picture


def fingerprints(items: Subset) -> Ints:
    """Return a 64-bit hash of each item's views. It holds only within this process."""
    rows = zip(*map(_row_hashes, items.views.values()), strict=True)
    return np.fromiter(map(hash, rows), np.int64, len(items))


def picture_groups(features: Any) -> Ints:
    """Return a group number for each row. Equal rows are one picture, repeated per caption."""
    _, first, group, sizes = np.unique(
        _row_hashes(features), return_index=True, return_inverse=True, return_counts=True
    )
    return np.where(sizes[group] <= MOST_CAPTIONS, first[group], np.arange(len(group)))


def _row_hashes(view: Any) -> list[int]:
    if sparse.issparse(view):
        cells = np.column_stack([view.indices, view.data])
        return [hash(cells[start:end].tobytes()) for start, end in pairwise(view.indptr.tolist())]
    if isinstance(view, np.ndarray):
        return [hash(row.tobytes()) for row in view]
    return list(map(hash, view.paths if isinstance(view, Files) else view))
