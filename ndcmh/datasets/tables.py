"""Tables in CSV, TSV, JSON Lines and Parquet files, as columns of cells."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, filterfalse
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ndcmh.core.arrays import Floats, Ints
from ndcmh.datasets import delimited, parquet
from ndcmh.datasets.cells import PlainText
from ndcmh.datasets.text_files import as_text, format_suffix, parse_json, read_utf8
from ndcmh.errors import InvalidInputError

JSON_LINES = (".jsonl", ".ndjson")
ARROW_FROM_BYTES = 1 << 20  # a smaller file is parsed sooner than Arrow is imported

_DECIMAL_NUMBER = re.compile(r"-?\d+\.\d")

T = TypeVar("T")


def plain_name(name: str) -> str:
    """Return a column's name without regard to case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@dataclass(frozen=True)
class Table:
    """Columns of equal length, and where their rows come from.

    A column is a list, or an `ArrowColumn`, whose quicker ways the methods here use.

    Attributes:
        columns: The cells under each `plain_name`. An empty cell is None, and text has no outer
            spaces. Cells of CSV and TSV are text, except in a long run of numbered columns of
            numbers. A layout may also give a finished view as a column.
        places: The number or name by which an error points to each row.
        unit: What the places are, such as "line" or "record".
        delimiter: What parted the fields, in CSV and TSV.
    """

    path: Path
    columns: Mapping[str, Sequence[Any]]
    places: Sequence[int | str]
    unit: str = "line"
    delimiter: str = ""

    def __len__(self) -> int:
        return len(self.places)

    def error(self, row: int, message: str) -> InvalidInputError:
        """Return an error that names the file and where `row` stands in it."""
        return InvalidInputError(f"{self.path}, {self.unit} {self.places[row]}: {message}")

    def take(self, rows: Sequence[int], names: Iterable[str]) -> "Table":
        """Return some rows of some columns. Errors still name their places in the file."""
        columns = {name: _take(self.columns[name], rows) for name in names}
        return replace(self, columns=columns, places=[self.places[row] for row in rows])

    def cells(self, name: str) -> list[Any]:
        """Return the cells of a column, as a list."""
        column = self.columns[name]
        return column if isinstance(column, list) else getattr(column, "cells", None) or [*column]

    def numbers(self, name: str) -> Floats | None:
        """Return a column as an (n, d) matrix, if it has one without a look at each cell."""
        column = self.columns[name]
        return column.numbers() if hasattr(column, "numbers") else None

    def read(self, cells: list[Any], read_cell: Callable[[Any], T]) -> list[T]:
        """Read each of a column's cells, and turn a ValueError into an error that names the row."""
        found: list[T] = []
        try:
            found.extend(map(read_cell, cells))
        except ValueError as error:
            raise self.error(len(found), str(error)) from None
        return found

    def read_texts(self, name: str, read_cell: Callable[[Any], str], plain: PlainText) -> list[str]:
        """Read a column as `read` does. In a large table, `plain` cells are not looked at."""
        column = self.columns[name]
        found = column.plain_texts(plain) if hasattr(column, "plain_texts") else None
        if found is None:
            return self.read(self.cells(name), read_cell)
        texts: list[str] = found[0]
        rows = found[1].tolist()
        others = self.take(rows, [name])
        for row, text in zip(rows, others.read(others.cells(name), read_cell), strict=True):
            texts[row] = text
        return texts

    def check_filled(self, name: str) -> None:
        """Refuse a column with an empty cell."""
        column = self.columns[name]
        if not getattr(column, "is_filled", False) and None in (cells := self.cells(name)):
            raise self.error(cells.index(None), f"the column {name!r} is empty")

    def distinct(self, names: Sequence[str]) -> tuple["Table", Ints]:
        """Return the distinct rows of some columns, and the number of each row among them."""
        column = self.columns[names[0]]
        numbers = column.groups() if len(names) == 1 and hasattr(column, "groups") else None
        if numbers is None:
            rows = zip(*map(self.cells, names), strict=True)
            first_rows, numbers = group_rows(list(map(repr, rows)))
        else:
            first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
        return self.take(first_rows.tolist(), names), numbers


def _take(column: Sequence[Any], rows: Sequence[int]) -> list[Any]:
    return column.take(rows) if hasattr(column, "take") else [column[row] for row in rows]


def may_repeat(keys: Collection[Hashable]) -> bool:
    """Return whether any two keys have one hash, as equal ones do. It is quicker than a set."""
    hashes = np.sort(np.fromiter(map(hash, keys), np.int64, len(keys)))
    return bool((hashes[1:] == hashes[:-1]).any())


