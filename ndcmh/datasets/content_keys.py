"""Keys for items that have neither an id nor a file, made from what they hold."""

from collections import Counter
from collections.abc import Collection, Iterator
from hashlib import blake2b
from typing import Any

import numpy as np

from ndcmh.datasets.dataset import PackedFiles
from ndcmh.datasets.paths import as_key

DIGEST_BYTES = 10


def content_keys(prefix: str, views: Collection[Any]) -> list[str]:
    """Return a key for each row, which stays the same when other rows are added, moved or removed.

    Rows with the bytes of one picture have one key. Other equal rows stay apart: the second has -2
    after its digest, and so on.
    """
    for view in views:
        if isinstance(view, PackedFiles):
            return [
                prefix + (_digest(data) if data else f"empty-{n}") for n, data in enumerate(view)
            ]
    rows = map(b"\0".join, zip(*map(_row_bytes, views), strict=True))
    keys = [prefix + _digest(row) for row in rows]
    if len(set(keys)) < len(keys):
        seen: Counter[str] = Counter()
        for row, key in enumerate(keys):
            seen[key] += 1
            if seen[key] > 1:
                keys[row] = f"{key}-{seen[key]}"
    return keys


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=DIGEST_BYTES).hexdigest()


def _row_bytes(view: Any) -> Iterator[bytes]:
    if isinstance(view, np.ndarray):
        # In one precision, so that the keys hold when a table is saved in another format.
        with np.errstate(over="ignore"):
            return map(np.ndarray.tobytes, view.astype("<f4", copy=False))
    return (as_key(text).encode() for text in view)
