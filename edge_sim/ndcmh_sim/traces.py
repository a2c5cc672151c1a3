"""Reading recorded traffic, and Mahimahi's traces of a link's capacity."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from dateutil import parser

from ndcmh.arrays import Floats
from ndcmh.errors import InvalidInputError
from ndcmh.tables import Table, plain_name, read_table, read_text
from ndcmh_sim.scenario import Trace
from ndcmh_sim.units import SECONDS

OPPORTUNITY_BYTES = 1500

_UNIT_WORDS = {unit: unit for unit in SECONDS} | {"sec": "s", "seconds": "s", "millis": "ms"}
_TIME = re.compile(
    r"((request|arrival|event|start|unix)_?)?(time_?stamp|date_?time|time|ts|t|arrival|created_at)"
    rf"(_(utc|{'|'.join(_UNIT_WORDS)}))?|seconds|date"
)
_OTHERS = {
    "device": ("device", "device_id", "client", "client_id"),
    "modality": ("modality",),
    "operation": ("operation", "op"),
    "item": ("item", "item_id"),
}
_NUMBER = re.compile(r"[-+]?[\d.,'\u2019\s]*\d([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?\d{2,4}(?!\d)")
_UNIX_SECONDS = (1e9, 1e10)  # 2001 to 2286
_SOME_DAY = datetime(1900, 1, 1)  # for times of day alone


@dataclass(frozen=True)
class Recording:
    """Each row's seconds since the earliest, and those of its other columns that the file has."""

    table: Table
    times_s: Floats
    columns: dict[str, list[str]]


def read_recording(trace: Trace) -> Recording:
    """Read a trace of requests. What could be read in two ways is an error that names the key."""

    def is_time(name: str) -> object:
        return name == plain_name(trace.time_column) if trace.time_column else _TIME.fullmatch(name)

    others = {name: role for role, names in _OTHERS.items() for name in names}
    table = read_table(trace.file, lambda name: is_time(name) or name in others, trace.encoding)
    names = [name for name in table.columns if is_time(name)]
    if not len(table):
        raise InvalidInputError(f"{trace.file} has no requests")
    if len(names) != 1 and set(names) != {"date", "time"}:
        raise InvalidInputError(
            f"{trace.file}: set time_column to the one with the times, of {[*table.columns]}"
        )
    parts = zip(*(_filled(table, name) for name in sorted(names)), strict=True)
    cells = [" ".join(row) for row in parts]
    if _NUMBER.fullmatch(cells[0]) and not _DAY_AND_MONTH.fullmatch(cells[0]):
        times = _numbers(table, cells, trace.decimal)
        times = (times - times.min()) * _unit_s(table, names[0], trace.time_unit, times)
    else:
        times = _dates(table, cells, trace.day_first)
    used = [name for name in others if any(c is not None for c in table.columns.get(name, ()))]
    columns = {others[name]: _filled(table, name) for name in used}
    return Recording(table, times - times.min(), columns)


def _filled(table: Table, name: str) -> list[str]:
    if None in (cells := table.columns[name]):
        raise table.error(cells.index(None), f"the {name} is empty")
    return list(map(str, cells))


def _each(table: Table, cells: list[str], read: Callable[[str], Any], what: str) -> list[Any]:
    values = []
    for row, cell in enumerate(cells):
        try:
            values.append(read(cell))
        except (ValueError, OverflowError):
            raise table.error(row, f"{cell[:60]!r} is not {what}") from None
    return values


def _numbers(table: Table, cells: list[str], decimal: str | None) -> Floats:
    mark = decimal or _decimal_mark(table, cells)
    grouping = re.compile(rf"(?<=\d)[{',' if mark == '.' else '.'}'\u2019\s](?=\d{{3}}(?!\d))")

    def read(cell: str) -> float:
        if not math.isfinite(value := float(grouping.sub("", cell).replace(mark, "."))):
            raise ValueError
        return value

    return np.array(_each(table, cells, read, f"a number with {mark!r} before its decimals"))