def group_rows(keys: Sequence[Hashable]) -> tuple[Ints, Ints]:
    """Number distinct keys as they appear. Return each one's first row, and each row's number."""
    first_row_of: dict[Hashable, int] = {}
    first_rows = np.fromiter(map(first_row_of.setdefault, keys, count()), np.int64, len(keys))
    is_first = first_rows == np.arange(len(keys))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_rows]


def read_table(path: Path, is_known: Callable[[str], object], encoding: str | None = None) -> Table:
    """Read a CSV, TSV, JSON Lines or Parquet file.

    Args:
        is_known: Whether the caller has a use for a column of this plain name. The header of CSV
            and TSV is the early line with the most such names.
        encoding: The encoding of a text file, if it is not UTF-8.

    Raises:
        InvalidInputError: The file is malformed. The message names the line.
    """
    if path.suffix.lower() == parquet.PARQUET:
        return _from_arrow(path, *parquet.read_columns(path), first_place=1, unit="row")
    data = read_utf8(path, encoding)
    if format_suffix(path) in JSON_LINES or re.match(rb"\s*\{", data):
        return _from_json_lines(path, data)
    return _from_delimited(path, data, is_known)


def from_records(
    path: Path, records: Sequence[Any], places: Sequence[int | str] = (), unit: str = "record"
) -> Table:
    """Make a table of dictionaries. Without `places`, they are numbered from 1."""
    columns: dict[str, list[Any]] = {}
    table = Table(path, columns, places or range(1, len(records) + 1), unit)
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise table.error(row, f"expected a JSON object, not {str(record)[:40]!r}")
    for key in dict.fromkeys(chain.from_iterable(records)):
        name = plain_name(key)
        cells = _as_cells(record.get(key) for record in records)
        if name in columns:  # the same key, spelled another way
            pairs = zip(columns[name], cells, strict=True)
            cells = [old if new is None else new for old, new in pairs]
        columns[name] = cells
    return table


def _as_cells(values: Iterable[Any]) -> list[Any]:
    """Strip text, and make None of empty text and of NaN, the one value unequal to itself."""
    stripped = (value.strip() or None if isinstance(value, str) else value for value in values)
    return [cell if cell == cell else None for cell in stripped]


def _named_columns(names: Iterable[str], columns: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Give columns plain names, numbering equal ones. Drop those without a name or a value."""
    named = {}
    for number, (name, cells) in enumerate(zip(map(plain_name, names), columns, strict=True), 1):
        if name or any(cells):
            name = name or "column"
            named[f"{name}_{number}" if name in named else name] = cells
    return named


def _from_arrow(
    path: Path, names: list[str], columns: Sequence[Sequence[Any]], first_place: int, unit: str
) -> Table:
    places = range(first_place, first_place + (len(columns[0]) if columns else 0))
    return Table(path, _named_columns(names, columns), places, unit)


def _from_json_lines(path: Path, data: bytes) -> Table:
    if len(data) >= ARROW_FROM_BYTES:
        from ndcmh.datasets.arrow_text import read_json_lines

        found = read_json_lines(data)
        if found and len(set(map(plain_name, found[0]))) == len(found[0]):
            return _from_arrow(path, *found, first_place=1, unit="line")
    records, numbers = [], []
    for number, line in enumerate(as_text(data).split("\n"), 1):
        if line.strip():
            records.append(parse_json(line, path, number))
            numbers.append(number)
    return from_records(path, records, numbers, "line")


def _from_delimited(path: Path, data: bytes, is_known: Callable[[str], object]) -> Table:
    def count_known(fields: list[str]) -> int:
        names = filterfalse(_DECIMAL_NUMBER.match, fields)  # wide rows have thousands of those
        return sum(bool(is_known(name)) for name in set(map(plain_name, names)))

    header = delimited.find_header(path, as_text(data[:1_000_000]), count_known)
    if len(data) >= ARROW_FROM_BYTES:
        from ndcmh.datasets.arrow_text import read_delimited

        if found := read_delimited(data, header):
            table = _from_arrow(path, *found, first_place=header.line + 1, unit="line")
            return replace(table, delimiter=header.delimiter)
    names, fields, lines = delimited.read_rows(path, as_text(data), header)
    width = len(names)
    columns = ([field.strip() or None for field in fields[n::width]] for n in range(width))
    return Table(path, _named_columns(names, columns), lines, delimiter=header.delimiter)
