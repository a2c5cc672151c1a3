"""A table's rows as items: their views, labels, keys and sides."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ndcmh.core.arrays import Flags, Floats, Ints, Matrix
from ndcmh.core.labels import Labels, are_class_numbers, as_labels
from ndcmh.core.media import file_medium
from ndcmh.datasets import cells
from ndcmh.datasets.column_roles import ColumnRoles, are_features, are_label_headers
from ndcmh.datasets.dataset import Files, take_rows
from ndcmh.datasets.roles import AUDIO, IMAGE, SIDE_WORDS, TEXT
from ndcmh.datasets.source import Contents, Source, usage_notes
from ndcmh.datasets.tables import Table, plain_name, read_text
from ndcmh.errors import InvalidInputError

T = TypeVar("T")

_SET_FLAGS = ("1", "true")
_CLEAR_FLAGS = ("0", "-1", "false", "")


def table_items(
    table: Table, source: Source, layout: str = "manifest", root: Path | None = None
) -> Contents:
    """Read items from a table. Rows with the same id, or else the same file, are one item.

    Args:
        table: Columns named as `roles.VOCABULARY` or the source's options say.
        source: The options and known classes to read them with.
        layout: The layout's name, as `ndcmh inspect` prints it.
        root: Where relative paths start, in place of the option or the table's own folder.

    Raises:
        InvalidInputError: A role is ambiguous, or a cell is wrong. The message names the row.
    """
    if not len(table):
        raise InvalidInputError(f"{table.path} has no items")
    roles = ColumnRoles(table, source.options)
    root = Path(root or source.options.root or table.path.parent).resolve()
    root_prefix = f"{root}/".replace("//", "/")
    views = {
        modality: _view(table, modality, names, root_prefix, source.options.encoding)
        for modality, names in roles.views.items()
    }
    files = next((view.paths for view in views.values() if isinstance(view, Files)), None)
    ids = _read_cells(table, _filled(table, roles.ids[0]), cells.as_name) if roles.ids else None
    if ids:
        prefix, keys = "", ids
    elif files:
        prefix, keys = root_prefix, files
    else:
        prefix = f"{table.path.resolve()}#"
        keys = [f"{prefix}{row}" for row in range(len(table))]
    sides = _sides(table, roles.split[0], files, ids) if roles.split else None
    labels = _labels(table, roles.labels, source.known_classes)
    contents = Contents(layout, views, labels, keys, prefix, sides, groups=files or ids)
    if layout == "manifest":  # the columns of other layouts are not the user's own
        contents.notes = usage_notes(roles.by_role(), table.columns, "columns")
    if len(set(keys)) < len(keys):
        _merge_rows(contents, table)
    return contents


def _filled(table: Table, column: str) -> list[Any]:
    found = table.columns[column]
    if None in found:
        raise table.error(found.index(None), f"the column {column!r} is empty")
    return found


def _read_cells(table: Table, column: list[Any], read: Callable[[Any], T]) -> list[T]:
    """Read every cell, and turn a ValueError into an error that names the row."""
    found: list[T] = []
    try:
        found.extend(map(read, column))
    except ValueError as error:
        raise table.error(len(found), str(error)) from None
    return found


def _view(table: Table, modality: str, names: list[str], root: str, encoding: str | None) -> Any:
    if are_features(table, names):
        return _vectors(table, names)
    first = next((cell for cell in table.columns[names[0]] if cell is not None), "")
    if modality in (IMAGE, AUDIO) or (modality != TEXT and file_medium(str(first))):
        if len(names) > 1:
            raise InvalidInputError(f"the {modality} files are one column, not {names}")
        return Files(_read_cells(table, _filled(table, names[0]), partial(_path, root)))
    columns = [_texts(table, table.columns[name], root, encoding) for name in names]
    if len(columns) == 1:
        return columns[0]
    return ["\n".join(filter(None, parts)) for parts in zip(*columns, strict=True)]


def _numbers(table: Table, name: str) -> Floats:
    """Return a column's number, or its list of numbers, in a row for each item."""
    column = _filled(table, name)
    with suppress(ValueError, TypeError, OverflowError):  # plain numbers need no look at each cell
        return np.fromiter(map(float, column), float)[:, None]
    rows = _read_cells(table, column, partial(cells.numbers, decimal_comma=table.delimiter == ";"))
    for row, vector in enumerate(rows):
        if len(vector) != len(rows[0]):
            raise table.error(row, f"{name!r} has {len(vector)} numbers, not {len(rows[0])}")
    return np.array(rows)


def _vectors(table: Table, names: list[str]) -> Matrix:
    matrix = np.hstack([_numbers(table, name) for name in names])
    is_finite = np.isfinite(matrix).all(axis=1)
    if not is_finite.all():
        raise table.error(int(is_finite.argmin()), "the features have NaN or infinity")
    return matrix


