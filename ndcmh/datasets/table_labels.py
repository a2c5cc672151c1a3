"""A table's labels and tags."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core.arrays import Flags, Ints
from ndcmh.core.labels import Labels, are_class_numbers, as_labels
from ndcmh.datasets import cells
from ndcmh.datasets.column_roles import are_label_headers
from ndcmh.datasets.dataset import Tags
from ndcmh.datasets.tables import Table

MOST_TAG_CLASSES = 1000  # people's own tags are mostly rare, and labels take a flag for each

_SET_FLAGS = ("1", "true")
_CLEAR_FLAGS = ("0", "-1", "false", "")


class TagColumn(NamedTuple):
    """The distinct sets of tags in a table, and the number of each row's set."""

    sets: list[Tags]
    set_of_row: Ints

    def by_row(self) -> list[Tags]:
        """Return each row's tags."""
        return list(map(self.sets.__getitem__, self.set_of_row.tolist()))


def read_labels(table: Table, names: list[str], known: Sequence[str]) -> Labels:
    """Read one or more columns of names, a cell of 0/1 flags, or a column of flags per class."""
    if not names:
        return as_labels(np.zeros((len(table), 0)))
    distinct, set_of_row = table.distinct(names)  # rows repeat a few sets of labels
    columns = _names_in(distinct)
    if len(names) > 1:
        by_column = [[",".join(cell) for cell in row] for row in zip(*columns, strict=True)]
        if _are_flags(by_column, known if are_label_headers(names) else ()):
            return as_labels(_as_flags(by_column), names).take(set_of_row)
    rows = [sum(row, ()) for row in zip(*columns, strict=True)]
    width = max(map(len, rows))
    if width > 1 and all(len(row) in (0, width) for row in rows) and _are_flags(rows, known):
        return as_labels(_as_flags([row or ("0",) * width for row in rows])).take(set_of_row)
    return as_labels([list(row) or [""] for row in rows], known=known).take(set_of_row)


def read_tags(table: Table, name: str) -> TagColumn:
    """Read a column of tags. Spaces part them only where nothing else does in any row."""
    distinct, set_of_row = table.distinct([name])
    (sets,) = _names_in(distinct)
    written = [cell for cell in distinct.cells(name) if cell is not None]
    are_lists = any(not isinstance(cells.parse_list(cell), str) for cell in written)
    if not are_lists and all(len(tags) <= 1 for tags in sets):
        words = [tuple(" ".join(tags).split()) for tags in sets]
        if sum(len(tags) > 1 for tags in words) > len(written) / 2:
            sets = words
    return TagColumn([tuple(dict.fromkeys(tags)) for tags in sets], set_of_row)


def labels_from_tags(tags: TagColumn, known: Sequence[str]) -> Labels:
    """Return the most frequent tags as labels."""
    counts: Counter[str] = Counter()
    for own, n_rows in zip(tags.sets, np.bincount(tags.set_of_row).tolist(), strict=True):
        counts.update(dict.fromkeys(own, n_rows))
    by_frequency = sorted(counts, key=lambda tag: (-counts[tag], tag))
    kept = set(chain(by_frequency[:MOST_TAG_CLASSES], known))
    rows = [[tag for tag in own if tag in kept] or [""] for own in tags.sets]
    return as_labels(rows, known=known).take(tags.set_of_row)


def _names_in(table: Table) -> list[list[Tags]]:
    read = partial(cells.label_names, decimal_comma=table.delimiter == ";")
    return [table.read(table.cells(name), read) for name in table.columns]


def _as_flags(rows: list[Any]) -> Flags:
    return np.isin(np.char.lower(rows), _SET_FLAGS)


def _are_flags(rows: list[Any], known: Sequence[str]) -> bool:
    """Return whether equally long rows of text hold a flag per class, and not class numbers."""
    values = {value.lower() for row in rows for value in row}
    if not values <= {*_SET_FLAGS, *_CLEAR_FLAGS}:
        return False
    if values & {"true", "false"}:
        return True
    numbers = np.array([[int(value or -1) for value in row] for row in rows if any(row)], ndmin=2)
    return not are_class_numbers(numbers, known)
