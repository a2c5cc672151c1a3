"""A matrix as text with no header, as NumPy's savetxt, MATLAB and spreadsheets write one."""

import re
from pathlib import Path

import numpy as np

from ndcmh.datasets.tables import read_text
from ndcmh.errors import InvalidInputError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")

_NUMBERS = re.compile(r'[-+.\s,;|"]*\d[-+.\deE\s,;|"]*')
_TO_SPACES = str.maketrans(',;|"', "    ")


def starts_with_numbers(path: Path) -> bool:
    """Return whether a file's first line holds only numbers."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(_NUMBERS.fullmatch(file.readline(1000)))


def read_text_matrix(path: Path, encoding: str | None = None) -> np.ndarray:
    """Return a file's rows of numbers, or its one name on each line."""
    text = read_text(path, encoding)
    if re.search(r"[;\t]", text.lstrip().partition("\n")[0].strip()):
        text = text.replace(",", ".")  # where commas do not part the fields, they are decimal
    numbered = enumerate(text.split("\n"), 1)
    lines = {n: line for n, line in numbered if line.strip(" \t,;") and line[:2] != "# "}
    if not any(_NUMBERS.fullmatch(line) or re.search(r"[,;|\t]", line) for line in lines.values()):
        return np.array([line.strip(' "') for line in lines.values()], str)
    try:
        rows = (line.translate(_TO_SPACES) for line in lines.values())
        matrix = np.loadtxt(rows, comments=None, ndmin=2)
    except ValueError:
        raise _first_fault(path, lines) from None
    for what, first in (("line", matrix[0]), ("column", matrix[:, 0])):
        if min(matrix.shape) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all():
            raise InvalidInputError(
                f"{path}: the first {what} only counts up, as a header or an index does; remove it"
            )
    return matrix


def _first_fault(path: Path, lines: dict[int, str]) -> InvalidInputError:
    rows = {n: line.translate(_TO_SPACES).split() for n, line in lines.items()}
    width = len(next(iter(rows.values())))
    wrong = (n for n, row in rows.items() if len(row) != width or not _NUMBERS.fullmatch(lines[n]))
    place = next((f", line {number}" for number in wrong), "")
    return InvalidInputError(f"{path}{place}: expected {width} numbers on each line, and no header")
