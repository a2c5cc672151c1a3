"""Reading large CSV, TSV and JSON Lines files quickly, with Arrow's parsers.

Arrow takes an unclosed quote in silence, refuses short rows and loses the line numbers. So these
functions read only files with one regular row on each line. For any other they return None, and
the careful readers take over.
"""

import csv
import json
import re
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json

from ndcmh.datasets.arrow_columns import ArrowColumn
from ndcmh.datasets.delimited import Header

BLOCK_BYTES = 1 << 21
BLOCK_BYTES_PER_COLUMN = 4096  # since each column of each block has a fixed cost
LEAST_NUMBERED_COLUMNS = 16  # such as f0, f1 ...; from this many on, they are parsed as numbers
SCHEMA_LINES = 1000

_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.eE+-]*\s*")
_LINE_END = re.compile(rb"\r\n?|\n")
_QUOTE, _RETURN, _NEWLINE = b'"\r\n'

Columns = tuple[list[str], list[ArrowColumn]]  # their names as written, and their cells


def read_delimited(data: bytes, header: Header) -> Columns | None:
    """Return the columns under the header of UTF-8 text."""
    starts = [0, *(end.end() for end in islice(_LINE_END.finditer(data), header.line + 1))]
    if len(starts) < header.line + 2:
        return None
    start, body_start, first_row_end = starts[-3:]
    lines = memoryview(data)[start : _end_of_rows(data)]
    if data.find(b'"', start) >= 0 and not _has_regular_quotes(lines, ord(header.delimiter)):
        return None
    try:
        early = [line.decode() for line in data[start:first_row_end].splitlines()]
        names, first_row = csv.reader(early, delimiter=header.delimiter, skipinitialspace=True)
        table = _parse_csv(lines[body_start - start :], header.delimiter, _types(names, first_row))
    except (csv.Error, ValueError, pa.ArrowException):
        return None
    columns = [ArrowColumn(column) for column in table.columns]
    return None if _has_blank_or_header_rows(names, columns) else (names, columns)


def _end_of_rows(data: bytes) -> int:
    tail = data[-1000:]
    return len(data) - (len(tail) - len(tail.rstrip(b"\r\n")))


def _has_regular_quotes(lines: memoryview, delimiter: int) -> bool:
    """Return whether all quotes enclose whole fields, each within one line."""
    codes = np.frombuffer(lines, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    if len(quotes) % 2:
        return False
    opening, closing = quotes[::2], quotes[1::2]
    before = codes[opening[opening > 0] - 1]
    after = codes[closing[closing < len(codes) - 1] + 1]
    if not np.isin(np.concatenate([before, after]), (delimiter, _RETURN, _NEWLINE, _QUOTE)).all():
        return False
    controls = np.flatnonzero(codes <= _RETURN)
    line_ends = controls[np.isin(codes[controls], (_RETURN, _NEWLINE))]
    return not (np.searchsorted(quotes, line_ends) % 2).any()


def _types(names: Sequence[str], first_row: Sequence[str]) -> list[pa.DataType]:
    are_numbers = [
        name.strip()[-1:].isdecimal() and bool(_NUMBER.fullmatch(cell))
        for name, cell in zip(names, first_row, strict=True)
    ]
    is_wide = sum(are_numbers) >= LEAST_NUMBERED_COLUMNS
    return [pa.float64() if is_wide and is_number else pa.string() for is_number in are_numbers]


def _parse_csv(rows: memoryview | bytes, delimiter: str, types: Sequence[pa.DataType]) -> pa.Table:
    numbers = list(map(str, range(len(types))))
    block_bytes = min(max(BLOCK_BYTES, len(types) * BLOCK_BYTES_PER_COLUMN), 1 << 30)
    return pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(rows)),
        pyarrow.csv.ReadOptions(column_names=numbers, block_size=block_bytes, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(numbers, types, strict=True)), null_values=[], check_utf8=False
        ),
    )


def _has_blank_or_header_rows(names: Sequence[str], columns: Sequence[ArrowColumn]) -> bool:
    arrays = [column.array for column in columns]
    all_have_gaps = all(array.null_count for array in arrays)
    if all_have_gaps and pc.any(reduce(pc.and_, map(pc.is_null, arrays))).as_py():
        return True
    texts = [
        (name.strip(), array)
        for name, array in zip(names, arrays, strict=True)
        if name.strip() and array.type == pa.string()
    ]
    return bool(texts) and all(pc.any(pc.equal(array, name)).as_py() for name, array in texts)


def read_json_lines(data: bytes) -> Columns | None:
    """Return the columns of JSON Lines whose keys each hold one type, as in the first lines."""
    end = _end_of_rows(data)
    try:
        early = data[: min(end, BLOCK_BYTES)].split(b"\n", SCHEMA_LINES)[:-1]
        schema = _schema([json.loads(line) for line in early])
        if schema is None:
            return None
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(memoryview(data)[:end])),
            pyarrow.json.ReadOptions(block_size=BLOCK_BYTES, use_threads=False),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
        )
    except (ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException):
        return None
    if len(table) != data.count(b"\n", 0, end) + 1:
        return None
    return table.column_names, [ArrowColumn(column) for column in table.columns]


def _schema(records: list[Any]) -> pa.Schema | None:
    """Return the types of the records' keys, or None unless they are plain values and lists."""
    if set(map(type, records)) != {dict}:
        return None
    fields = list(pa.array(records).type)
    for field in fields:
        kind = field.type.value_type if pa.types.is_list(field.type) else field.type
        if pa.types.is_nested(kind):
            return None
    return pa.schema(fields) if fields else None


def read_numbers(data: bytes) -> np.ndarray | None:
    """Return lines with equally many numbers, parted by one comma, space or tab, as a matrix."""
    end = _end_of_rows(data)
    first_line = _LINE_END.split(data[:BLOCK_BYTES], maxsplit=1)[0]
    delimiter = next((mark for mark in (b",", b"\t", b" ") if mark in first_line), b",")
    if delimiter == b"," and re.search(rb"[;\t]", first_line):
        return None
    width = first_line.count(delimiter) + 1
    try:
        table = _parse_csv(memoryview(data)[:end], delimiter.decode(), [pa.float64()] * width)
    except pa.ArrowException:
        return None
    return np.concatenate([batch.to_tensor().to_numpy() for batch in table.to_batches()])
