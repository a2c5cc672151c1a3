"""Labels in the forms that people give them, and the one form used inside."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndcmh.arrays import Flags, Ints
from ndcmh.errors import InvalidInputError

MOST_FLAGS = 4_000_000_000


class Labels(NamedTuple):
    """A flag per item and class. An item with no flag set is unlabelled."""

    matrix: Flags
    classes: tuple[str, ...]

    def take(self, rows: Ints) -> "Labels":
        """Return the labels of `rows`, which may repeat."""
        _check_size(len(rows), len(self.classes))
        return Labels(self.matrix[rows], self.classes)

    def over(self, classes: Sequence[str]) -> Flags:
        """Return the matrix with the columns of `classes`, which must include all of its own."""
        column = {name: position for position, name in enumerate(classes)}
        matrix = np.zeros((len(self.matrix), len(classes)), bool)
        matrix[:, [column[name] for name in self.classes]] = self.matrix
        return matrix


def as_labels(labels: Any, classes: Sequence[str] | None = None) -> Labels:
    """Return `labels` as a matrix of flags, whose columns `classes` may name.

    They may be one name or whole number per item, a list of them per item, or a one-hot or
    multi-hot matrix of 0/1 or -1/+1. None, "" and NaN mark an unlabelled item. So does -1, as in
    scikit-learn, unless the only other label is +1.
    """
    if hasattr(labels, "toarray"):
        labels = labels.toarray()
    if isinstance(labels, str) or not hasattr(labels, "__len__"):
        raise InvalidInputError(f"labels must have one entry per item, not be {labels!r}")
    try:
        array = np.asarray(labels)
    except ValueError:  # lists of several lengths
        return _from_names(labels)
    if array.dtype.kind not in "biuf":
        return _from_names(array.tolist() if hasattr(labels, "dtype") else labels)
    if array.ndim == 1 or (array.ndim == 2 and array.shape[1] == 1 and classes is None):
        values, column = np.unique(array.ravel(), return_inverse=True)
        distinct = _from_names(values.tolist())
        return distinct.take(column)
    if not hasattr(labels, "shape") and array.ndim == 2 and array.max(initial=0) > 1:
        return _from_names(labels)  # lists of class numbers that happen to be equally long
    return _from_flags(array, classes)


def _from_flags(array: np.ndarray, classes: Sequence[str] | None) -> Labels:
    flags = array.copy() if array.dtype == bool else array == 1
    n_others = 0 if array.dtype == bool else np.count_nonzero(array) - np.count_nonzero(flags)
    if array.ndim != 2 or (n_others and n_others != np.count_nonzero(array == -1)):
        raise InvalidInputError(
            f"a label matrix must have a row per item and a 0/1 column per class, but this one "
            f"has shape {array.shape} and values such as {np.unique(array)[-4:].tolist()}"
        )
    names = tuple(map(str, range(array.shape[1]) if classes is None else classes))
    if len(set(names)) != array.shape[1] or len(names) != array.shape[1]:
        raise InvalidInputError(
            f"labels have {array.shape[1]} columns, but {len(set(names))} distinct class names"
        )
    return Labels(flags, names)


def _from_names(labels: Sequence[Any]) -> Labels:
    rows, values = [], []
    for row, entry in enumerate(labels):
        for value in entry if isinstance(entry, list | tuple | set | np.ndarray) else (entry,):
            rows.append(row)
            values.append(value)
    try:
        names = {value: _name(value) for value in set(values)}
    except TypeError as error:
        raise InvalidInputError(f"a label must be a name or a whole number: {error}") from None
    found = set(names.values()) - {""}
    if found != {"-1", "1"}:
        found.discard("-1")
    classes = sorted_classes(found)
    _check_size(len(labels), len(classes))
    column = {name: position for position, name in enumerate(classes)}
    matrix = np.zeros((len(labels), len(classes) + 1), bool)
    matrix[rows, [column.get(names[value], -1) for value in values]] = True
    return Labels(np.ascontiguousarray(matrix[:, :-1]), classes)


def sorted_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Return class names in a fixed order: words alphabetically, then numbers by value."""
    return tuple(sorted(names, key=lambda name: (len(name) * name.isdecimal(), name)))


def _check_size(n_items: int, n_classes: int) -> None:
    """Refuse a matrix of flags that would not fit in memory."""
    if n_items * n_classes > MOST_FLAGS:
        raise InvalidInputError(
            f"{n_classes:,} classes are too many for {n_items:,} items; check that the labels are "
            "not ids, or go without them"
        )


def class_name(text: str) -> str:
    """Spell a class one way, whether its accents are composed or its digits are full-width."""
    if text.isascii():
        return text.strip()
    return re.sub(
        r"\d", lambda digit: str(int(digit[0])), unicodedata.normalize("NFC", text.strip())
    )


def _name(value: Any) -> str:
    if isinstance(value, str | bytes):
        return class_name(value.decode() if isinstance(value, bytes) else value)
    if value is None or value != value:
        return ""
    if isinstance(value, int | np.integer | np.bool_) or (
        isinstance(value, float | np.floating) and value.is_integer()
    ):
        return str(int(value))
    raise InvalidInputError(f"a label must be a name or a whole number, not {value!r}")


def distinct_rows(flags: Flags) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each distinct pattern of `flags`, and each row's pattern."""
    packed = np.ascontiguousarray(np.packbits(np.pad(flags, ((0, 0), (0, 1))), axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
    return first, pattern
