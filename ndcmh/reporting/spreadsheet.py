"""Writing CSV that a spreadsheet opens without running any of it."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence

from ndcmh.core.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(
    path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write UTF-8 CSV. Text that could pass for a formula gets a leading apostrophe.

    Numbers stay as they are, negative ones too, and None is an empty cell.
    """
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, columns))
        writer.writerows(map(_escape_formula, row) for row in rows)


def write_dicts(path: str | os.PathLike[str], rows: Sequence[Mapping[str, object]]) -> None:
    """Like `write_csv`, for rows that all have the keys of the first."""
    columns = list(rows[0])
    write_csv(path, columns, ([row[column] for column in columns] for row in rows))


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