def _path(root: str, cell: Any) -> str:
    if not isinstance(cell, str) or "://" in cell or "\0" in cell:
        raise ValueError(f"{str(cell)[:100]!r} is not the path of a local file")
    path = cell.replace("\\", "/")
    is_absolute = path[0] == "/" or path[1:3] == ":/"
    if not is_absolute:
        path = root + path
    return os.path.normpath(path) if "./" in path or "//" in path else path


def _texts(table: Table, column: list[Any], root: str, encoding: str | None) -> list[str]:
    """Return each cell's captions, or those of the file it names if every cell names a .txt."""
    if not all(cell is None or str(cell).lower().endswith(".txt") for cell in column):
        return _read_cells(table, column, cells.captions)

    def read(cell: str | None) -> str:
        try:
            lines = read_text(Path(_path(root, cell)), encoding).splitlines() if cell else []
        except OSError as error:
            raise ValueError(f"{error.filename}: {error.strerror}") from None
        return cells.captions(lines)

    return _read_cells(table, column, read)


def _labels(table: Table, names: list[str], known: Sequence[str]) -> Labels:
    """Read one or more columns of names, a cell of 0/1 flags, or a column of flags per class."""
    if not names:
        return as_labels(np.zeros((len(table), 0)))
    # Rows repeat a few sets of labels, so each distinct set is read once.
    spellings = zip(*(map(repr, table.columns[name]) for name in names), strict=True)
    first_rows, set_of_row = _group_rows(spellings)
    distinct = table.take(first_rows.tolist())
    read = partial(cells.label_names, decimal_comma=table.delimiter == ";")
    columns = [_read_cells(distinct, distinct.columns[name], read) for name in names]
    if len(names) > 1:
        by_column = [[",".join(cell) for cell in row] for row in zip(*columns, strict=True)]
        if _are_flags(by_column, known if are_label_headers(names) else ()):
            return as_labels(_as_flags(by_column), names).take(set_of_row)
    rows = [sum(row, ()) for row in zip(*columns, strict=True)]
    width = max(map(len, rows))
    if width > 1 and all(len(row) in (0, width) for row in rows) and _are_flags(rows, known):
        return as_labels(_as_flags([row or ("0",) * width for row in rows])).take(set_of_row)
    return as_labels([list(row) or [""] for row in rows], known=known).take(set_of_row)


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


def _group_rows(keys: Iterable[Hashable]) -> tuple[Ints, Ints]:
    """Number distinct keys as they appear. Return each one's first row, and each row's number."""
    numbers: dict[Hashable, int] = {}
    group_of_row = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    return np.unique(group_of_row, return_index=True)[1], group_of_row


def _sides(table: Table, column: str, files: list[str] | None, ids: list[str] | None) -> Ints:
    """Read the split's column, and refuse a file or an id that it puts on two sides."""
    words = list(map(str, _filled(table, column)))
    side_of = {}
    for word in dict.fromkeys(words):
        side_of[word] = SIDE_WORDS.get(plain_name(word).rstrip("_0123456789"))
        if side_of[word] is None:
            raise table.error(
                words.index(word),
                f"the split {word!r} is not train, val, test or database; "
                f"correct it, or rename the column {column!r}",
            )
    sides = np.array([side_of[word] for word in words], np.int8)
    for keys in (files, ids):
        if keys and len(set(keys)) < len(keys):
            first_rows, group_of_row = _group_rows(keys)
            differs = sides != sides[first_rows[group_of_row]]
            if differs.any():
                row = int(differs.argmax())
                raise table.error(row, f"{keys[row]} is in two splits, which would flatter scores")
    return sides


def _merge_rows(contents: Contents, table: Table) -> None:
    """Make one item of the rows that share a key, with all their captions and labels."""
    first_rows, item_of_row = _group_rows(contents.keys)
    for modality, view in contents.views.items():
        if isinstance(view, list):
            texts: list[list[str]] = [[] for _ in first_rows]
            for item, text in zip(item_of_row.tolist(), view, strict=True):
                texts[item].append(text)
            contents.views[modality] = ["\n".join(filter(None, parts)) for parts in texts]
            continue
        values = np.array(view.paths, object)[:, None] if isinstance(view, Files) else view
        differs = (values != values[first_rows[item_of_row]]).any(axis=1)
        if differs.any():
            row = int(differs.argmax())
            first_place = table.places[first_rows[item_of_row[row]]]
            raise table.error(
                row,
                f"{contents.keys[row]!r} is also on {table.unit} {first_place}, "
                f"with another {modality}; give each item an id of its own",
            )
        contents.views[modality] = take_rows(view, first_rows)
    matrix = np.zeros((len(first_rows), len(contents.labels.classes)), bool)
    rows, columns = np.nonzero(contents.labels.matrix)
    matrix[item_of_row[rows], columns] = True
    contents.labels = Labels(matrix, contents.labels.classes)
    contents.keys = take_rows(contents.keys, first_rows)
    if contents.sides is not None:
        contents.sides = contents.sides[first_rows]
    if contents.groups:
        contents.groups = take_rows(contents.groups, first_rows)
