"""Writing CSV that a spreadsheet opens without running any of it."""

import csv
import os
from collections.abc import Iterable, Sequence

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
        writer.writerow(map(_inert, columns))
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
