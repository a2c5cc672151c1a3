"""Tables in CSV, TSV, JSON Lines and Parquet files, as columns of Python values."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ndcmh.core.arrays import Ints
from ndcmh.datasets import delimited
from ndcmh.errors import InvalidInputError

JSON_LINES = (".jsonl", ".ndjson")
PARQUET = ".parquet"
START_BYTES = 1 << 18

T = TypeVar("T")


def plain_name(name: str) -> str:
    """Return a column's name without regard to case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return a text file's contents. It is UTF-8 unless `encoding` says otherwise."""
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding or "utf-8") as decoded:
            text = decoded.read().removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        text = None
    if text is None or "\0" in text:
        raise InvalidInputError(
            f"{path} is not {encoding or 'UTF-8'} text; save it as UTF-8, or name its encoding "
            "with --encoding (such as cp1252 or utf-16)"
        )
    return text


def read_start(path: Path, encoding: str | None = None) -> str:
    """Return the start of a text file, to tell its layout by. This never fails, as reading may."""
    try:
        with open_bytes(path) as file:
            start = file.read(START_BYTES).decode(encoding or "utf-8", "ignore")
    except (OSError, LookupError, InvalidInputError):
        return ""
    return start.removeprefix("\ufeff").replace("\0", "").replace("\r", "\n")


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file to read, unpacking it if its name ends in .gz."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInputError(f"{path} is damaged, or not a gzip file: {error}") from None


def format_suffix(path: Path) -> str:
    """Return a file's suffix in lower case, or the one before .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    """Parse a file's JSON, or that of one of its lines."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidInputError(
            f"{path}, line {line or error.lineno}: bad JSON: {error.msg}"
        ) from None
    except (RecursionError, ValueError):
        raise InvalidInputError(f"{path}: the JSON is too deep, or a number too long") from None


@dataclass(frozen=True)
class Table:
    """Columns of equal length, and where their rows come from.

    Attributes:
        columns: The cells under each `plain_name`. An empty cell is None, and text has no outer
            spaces. All cells of CSV and TSV are text.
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
        columns = {name: list(map(self.cells(name).__getitem__, rows)) for name in names}
        return replace(self, columns=columns, places=[self.places[row] for row in rows])

    def cells(self, name: str) -> list[Any]:
        """Return the cells of a column, as a list."""
        column = self.columns[name]
        return column if isinstance(column, list) else list(column)

    def filled(self, name: str) -> list[Any]:
        """Return the cells of a column, none of which may be empty."""
        cells = self.cells(name)
        if None in cells:
            raise self.error(cells.index(None), f"the column {name!r} is empty")
        return cells

    def read(self, cells: list[Any], read_cell: Callable[[Any], T]) -> list[T]:
        """Read each of a column's cells, and turn a ValueError into an error that names the row."""
        found: list[T] = []
        try:
            found.extend(map(read_cell, cells))
        except ValueError as error:
            raise self.error(len(found), str(error)) from None
        return found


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
    if path.suffix.lower() == PARQUET:
        return _from_parquet(path)
    text = read_text(path, encoding)
    if format_suffix(path) in JSON_LINES or text.lstrip().startswith("{"):
        return _from_json_lines(path, text)
    return _from_delimited(path, text, is_known)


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


def _named_columns(names: Iterable[str], columns: Iterable[list[Any]]) -> dict[str, list[Any]]:
    """Give columns plain names, numbering equal ones. Drop those without a name or a value."""
    named: dict[str, list[Any]] = {}
    for number, (name, cells) in enumerate(zip(map(plain_name, names), columns, strict=True), 1):
        if name or any(cells):
            name = name or "column"
            named[f"{name}_{number}" if name in named else name] = cells
    return named


def _from_json_lines(path: Path, text: str) -> Table:
    # Arrow's reader would refuse a key that holds one caption here and a list of them there.
    records, numbers = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            records.append(parse_json(line, path, number))
            numbers.append(number)
    return from_records(path, records, numbers, "line")


def _from_delimited(path: Path, text: str, is_known: Callable[[str], object]) -> Table:
    def count_known(names: list[str]) -> int:
        return sum(bool(is_known(name)) for name in set(map(plain_name, names)))

    header = delimited.find_header(path, text, count_known)
    names, fields, lines = delimited.read_rows(path, text, header)
    width = len(names)
    columns = ([field.strip() or None for field in fields[n::width]] for n in range(width))
    return Table(path, _named_columns(names, columns), lines, delimiter=header.delimiter)


def parquet_column_names(path: Path) -> list[str]:
    """Return the plain names of a Parquet file's columns, without reading its rows."""
    with _open_parquet(path) as file:
        return [plain_name(name) for name in file.schema_arrow.names]


def _from_parquet(path: Path) -> Table:
    import pyarrow as pa

    with _open_parquet(path) as file:
        table = file.read()
        # Python's own times cannot hold nanoseconds.
        columns = [
            column.cast(pa.string()) if pa.types.is_temporal(column.type) else column
            for column in table.columns
        ]
        cells = [_as_cells(column.to_pylist()) for column in columns]
    return Table(path, _named_columns(table.column_names, cells), range(1, len(table) + 1), "row")


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet  # here, so that only those who read Parquet wait for it

    with path.open("rb") as file:
        try:
            yield pyarrow.parquet.ParquetFile(file)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise InvalidInputError(f"{path} is damaged, or not a Parquet file: {error}") from None
