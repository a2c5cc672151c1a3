"""A matrix as text with no header, as NumPy's savetxt, MATLAB and spreadsheets write one."""

import re
from pathlib import Path

import numpy as np

from ndcmh.datasets.cells import MISSING
from ndcmh.datasets.tables import ARROW_FROM_BYTES
from ndcmh.datasets.text_files import as_text, read_utf8
from ndcmh.errors import InvalidInputError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")

_NUMBERS = re.compile(r'[-+.\s,;|"]*\d[-+.\deE\s,;|"]*')
_TO_SPACES = str.maketrans(',;|"', "    ")


def starts_with_numbers(path: Path) -> bool:
    """Return whether a file's first line holds only numbers, and perhaps gaps such as NA."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        line = file.readline(1000)
    fields = line.translate(_TO_SPACES).split()
    if len(fields) > 1:
        line = " ".join("0" if field in MISSING else field for field in fields)
    return bool(_NUMBERS.fullmatch(line))


def read_text_matrix(path: Path, encoding: str | None = None) -> np.ndarray:
    """Return a file's rows of numbers, or its one name on each line."""
    data = read_utf8(path, encoding)
    matrix = None
    if len(data) >= ARROW_FROM_BYTES:
        from ndcmh.datasets.arrow_text import read_numbers

        matrix = read_numbers(data)
    if matrix is None:
        matrix = _parse(path, as_text(data))
    if matrix.ndim == 2:
        _refuse_header_or_index(path, matrix)
    return matrix


def _parse(path: Path, text: str) -> np.ndarray:
    if re.search(r"[;\t]", text.lstrip().partition("\n")[0].strip()):
        text = text.replace(",", ".")  # where commas do not part the fields, they are decimal
    lines = {
        number: line
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(" \t,;") and not line.startswith("# ")
    }
    if all(map(_is_name, lines.values())):
        return np.array([line.strip(' "') for line in lines.values()], str)
    try:
        rows = (line.translate(_TO_SPACES) for line in lines.values())
        return np.loadtxt(rows, comments=None, ndmin=2)
    except ValueError:
        raise _first_bad_line(path, lines) from None


def _refuse_header_or_index(path: Path, matrix: np.ndarray) -> None:
    for what, first in (("line", matrix[0]), ("column", matrix[:, 0])):
        if min(matrix.shape) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all():
            raise InvalidInputError(
                f"{path}: the first {what} only counts up, as a header or an index does; remove it"
            )


def _is_name(line: str) -> bool:
    return not _NUMBERS.fullmatch(line) and not re.search(r"[,;|\t]", line)


def _first_bad_line(path: Path, lines: dict[int, str]) -> InvalidInputError:
    width = len(next(iter(lines.values())).translate(_TO_SPACES).split())
    expected = f"expected {width} numbers on each line, and no header"
    for number, line in lines.items():
        try:
            np.array(line.translate(_TO_SPACES).split(), float).reshape(width)
        except ValueError:
            return InvalidInputError(f"{path}, line {number}: {expected}, not {line[:60]!r}")
    return InvalidInputError(f"{path}: {expected}")
