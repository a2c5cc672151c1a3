"""The keys of a table's items, as a value that a write does not change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ndcmh.core.arrays import Ids
from ndcmh.core.records import keys_bytes
from ndcmh.search.table import should_merge


class _Run(NamedTuple):
    """Distinct ids in order, and the key of each. "" hides the key that an older run has."""

    ids: Ids
    keys: NDArray[np.object_]
    size_bytes: int

    @classmethod
    def of(cls, ids: Ids, keys: NDArray[np.object_], *, is_oldest: bool) -> Self:
        """Sort the pairs. Of several with one id, the last is kept."""
        order = np.argsort(ids, kind="stable")
        ordered = ids[order]
        order = order[np.append(ordered[1:] != ordered[:-1], True)]
        if is_oldest:
            order = order[keys[order].astype(bool)]
        ids, keys = ids[order], keys[order]
        return cls(ids, keys, ids.nbytes + keys_bytes(keys.tolist()))


@dataclass(frozen=True, slots=True)
class Keys:
    """Runs, oldest first, which are merged as a table's segments are."""

    runs: tuple[_Run, ...] = ()

    @property
    def size_bytes(self) -> int:
        return sum(run.size_bytes for run in self.runs)

    def upsert(self, ids: Ids, keys: Sequence[str]) -> "Keys":
        """Return these keys and the new ones. An item whose key is "" keeps the one it had."""
        column = np.array(keys, object)
        has_key = column.astype(bool)
        return self._with(ids[has_key], column[has_key])

    def delete(self, ids: Ids) -> "Keys":
        """Return these keys without those of `ids`."""
        return self._with(ids, np.full(len(ids), "", object)) if self.runs else self

    def of(self, ids: Ids) -> list[str]:
        """Return each id's key, or ""."""
        found = np.full(len(ids), "", object)
        for run in self.runs:
            rows = run.ids.searchsorted(ids)
            is_here = run.ids.take(rows, mode="clip") == ids
            found[is_here] = run.keys[rows[is_here]]
        return list(found.tolist())

    def _with(self, ids: Ids, keys: NDArray[np.object_]) -> "Keys":
        if not len(ids):
            return self
        runs = list(self.runs)
        while runs and should_merge(len(runs[-1].ids), len(ids)):
            older = runs.pop()
            ids, keys = np.concatenate([older.ids, ids]), np.concatenate([older.keys, keys])
        newest = _Run.of(ids, keys, is_oldest=not runs)
        return Keys((*runs, newest) if len(newest.ids) else ())
