"""Tables in CSV, TSV, JSON Lines and Parquet files, as columns of Python values."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ndcmh.datasets import delimited
from ndcmh.errors import InvalidInputError

JSON_LINES = (".jsonl", ".ndjson")
PARQUET = ".parquet"


def plain_name(name: str) -> str:
    """Return a column's name without regard to case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return a text file's contents. It is UTF-8 unless `encoding` says otherwise."""
    try:
        text = path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        text = None
    if text is None or "\0" in text:
        raise InvalidInputError(
            f"{path} is not {encoding or 'UTF-8'} text; save it as UTF-8, or name its encoding "
            "with --encoding (such as cp1252 or utf-16)"
        )
    return text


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
    columns: dict[str, list[Any]]
    places: Sequence[int | str]
    unit: str = "line"
    delimiter: str = ""

    def __len__(self) -> int:
        return len(self.places)

    def error(self, row: int, message: str) -> InvalidInputError:
        """Return an error that names the file and where `row` stands in it."""
        return InvalidInputError(f"{self.path}, {self.unit} {self.places[row]}: {message}")

    def take(self, rows: Sequence[int]) -> "Table":
        """Return the table of `rows`, whose errors still name their places in the file."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, places=[self.places[row] for row in rows])

    def column(self, name: str) -> list[Any]:
        """Return the column that a user named."""
        if plain_name(name) not in self.columns:
            raise InvalidInputError(f"{self.path} has no column {name!r}; it has {[*self.columns]}")
        return self.columns[plain_name(name)]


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
    if path.suffix.lower() in JSON_LINES or text.lstrip().startswith("{"):
        return _from_json_lines(path, text)
    return _from_delimited(path, text, is_known)


def from_records(
    path: Path, records: Sequence[Any], places: Sequence[int | str] = (), unit: str = "record"
) -> Table:
    """Make a table of dictionaries. Without `places`, they are numbered from 1."""
    table = Table(path, {}, places or range(1, len(records) + 1), unit)
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise table.error(row, f"expected a JSON object, not {str(record)[:40]!r}")
    for key in dict.fromkeys(chain.from_iterable(records)):
        name = plain_name(key)
        cells = _as_cells(record.get(key) for record in records)
        if name in table.columns:  # the same key, spelled another way
            pairs = zip(table.columns[name], cells, strict=True)
            cells = [old if new is None else new for old, new in pairs]
        table.columns[name] = cells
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
