"""Converting names, class numbers and 0/1 matrices to one form: a matrix of flags."""

import re
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from ndcmh.core.arrays import Flags, Ints
from ndcmh.core.unicode import composed
from ndcmh.errors import InvalidInputError

MOST_FLAGS = 4_000_000_000
SIGNS = frozenset(["-1", "1"])  # the only classes among which -1 is one, and not "unlabelled"


class Positions(tuple[str, ...]):
    """The classes of a label matrix whose columns have no names: "0", "1" and so on.

    They are column numbers, so "1" need not be the class that other labels call 1.
    """

    @classmethod
    def of(cls, n_columns: int) -> Self:
        """Return the classes of a matrix with `n_columns`."""
        return cls(map(str, range(n_columns)))


class Labels(NamedTuple):
    """An (items, classes) boolean matrix and its classes. A row of False is unlabelled."""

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


def as_labels(
    labels: Any, classes: Sequence[Any] | None = None, known: Sequence[str] = ()
) -> Labels:
    """Return `labels` as a matrix of flags and its classes, which are names or `Positions`.

    Args:
        labels: One name or whole number per item, a list of them per item, or a one-hot or
            multi-hot matrix of 0/1 or -1/+1. None, "" and NaN mark an unlabelled item. So does -1,
            as in scikit-learn, unless the classes are just -1 and +1.
        classes: The names of a matrix's columns. A data set's labels and a data frame have their
            own. For labels of another form, all the classes that they are drawn from.
        known: The classes of the model or data set that these labels are added to. They settle
            whether -1 is a class, and whether [0, 1] is two classes or two flags.

    Raises:
        InvalidInputError: The labels have none of these forms, or do not fit `classes`.
    """
    if hasattr(labels, "toarray"):
        labels = labels.toarray()
    if isinstance(labels, str) or not hasattr(labels, "__len__"):
        raise InvalidInputError(f"labels must have one entry per item, not be {labels!r}")
    given = None if classes is None else as_classes(classes)
    try:
        array = np.asarray(labels)
    except ValueError:  # lists of several lengths
        return _from_names(labels, given, known)
    if array.dtype == object and array.ndim == 2 and all(map(_is_flag, array.flat)):
        array = array.astype(np.int8)  # a data frame whose columns differ in type
    if array.dtype.kind not in "biuf":
        return _from_names(array.tolist() if hasattr(labels, "shape") else labels, given, known)
    if array.ndim == 1 or (given is None and _is_column_of_numbers(labels, array, known)):
        values, column = np.unique(array.ravel(), return_inverse=True)
        return _from_names(values.tolist(), given, known).take(column)
    are_lists = array.ndim == 2 and not hasattr(labels, "shape")
    if are_lists and are_class_numbers(array, known if given is None else ()):
        return _from_names(labels, given, known)
    return _from_flags(array, _column_classes(labels, given), known)


def as_classes(classes: Sequence[Any]) -> tuple[str, ...]:
    """Return class names that a caller gave, spelled as labels are."""
    return classes if isinstance(classes, Positions) else tuple(map(_name, classes))


