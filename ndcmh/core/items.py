"""A batch of items, held as columns."""

import json
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ndcmh.core.arrays import Bytes, Ids, Ints
from ndcmh.core.codes import as_codes, as_ids, code_bytes
from ndcmh.core.fields import NO_FIELDS, Fields, ItemFields
from ndcmh.core.tagging import NO_TAGS, ItemTags, Tagging
from ndcmh.errors import InvalidInputError


@dataclass(frozen=True)
class Payload:
    """What the cloud keeps beside a code, and can return with a hit.

    Attributes:
        data: The item's own bytes, or any others.
        uri: Where the item can be found.
        metadata: Names and values that JSON can hold.
    """

    data: bytes = b""
    uri: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)


NO_PAYLOAD = Payload()


class JsonText(Mapping[str, Any]):
    """Metadata that the services pass on unparsed, since parsed JSON can be 30 times as large."""

    __slots__ = ("text",)

    def __init__(self, text: bytes) -> None:
        self.text = text  # a JSON object that is not empty, in UTF-8

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(json.loads(self.text))

    def __iter__(self) -> Iterator[str]:
        yield from json.loads(self.text)

    def __getitem__(self, name: str) -> Any:
        return json.loads(self.text)[name]

    def items(self) -> ItemsView[str, Any]:
        parsed: dict[str, Any] = json.loads(self.text)  # once, and not again for each name
        return parsed.items()


def check_rows(name: str, n_rows: int, n_items: int) -> None:
    """Raise unless a column of `n_rows` has one entry per item."""
    if n_rows != n_items:
        raise InvalidInputError(f"got {n_items} ids but {n_rows} {name}; give one per item")


def as_column(name: str, entries: Any, n_items: int) -> list[Any]:
    """Return a caller's entries as a list of one per item. A lone entry need not be in a list."""
    is_lone = isinstance(entries, str | bytes | Mapping) or not isinstance(entries, Iterable)
    column = [entries] if is_lone else list(entries)
    check_rows(name, len(column), n_items)
    return column


@dataclass(frozen=True, slots=True)
class Items:
    """Ids (n,) uint64, packed codes (n, n_bytes) uint8, tags and numeric fields."""

    ids: Ids
    codes: Bytes
    tagging: Tagging = NO_TAGS
    field_values: Fields = NO_FIELDS

    @classmethod
    def of(
        cls,
        ids: ArrayLike,
        codes: ArrayLike,
        tags: ItemTags | None,
        n_bits: int | None,
        fields: ItemFields | None = None,
    ) -> Self:
        """Check a caller's columns against a table of `n_bits`, if that is known."""
        checked_ids, packed = as_ids(ids), as_codes(codes, n_bits)
        check_rows("codes", len(packed), len(checked_ids))
        return cls(
            checked_ids,
            packed,
            NO_TAGS if tags is None else Tagging.of(as_column("sets of tags", tags, len(packed))),
            NO_FIELDS if fields is None else Fields.of(fields, len(packed)),
        )

    @classmethod
    def empty(cls, n_bits: int) -> Self:
        """Return a batch of no items."""
        return cls(np.empty(0, np.uint64), np.empty((0, code_bytes(n_bits)), np.uint8))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more batches, in order."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.codes for part in parts]),
            Tagging.concatenate([part.tagging for part in parts], map(len, parts)),
            Fields.concatenate([part.field_values for part in parts], map(len, parts)),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def tags(self) -> list[list[str]]:
        """Each item's tags, sorted."""
        return self.tagging.listed(len(self))

    @property
    def fields(self) -> list[dict[str, float]]:
        """Each item's numeric fields, by name."""
        return self.field_values.listed(len(self))

    @property
    def size_bytes(self) -> int:
        """About the memory that they take."""
        arrays_bytes = self.ids.nbytes + self.codes.nbytes
        return arrays_bytes + self.tagging.size_bytes + self.field_values.size_bytes

    def name_counts(self) -> Ints:
        """Return how many tags and fields each item has."""
        n_fields = self.field_values.named.counts(len(self))
        return np.add(self.tagging.counts(len(self)), n_fields, dtype=np.int64)

    def take(self, rows: Ints) -> "Items":
        """Return the items at `rows`, in that order."""
        codes = self.codes.take(rows, axis=0)
        return Items(self.ids[rows], codes, self.tagging.take(rows), self.field_values.take(rows))

    def find(self, ids: Ids) -> Ints:
        """Return the row of each of `ids`, or -1. These items must be in id order."""
        if not len(self):
            return np.full(len(ids), -1)
        rows = np.minimum(self.ids.searchsorted(ids), len(self) - 1)
        return np.where(self.ids[rows] == ids, rows, -1)

    def in_order_of(self, ids: Ids) -> "Items":
        """Return these items, which are in id order, in the order in which `ids` first has them."""
        if len(self) < 2 or (ids[1:] > ids[:-1]).all():
            return self
        rows = self.find(ids)
        rows = rows[rows >= 0]
        _, firsts = np.unique(rows, return_index=True)
        return self.take(rows[np.sort(firsts)])

    def sorted(self) -> "Items":
        """Return the items in id order. Of several with one id, the last is kept."""
        if (self.ids[1:] > self.ids[:-1]).all():
            return self
        order = np.argsort(self.ids, kind="stable")
        ids = self.ids[order]
        is_repeated = ids[1:] == ids[:-1]
        if is_repeated.any():
            order = order[np.append(~is_repeated, True)]
        return self.take(order)