def _decimal_mark(table: Table, cells: list[str]) -> str:
    """Return the mark that the first clear cell shows. `1,234` alone is not clear."""
    unclear = None
    for row, cell in enumerate(cells):
        if _MAYBE_THOUSANDS.fullmatch(cell):
            unclear = row if unclear is None else unclear
        elif marks := re.findall("[.,]", cell):
            return str(marks[-1] if marks.count(marks[-1]) == 1 else ".,".strip(marks[-1]))
    if unclear is not None and ("," in cells[unclear] or table.delimiter == ";"):
        raise table.error(
            unclear,
            f'{cells[unclear]!r} could hold decimals or thousands; set decimal = "," or "."',
        )
    return "."


def _unit_s(table: Table, name: str, unit: str | None, times: Floats) -> float:
    if known := unit or _UNIT_WORDS.get(name.rpartition("_")[2]):
        return SECONDS[known]
    for each in ("s", "ms", "us", "ns"):
        if _UNIX_SECONDS[0] <= times.min() * SECONDS[each] < _UNIX_SECONDS[1]:
            return SECONDS[each]
    raise InvalidInputError(
        f'{table.path}: the numbers under {name!r} have no unit; set time_unit, such as "s", "ms", '
        'or "d" for a spreadsheet\'s serial dates'
    )


def _dates(table: Table, cells: list[str], day_first: bool | None) -> Floats:
    is_day_first = _is_day_first(table, cells) if day_first is None else day_first

    def read(cell: str) -> Any:
        with suppress(ValueError):
            return datetime.fromisoformat(cell)
        if _NUMBER.fullmatch(cell) and not _DAY_AND_MONTH.match(cell):
            raise ValueError
        swapped = is_day_first and bool(_DAY_AND_MONTH.match(cell))
        return parser.parse(cell, default=_SOME_DAY, dayfirst=swapped)

    moments = _each(table, cells, read, "a date and time")
    zoned = [moment.tzinfo is not None for moment in moments]
    if len(set(zoned)) > 1:
        raise table.error(zoned.index(not zoned[0]), "some times have a time zone and some none")
    for row, (before, moment) in enumerate(pairwise(moments), 1):
        if moment.date() == _SOME_DAY.date() and before - moment > timedelta(hours=12):
            raise table.error(row, f"{cells[row]!r} may be past midnight; add a column of dates")
    moments = [moment if moment.tzinfo else moment.replace(tzinfo=UTC) for moment in moments]
    return np.array([(moment - moments[0]).total_seconds() for moment in moments])


def _is_day_first(table: Table, cells: list[str]) -> bool:
    matches = {row: m for row, cell in enumerate(cells) if (m := _DAY_AND_MONTH.match(cell))}
    pairs = {(int(match[1]), int(match[2])) for match in matches.values()}
    first_is_day, second_is_day = (any(pair[at] > 12 for pair in pairs) for at in (0, 1))
    if first_is_day != second_is_day:
        return first_is_day
    if len(pairs) > 1 or 0 < len(matches) < len(cells):  # within one day, the order has no effect
        row = min(matches)
        raise table.error(
            row, f"{cells[row]!r} could start with the day or the month; set day_first"
        )
    return False


def read_capacity(path: Path) -> Floats:
    """Return the seconds at which 1,500 bytes may pass. The trace repeats after the last."""
    moments: list[int] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if text := line.strip():
            if not text.isdecimal() or len(text) > 15 or (moments and int(text) < moments[-1]):
                raise InvalidInputError(
                    f"{path}, line {number}: expected a whole millisecond, no earlier than the "
                    f"line before, not {text[:40]!r}"
                )
            moments.append(int(text))
    if not any(moments):
        raise InvalidInputError(f"{path} must end with a millisecond after 0")
    return np.asarray(np.array(moments) / 1000)
