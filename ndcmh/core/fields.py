"""Items' numeric fields, such as a time, and the ranges that filter by them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndcmh.core.arrays import Floats, Ints, Words
from ndcmh.core.tagging import NO_TAGS, Tagging
from ndcmh.core.unicode import composed
from ndcmh.errors import InvalidInputError

Number: TypeAlias = float | datetime | np.datetime64  # a time counts as its seconds since 1970
# For each name, a value for each item or one for all; or else each item's values by name.
ItemFields: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Number | None]]

EXACT_INTEGERS = 2**53  # float64 holds every whole number up to this


def _number(value: Any, what: str) -> Any:
    """Return a number as Python's own, so that it compares exactly, or a time as its seconds."""
    number = value
    try:
        if isinstance(value, datetime):
            number = value.timestamp()
        elif isinstance(value, np.datetime64):
            number = float(_seconds(value))
        elif isinstance(value, np.number):
            number = value.item()
        if isinstance(number, float | int | Real) and not math.isnan(number):
            return number
    except (ValueError, OverflowError):
        pass
    raise InvalidInputError(f"{what} must be a number or a datetime, not {value!r:.80}")


def _seconds(times: Any) -> Any:
    """Return datetime64 values as seconds since 1970. NaT becomes NaN."""
    return (times.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def as_value(name: str, value: Any) -> float:
    """Return a value of the field `name` as it is stored, refusing one that would be rounded."""
    try:
        number = _number(value, f"the field {name!r}")
    except InvalidInputError as error:
        raise InvalidInputError(f"{error}; give None where an item has no value") from None
    if math.isinf(number) or (isinstance(number, int) and float(number) != number):
        raise InvalidInputError(
            f"the field {name!r} is stored as a finite float64, which cannot hold {value!r:.80}; "
            "use a larger unit, such as seconds for a time"
        )
    return float(number)


def check_field_name(name: Any) -> str:
    """Return a name that is a string and not empty, with its accents composed as a tag's are."""
    if not isinstance(name, str) or not name:
        raise InvalidInputError(f"a field's name must be a string that is not empty, not {name!r}")
    return composed(name)


@dataclass(frozen=True, kw_only=True, repr=False)
class Range:
    """A condition on a numeric field. An item that lacks the field never matches.

    Each bound is a number or a datetime, which is local time unless it has a zone.

    Attributes:
        gte: The value is at least this.
        gt: The value is greater than this.
        lte: The value is at most this.
        lt: The value is less than this.
        low: The least float64 that matches.
        high: The greatest.

    Raises:
        InvalidInputError: There is no bound, or one is NaN or not a number.
    """

    gte: Number | None = field(default=None, compare=False)
    gt: Number | None = field(default=None, compare=False)
    lte: Number | None = field(default=None, compare=False)
    lt: Number | None = field(default=None, compare=False)
    low: float = field(init=False)
    high: float = field(init=False)

    def __post_init__(self) -> None:
        if self.gte is None and self.gt is None and self.lte is None and self.lt is None:
            raise InvalidInputError("a range needs a bound: gte, gt, lte or lt")
        low = max(_nearest_beyond(self.gte, 1, True), _nearest_beyond(self.gt, 1, False))
        high = min(_nearest_beyond(self.lte, -1, True), _nearest_beyond(self.lt, -1, False))
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)

    def __repr__(self) -> str:
        return f"Range(gte={self.low!r}, lte={self.high!r})"


def _nearest_beyond(bound: Number | None, direction: int, is_inclusive: bool) -> float:
    """Return the first float64 above `bound`, or below it if `direction` is -1."""
    if bound is None:
        return -direction * math.inf
    exact = bound if type(bound) is float and bound == bound else _number(bound, "a range's bound")
    rounded = float(exact)
    if direction * rounded > direction * exact or (is_inclusive and rounded == exact):
        return rounded
    return math.nextafter(rounded, direction * math.inf)


class Column(NamedTuple):
    """One field of a batch. `rows` is empty if every item has a value, in order."""

    name: str
    rows: Words
    values: Floats


EVERY_ROW = np.empty(0, np.uint32)


