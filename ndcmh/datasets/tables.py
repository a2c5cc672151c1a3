"""The one reader of tables: CSV and TSV as spreadsheets save them, JSON Lines, and JSON arrays."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ndcmh.errors import InvalidInputError

DELIMITERS = ",;\t|"
HEADER_WITHIN = 30  # lines
JSON_LINES = (".jsonl", ".ndjson")

csv.field_size_limit(2**31 - 1)


def plain_name(name: str) -> str:
    """Return a column's name without regard to case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return a text file's contents. It is UTF-8 unless `encoding` says otherwise."""
    try:
        text = path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        text = "\0"
    if "\0" in text:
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
    """Columns under their plain names. An empty cell is None, and text has no outer spaces."""

    path: Path
    columns: dict[str, list[Any]]
    lines: Sequence[int]  # where each row stands in the file
    unit: str = "line"
    delimiter: str = ""

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, message: str) -> InvalidInputError:
        """Return an error that names the file and where `row` stands in it."""
        return InvalidInputError(f"{self.path}, {self.unit} {self.lines[row]}: {message}")

    def take(self, rows: Sequence[int]) -> "Table":
        """Return the table of `rows`, whose errors still name their places in the file."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def column(self, name: str) -> list[Any]:
        """Return the column that a user named."""
        if plain_name(name) not in self.columns:
            raise InvalidInputError(f"{self.path} has no column {name!r}; it has {[*self.columns]}")
        return self.columns[plain_name(name)]


def read_table(path: Path, is_known: Callable[[str], object], encoding: str | None = None) -> Table:
    """Read a table. Its header is the early line with the most plain names that are known."""
    text = read_text(path, encoding)
    if path.suffix.lower() in JSON_LINES or text.lstrip().startswith("{"):
        numbered = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        records = [parse_json(line, path, number) for number, line in numbered]
        return from_records(path, records, [number for number, _ in numbered])
    start, delimiter = _find_header(text, is_known, path)
    try:
        return _from_csv(path, text, start, delimiter, csv.QUOTE_MINIMAL)
    except _BadQuotes:
        if delimiter != "\t":
            raise
        return _from_csv(path, text, start, delimiter, csv.QUOTE_NONE)  # as most TSV is written


def from_records(path: Path, records: Sequence[Any], lines: Sequence[int] | None = None) -> Table:
    """Make a table of JSON objects, which stand on `lines` or else are numbered from 1."""
    table = Table(path, {}, lines or range(1, len(records) + 1), "line" if lines else "record")
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise table.error(row, f"expected a JSON object, not {str(record)[:40]!r}")
    for key in dict.fromkeys(chain.from_iterable(records)):
        found = (record.get(key) for record in records)
        # Python writes a missing value as NaN, the one thing that differs from itself.
        cells = [c.strip() or None if isinstance(c, str) else c if c == c else None for c in found]
        if earlier := table.columns.get(plain_name(key)):  # the same key, spelled another way
            cells = [old if new is None else new for old, new in zip(earlier, cells, strict=True)]
        table.columns[plain_name(key)] = cells
    return table


class _BadQuotes(InvalidInputError):
    pass


def _find_header(text: str, is_known: Callable[[str], object], path: Path) -> tuple[int, str]:
    def known(line: str, delimiter: str) -> int:
        return sum(bool(is_known(name)) for name in set(map(plain_name, line.split(delimiter))))

    early = [line[:20_000] for line in islice(io.StringIO(text[:1_000_000]), HEADER_WITHIN)]
    choices = [
        (known(line, delimiter), delimiter in line, -number, -order)
        for number, line in enumerate(early)
        for order, delimiter in enumerate(DELIMITERS)
    ]
    count, _, number, order = max(choices, default=(0, False, 0, 0))
    if not count:
        first = next(
            (f"starts {line.strip()[:80]!r}" for line in early if line.strip()), "is empty"
        )
        raise InvalidInputError(
            f"{path} {first}, and has no header with a column name that ndcmh knows; "
            "add a header, or name the columns with options"
        )
    return -number, DELIMITERS[-order]


def _from_csv(path: Path, text: str, start: int, delimiter: str, quoting: Any) -> Table:
    source: Iterable[str] = islice(io.StringIO(text), start, None)
    reader = csv.reader(
        source, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True
    )
    cells: list[str] = []
    lines: list[int] = []
    line = start + 1
    try:
        header = next(reader)
        width, line = len(header), start + reader.line_num + 1
        for row in reader:
            if row != header and "".join(row).strip():
                if len(row) != width:
                    if "".join(row[width:]).strip():
                        raise InvalidInputError(
                            f"{path}, line {line}: {len(row)} fields under a header of {width}; "
                            f"put quotes around a value that contains {delimiter!r}"
                        )
                    row = (row + [""] * width)[:width]
                cells += row
                lines.append(line)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(f"{path}, line {line}: a quote is unclosed or stray ({error})") from None
    columns: dict[str, list[Any]] = {}
    for position, name in enumerate(map(plain_name, header)):
        column = [cell.strip() or None for cell in cells[position::width]]
        if name or any(column):
            name = name or "column"
            columns[f"{name}_{position + 1}" if name in columns else name] = column
    return Table(path, columns, lines, delimiter=delimiter)