def _is_flag(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and value in (0, 1, -1)


def _is_column_of_numbers(labels: Any, array: np.ndarray, known: Sequence[str]) -> bool:
    """Return whether `labels` are one column of class numbers, and not the flags of one class."""
    if array.shape[1:] != (1,):
        return False
    # A data frame's header may be just "label", but a data set's column names are always classes.
    own = _own_classes(labels)
    if own and (isinstance(labels, np.ndarray) or own[0] in known):
        return False
    return array.dtype != bool or set(known) <= {"0", "1"}


def are_class_numbers(lists: np.ndarray, known: Sequence[str]) -> bool:
    """Return whether equally long lists of numbers, a row each, name classes or are flags."""
    if lists.max(initial=0) > 1:
        return True
    if not known or isinstance(known, Positions) or lists.dtype == bool:
        return False
    ordered = np.sort(lists, axis=1)
    repeats_a_number = (ordered[:, 1:] == ordered[:, :-1]).any()
    numbers = {_name(number) for number in np.unique(lists).tolist()}
    if repeats_a_number or not numbers <= {*known, "-1"}:
        return False
    if numbers == set(known) == {"0", "1"}:
        raise InvalidInputError(
            "labels such as [0, 1] could be both of the classes 0 and 1, or a flag for each; give "
            "flags as class numbers, and these items together with one that has a single label"
        )
    return True


def _own_classes(labels: Any) -> tuple[str, ...] | None:
    """Return the column names of a data set's labels or of a data frame, if there are any."""
    if not hasattr(labels, "columns"):
        return getattr(labels, "classes", None)
    columns = list(labels.columns)
    is_default_numbering = columns == list(range(len(columns)))
    return None if is_default_numbering else as_classes(columns)


def _column_classes(labels: Any, given: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return the `given` names of a matrix's columns, or else its own."""
    own = _own_classes(labels)
    if given is None:
        return own
    if own is None:
        return given
    for own_name, given_name in zip(own, given, strict=False):
        if given_name != own_name and given_name in own:
            raise InvalidInputError(
                f"the classes put {given_name!r} on the label column of {own_name!r}; leave them "
                "out, since these labels name their own columns"
            )
    return given


def _from_flags(array: np.ndarray, classes: tuple[str, ...] | None, known: Sequence[str]) -> Labels:
    flags = array.copy() if array.dtype == bool else array == 1
    n_others = 0 if array.dtype == bool else np.count_nonzero(array) - np.count_nonzero(flags)
    if array.ndim != 2 or (n_others and n_others != np.count_nonzero(array == -1)):
        raise InvalidInputError(
            f"a label matrix must have a row per item and a 0/1 column per class, but this one "
            f"has shape {array.shape} and values such as {np.unique(array)[-4:].tolist()}"
        )
    if classes is None:
        return Labels(flags, Positions.of(array.shape[1]))
    if len(set(classes)) != array.shape[1] or len(classes) != array.shape[1]:
        raise InvalidInputError(
            f"labels have {array.shape[1]} columns, but {len(set(classes))} distinct class names"
        )
    if set(classes) == SIGNS and known and "-1" not in known:  # -1 only seemed to be a class
        return Labels(flags[:, [classes.index("1")]], ("1",))
    return Labels(flags, classes)


def _from_names(
    labels: Sequence[Any], given: tuple[str, ...] | None, known: Sequence[str]
) -> Labels:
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
    if set(known or given or found) != SIGNS:
        found.discard("-1")
    if given is not None and (stray := found - set(given)):
        raise InvalidInputError(
            f"the label {min(stray)!r} is not among the classes {_listed(given)}; add it, or leave "
            "the classes out, since only the columns of a label matrix need them"
        )
    classes = sorted_classes(found)
    _check_size(len(labels), len(classes))
    column = {name: position for position, name in enumerate(classes)}
    # A spare last column takes the values that name no class.
    matrix = np.zeros((len(labels), len(classes) + 1), bool)
    matrix[rows, [column.get(names[value], -1) for value in values]] = True
    return Labels(np.ascontiguousarray(matrix[:, :-1]), classes)


def classes_of_whole(parts: Iterable[Labels]) -> tuple[str, ...]:
    """Return the named classes of labels that were read apart, as if they had been read at once."""
    named = [set(part.classes) for part in parts if not isinstance(part.classes, Positions)]
    others = {name for classes in named if classes != SIGNS for name in classes}
    if SIGNS in named:
        others |= SIGNS if others <= SIGNS else {"1"}
    return sorted_classes(others)


def may_read_otherwise(part: Labels, known: Sequence[str]) -> bool:
    """Return whether `as_labels` could read a part differently, now that it has `known` classes."""
    if not known or isinstance(part.classes, Positions):
        return bool(known)
    return set(part.classes) != set(known) and set(part.classes) <= {"-1", "0", "1"}


def can_be_matched(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether it is certain which classes of two sets of labels are the same.

    Names match names. Positions match as many positions, or the very numbers 0 to n - 1.
    """
    has_positions = isinstance(first, Positions) or isinstance(second, Positions)
    return not (first and second and has_positions) or set(first) == set(second)


def describe_classes(classes: Sequence[str]) -> str:
    """Return `classes` in words, for a message."""
    if isinstance(classes, Positions):
        return f"{len(classes)} label columns without names"
    return f"the classes {_listed(classes)}"


def _listed(classes: Sequence[str]) -> str:
    return ", ".join(classes if len(classes) <= 6 else [*classes[:3], "...", classes[-1]])


def sorted_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Return class names in a fixed order: words alphabetically, then numbers by value."""
    return tuple(sorted(names, key=lambda name: (len(name) if name.isdecimal() else 0, name)))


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
    return re.sub(r"\d", lambda digit: str(int(digit[0])), composed(text.strip()))


def _name(value: Any) -> str:
    if isinstance(value, str | bytes):
        return class_name(value.decode() if isinstance(value, bytes) else value)
    if value is None or value != value:  # NaN is unequal to itself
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