@dataclass(frozen=True, slots=True, eq=False)
class Fields:
    """Fields by item: `named` has each item's names as its tags, and `values` follow its numbers.

    They are sparse, so items may differ in their names. A batch without any has NO_FIELDS.
    """

    named: Tagging
    values: Floats

    @property
    def size_bytes(self) -> int:
        """About the memory that they take."""
        return self.named.size_bytes + self.values.nbytes

    @staticmethod
    def of(fields: ItemFields, n_items: int) -> "Fields":
        """Check a caller's fields. None is a missing value."""
        if not isinstance(fields, Mapping):
            return Fields.from_columns(_columns_of_items(fields, n_items), n_items)
        columns = [_column(name, values, n_items) for name, values in fields.items()]
        return Fields.from_columns(columns, n_items)

    @staticmethod
    def from_columns(columns: Iterable[Column], n_rows: int) -> "Fields":
        """Return the fields of columns whose names are checked, and rows below `n_rows`."""
        filled = sorted((each for each in columns if len(each.values)), key=lambda each: each.name)
        if not filled:
            return NO_FIELDS
        every_row = np.arange(n_rows, dtype=np.uint32)
        rows = np.concatenate([each.rows if len(each.rows) else every_row for each in filled])
        sizes = np.array([len(each.values) for each in filled])
        named = Tagging.from_postings([each.name for each in filled], sizes, rows, n_rows)
        if len(named.names) < len(filled) or len(named.numbers) < len(rows):
            raise InvalidInputError("a field is given twice; give each once for an item")
        values = np.concatenate([each.values for each in filled])
        return Fields(named, values[np.argsort(rows, kind="stable")])

    @staticmethod
    def concatenate(parts: Sequence["Fields"], lengths: Iterable[int]) -> "Fields":
        """Join the fields of consecutive batches of these lengths."""
        if not any(parts):
            return NO_FIELDS
        named = Tagging.concatenate([part.named for part in parts], lengths)
        return Fields(named, np.concatenate([part.values for part in parts]))

    def __bool__(self) -> bool:
        return len(self.values) > 0

    def take(self, rows: Ints) -> "Fields":
        """Return the fields of `rows`, in that order."""
        if not self or not len(rows):
            return NO_FIELDS
        _, positions = self.named.positions(rows)
        return Fields(self.named.take(rows), self.values[positions])

    def columns(self) -> list[Column]:
        """Return each field's column, by name. Its rows ascend."""
        if not self:
            return []
        n_rows = len(self.named.offsets) - 1
        names, offsets, rows = self.named.postings()
        values = self.values[np.argsort(self.named.numbers, kind="stable")]
        return [
            Column(
                name, rows[start:stop] if stop - start < n_rows else EVERY_ROW, values[start:stop]
            )
            for name, (start, stop) in zip(names, pairwise(offsets.tolist()), strict=True)
        ]

    def listed(self, n_rows: int) -> list[dict[str, float]]:
        """Return each row's values by name."""
        if not self:
            return [{} for _ in range(n_rows)]
        values = iter(self.values.tolist())
        return [{name: next(values) for name in names} for names in self.named.listed(n_rows)]


NO_FIELDS = Fields(NO_TAGS, np.empty(0))


def each_items_fields(fields: ItemFields, n_items: int) -> list[Mapping[str, Any]]:
    """Return a caller's fields as a mapping for each item, whose values are not yet checked."""
    if isinstance(fields, Mapping):
        columns = {name: _one_for_each(name, values, n_items) for name, values in fields.items()}
        return [{name: values[row] for name, values in columns.items()} for row in range(n_items)]
    listed = list(fields) if isinstance(fields, Iterable) else []
    if len(listed) != n_items or not all(isinstance(own, Mapping) for own in listed):
        raise InvalidInputError(
            f'fields must be like {{"time": [...]}}, or a mapping for each of the {n_items} items'
        )
    return listed


def checked_values(fields: Mapping[str, Any]) -> dict[str, float]:
    """Return those of one item's fields that have a value."""
    return {
        check_field_name(name): as_value(name, value)
        for name, value in fields.items()
        if value is not None
    }


def _columns_of_items(fields: ItemFields, n_items: int) -> list[Column]:
    by_name: dict[str, dict[int, float]] = {}
    for row, own in enumerate(each_items_fields(fields, n_items)):
        for name, value in checked_values(own).items():
            by_name.setdefault(name, {})[row] = value
    return [_sparse_column(name, by_row) for name, by_row in by_name.items()]


def _sparse_column(name: str, by_row: Mapping[int, float]) -> Column:
    return Column(name, np.fromiter(by_row, np.uint32), np.fromiter(by_row.values(), np.float64))


def _one_for_each(name: str, values: Any, n_items: int) -> Any:
    """Return a sequence of a value for each item. A lone value is every item's."""
    if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
        return [values] * n_items
    column = np.asanyarray(values) if hasattr(values, "__array__") else list(values)
    if len(column) != n_items:
        raise InvalidInputError(
            f"got {n_items} ids but {len(column)} values of the field {name!r}; give one per item"
        )
    return column


def _column(name: str, given: Any, n_items: int) -> Column:
    name = check_field_name(name)
    values = _one_for_each(name, given, n_items)
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iufM":
        numbers = _seconds(values) if values.dtype.kind == "M" else values.astype(np.float64)
        for row in np.flatnonzero(~(np.abs(numbers) < EXACT_INTEGERS)):
            as_value(name, values[row])  # which refuses it if need be
        return Column(name, EVERY_ROW, numbers)
    by_row = {row: as_value(name, value) for row, value in enumerate(values) if value is not None}
    return _sparse_column(name, by_row)
