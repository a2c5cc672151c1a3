"""A batch of items, held as columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ndcmh.arrays import Bytes, Ids, Ints
from ndcmh.codes import as_codes, as_ids, code_bytes
from ndcmh.errors import InvalidInputError
from ndcmh.query import as_tags

# For each tag, the rows that have it: at least one, ascending.
Postings = Mapping[str, Ints]
ItemTags = Sequence[str | Iterable[str]]


@dataclass(frozen=True)
class Payload:
    """What the cloud keeps beside a code: the item's bytes or its URI, and JSON metadata."""

    data: bytes = b""
    uri: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)


def check_rows(name: str, n_rows: int, n_items: int) -> None:
    """Raise unless a column of `n_rows` has one entry per item."""
    if n_rows != n_items:
        raise InvalidInputError(f"got {n_items} ids but {n_rows} {name}; give one per item")


@dataclass(frozen=True, slots=True)
class Items:
    """Ids (n,) uint64, packed codes (n, n_bytes) uint8, and tags."""

    ids: Ids
    codes: Bytes
    postings: Postings = field(default_factory=dict)

    @classmethod
    def of(
        cls, ids: ArrayLike, codes: ArrayLike, tags: ItemTags | None, n_bits: int | None
    ) -> Self:
        """Check a caller's columns against a table of `n_bits`, if that is known."""
        checked_ids, packed = as_ids(ids), as_codes(codes, n_bits)
        check_rows("codes", len(packed), len(checked_ids))
        rows_by_tag = defaultdict(list)
        if tags is not None:
            check_rows("sets of tags", 1 if isinstance(tags, str) else len(tags), len(packed))
            for row, item_tags in enumerate([tags] if isinstance(tags, str) else tags):
                for tag in set(as_tags(item_tags)):
                    rows_by_tag[tag].append(row)
        return cls(checked_ids, packed, {tag: np.array(rows) for tag, rows in rows_by_tag.items()})

    @classmethod
    def empty(cls, n_bits: int) -> Self:
        """Return a batch of no items."""
        return cls(np.empty(0, np.uint64), np.empty((0, code_bytes(n_bits)), np.uint8))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more batches, in order."""
        if len(parts) == 1:
            return parts[0]
        rows_by_tag, start = defaultdict(list), 0
        for part in parts:
            for tag, rows in part.postings.items():
                rows_by_tag[tag].append(rows.astype(np.int64) + start)
            start += len(part)
        return cls(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.codes for part in parts]),
            {tag: np.concatenate(rows) for tag, rows in rows_by_tag.items()},
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def tags(self) -> list[list[str]]:
        """Each item's tags, sorted."""
        tags: list[list[str]] = [[] for _ in range(len(self))]
        for tag in sorted(self.postings):
            for row in self.postings[tag].tolist():
                tags[row].append(tag)
        return tags

    def take(self, rows: Ints) -> "Items":
        """Return the items at the distinct `rows`, in that order."""
        postings = take_postings(self.postings, rows, len(self))
        return Items(self.ids[rows], self.codes.take(rows, axis=0), postings)

    def sorted(self) -> "Items":
        """Return the items in id order. Of several with one id, the last is kept."""
        if (self.ids[1:] > self.ids[:-1]).all():
            return self
        order = np.argsort(self.ids, kind="stable")
        ids = self.ids[order]
        repeated = ids[1:] == ids[:-1]
        return self.take(order[np.append(~repeated, True)] if repeated.any() else order)


def take_postings(postings: Postings, rows: Ints, n_rows: int) -> Postings:
    """Renumber postings over `n_rows` for a batch made of the distinct `rows`."""
    if not postings or not len(rows):
        return {}
    if len(rows) * 16 < n_rows and (rows[1:] > rows[:-1]).all():
        found = ((tag, _positions_of(old, rows)) for tag, old in postings.items())
        return {tag: kept for tag, kept in found if len(kept)}
    new_row = np.full(n_rows, -1, np.int64)
    new_row[rows] = np.arange(len(rows))
    moved = {tag: np.sort(new_row[old]) for tag, old in postings.items()}
    return {tag: new[new >= 0] for tag, new in moved.items() if new[-1] >= 0}


def _positions_of(tagged: Ints, rows: Ints) -> Ints:
    """Return where in `rows` the `tagged` ones stand. Both ascend, and the shorter is looked up."""
    first, last = np.searchsorted(tagged, rows[[0, -1]].astype(tagged.dtype))
    near = tagged[first : last + 1]
    if len(near) < len(rows):
        places = np.searchsorted(rows, near).clip(max=len(rows) - 1)
        return np.asarray(places[rows[places] == near])
    places = np.searchsorted(near, rows.astype(near.dtype)).clip(max=len(near) - 1)
    return np.flatnonzero(near[places] == rows)
