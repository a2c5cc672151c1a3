"""The keys that a run has met, in eight bytes each."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ndcmh.core.arrays import Flags, Ids
from ndcmh.core.codes import key_ids

KEYS_AT_ONCE = 2000


class KeySet:
    """A set of keys, held as their ids."""

    def __init__(self) -> None:
        self._ids = array("Q")
        self._keys: list[str] = []
        self._is_sorted = True

    def add(self, key: str) -> None:
        self._keys.append(key)
        if len(self._keys) >= KEYS_AT_ONCE:
            self._absorb()

    def update(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.add(key)

    def ids(self) -> Ids:
        """Return the ids in order. One that was added twice occurs twice."""
        self._absorb()
        ids = np.frombuffer(self._ids, np.uint64)
        if not self._is_sorted:
            ids.sort()
            self._is_sorted = True
        return ids

    def has(self, wanted: Ids) -> Flags:
        """Return whether each of these ids is in the set."""
        ids = self.ids()
        return ids.searchsorted(wanted, "right") > ids.searchsorted(wanted, "left")

    def __contains__(self, key: str) -> bool:
        return bool(self.has(key_ids([key]))[0])

    def __len__(self) -> int:
        return len(self._ids) + len(self._keys)

    def _absorb(self) -> None:
        if self._keys:
            self._ids.frombytes(key_ids(self._keys).tobytes())
            self._keys.clear()
            self._is_sorted = False


class Seen:
    """What the data holds.

    Attributes:
        rows: By modality, the key of every item and frame, whether or not it could be stored.
        videos: The key of each video whose frames are all among the `rows`.
        has_accents: Whether any key is not ASCII, and so may be stored in another Unicode form.
    """

    def __init__(self) -> None:
        self.rows = defaultdict[str, KeySet](KeySet)
        self.videos = KeySet()
        self.has_accents = False
