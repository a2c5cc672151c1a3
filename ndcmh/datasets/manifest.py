"""Manifests: tables with a row per item, or per caption."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ndcmh.core.arrays import Floats, Ints, Matrix
from ndcmh.core.labels import Labels, are_class_numbers, as_labels
from ndcmh.core.media import file_medium
from ndcmh.datasets import cells
from ndcmh.datasets.columns import Columns, are_features, are_label_headers, is_known
from ndcmh.datasets.dataset import SIDE_WORDS, Files, Options, Reading, take_rows
from ndcmh.datasets.tables import Table, plain_name, read_table, read_text
from ndcmh.errors import InvalidInputError

T = TypeVar("T")

_ON, _OFF = {"1", "true"}, {"0", "-1", "false", ""}


def read_manifest(path: Path, options: Options) -> Reading:
    """Read a manifest in CSV, TSV or JSON Lines."""
    table = read_table(path, partial(is_known, options=options), options.encoding)
    return from_table(table, options)


def from_table(table: Table, options: Options, layout: str = "manifest") -> Reading:
    """Interpret a table's columns. Rows with one id, or else one file, are one item."""
    if not len(table):
        raise InvalidInputError(f"{table.path} has no items")
    chosen = Columns(table, options)
    root = f"{(options.root or table.path.parent).resolve()}/".replace("//", "/")
    views = {m: _view(table, m, names, root, options) for m, names in chosen.views.items()}
    files = next((view.paths for view in views.values() if isinstance(view, Files)), None)
    ids = _each(table, _filled(table, chosen.ids[0]), cells.name) if chosen.ids else None
    prefix = "" if ids else root if files else f"{table.path.resolve()}#"
    keys = ids or files or [f"{prefix}{row}" for row in range(len(table))]
    sides = _sides(table, chosen.split[0], files, ids) if chosen.split else None
    labels = _labels(table, chosen.labels, options.known_classes)
    reading = Reading(views, labels, keys, layout, sides, files or ids)
    reading.key_prefix = prefix
    if layout == "manifest":
        reading.note_sources(chosen.by_role(), table.columns, "columns")
    if len(set(keys)) < len(keys):
        _merge_rows(reading, table)
    return reading


def _filled(table: Table, column: str) -> list[Any]:
    found = table.columns[column]
    if None in found:
        raise table.error(found.index(None), f"the column {column!r} is empty")
    return found


def _each(table: Table, column: list[Any], read: Callable[[Any], T]) -> list[T]:
    """Read every cell, and turn a ValueError into an error that names the row."""
    found: list[T] = []
    try:
        found.extend(map(read, column))
    except ValueError as error:
        raise table.error(len(found), str(error)) from None
    return found


def _view(table: Table, modality: str, names: list[str], root: str, options: Options) -> Any:
    if are_features(table, names):
        return _vectors(table, names)
    first = next((cell for cell in table.columns[names[0]] if cell is not None), "")
    if modality in ("image", "audio") or (modality != "text" and file_medium(str(first))):
        if len(names) > 1:
            raise InvalidInputError(f"the {modality} files are one column, not {names}")
        return Files(_each(table, _filled(table, names[0]), partial(_path, root)))
    columns = [_texts(table, table.columns[name], root, options.encoding) for name in names]
    if len(columns) == 1:
        return columns[0]
    return ["\n".join(filter(None, parts)) for parts in zip(*columns, strict=True)]


def _numbers(table: Table, name: str) -> Floats:
    """Return a column's number, or its list of numbers, in a row for each item."""
    column, decimal_comma = _filled(table, name), table.delimiter == ";"
    with suppress(ValueError, TypeError, OverflowError):  # plain numbers need no look at each cell
        return np.fromiter(map(float, column), float)[:, None]
    rows = _each(table, column, partial(cells.numbers, decimal_comma=decimal_comma))
    for row, vector in enumerate(rows):
        if len(vector) != len(rows[0]):
            raise table.error(row, f"{name!r} has {len(vector)} numbers, not {len(rows[0])}")
    return np.array(rows)


def _vectors(table: Table, names: list[str]) -> Matrix:
    matrix = np.hstack([_numbers(table, name) for name in names])
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        raise table.error(int(is_finite.argmin()), "the features have NaN or infinity")
    return matrix


def _path(root: str, cell: Any) -> str:
    if not isinstance(cell, str) or "://" in cell or "\0" in cell:
        raise ValueError(f"{str(cell)[:100]!r} is not the path of a local file")
    path = cell.replace("\\", "/")
    path = path if path[0] == "/" or path[1:3] == ":/" else root + path
    return os.path.normpath(path) if "./" in path or "//" in path else path


def _texts(table: Table, column: list[Any], root: str, encoding: str | None) -> list[str]:
    """Return each cell's captions, or those of the file it names if every cell names a .txt."""
    if not all(cell is None or str(cell).lower().endswith(".txt") for cell in column):
        return _each(table, column, cells.captions)

    def read(cell: str | None) -> str:
        try:
            lines = read_text(Path(_path(root, cell)), encoding).splitlines() if cell else []
        except OSError as error:
            raise ValueError(f"{error.filename}: {error.strerror}") from None
        return cells.captions(lines)

    return _each(table, column, read)


def _labels(table: Table, names: list[str], known: Sequence[str]) -> Labels:
    """Read one or more columns of names, a cell of 0/1 flags, or a column of flags per class."""
    if not names:
        return as_labels(np.zeros((len(table), 0)))
    # Rows repeat a few sets of labels, so each distinct set is read once.
    spellings = zip(*(map(repr, table.columns[name]) for name in names), strict=True)
    first_rows, owners = _first_rows(spellings)
    distinct = table.take(first_rows.tolist())
    read = partial(cells.label_names, decimal_comma=table.delimiter == ";")
    columns = [_each(distinct, distinct.columns[name], read) for name in names]
    by_column = [[",".join(cell) for cell in row] for row in zip(*columns, strict=True)]
    rows = [sum(row, ()) for row in zip(*columns, strict=True)]
    width = max(map(len, rows))
    if len(names) > 1 and _are_flags(by_column, known if are_label_headers(names) else ()):
        labels = as_labels(np.isin(np.char.lower(by_column), [*_ON]), names)
    elif width > 1 and all(len(row) in (0, width) for row in rows) and _are_flags(rows, known):
        labels = as_labels(np.isin(np.char.lower([r or ("0",) * width for r in rows]), [*_ON]))
    else:
        labels = as_labels([list(row) or [""] for row in rows], known=known)
    return labels.take(owners)


def _are_flags(rows: list[Any], known: Sequence[str]) -> bool:
    """Return whether equally long rows of text hold a flag per class, and not class numbers."""
    values = {value.lower() for row in rows for value in row}
    if not values <= _ON | _OFF:
        return False
    if values & {"true", "false"}:
        return True
    numbers = np.array([[int(value or -1) for value in row] for row in rows if any(row)], ndmin=2)
    return not are_class_numbers(numbers, known)


def _first_rows(keys: Any) -> tuple[Ints, Ints]:
    """Return the row where each distinct key first stands, and each row's place among those."""
    place: dict[Any, int] = {}
    owners = np.array([place.setdefault(key, len(place)) for key in keys])
    return np.unique(owners, return_index=True)[1], owners


def _sides(table: Table, column: str, *groupings: list[str] | None) -> Ints:
    words, side_of = list(map(str, _filled(table, column))), {}
    for word in dict.fromkeys(words):
        side_of[word] = SIDE_WORDS.get(plain_name(word).rstrip("_0123456789"))
        if side_of[word] is None:
            raise table.error(
                words.index(word),
                f"the split {word!r} is not train, val, test or database; "
                f"correct it, or rename the column {column!r}",
            )
    sides = np.array([side_of[word] for word in words], np.int8)
    for groups in groupings:
        if groups and len(set(groups)) < len(groups):
            first_rows, owners = _first_rows(groups)
            if len(astray := np.flatnonzero(sides != sides[first_rows[owners]])):
                row = int(astray[0])
                raise table.error(
                    row, f"{groups[row]} is in two splits, which would flatter scores"
                )
    return sides


def _merge_rows(reading: Reading, table: Table) -> None:
    """Make one item of the rows that share a key, with all their captions and labels."""
    kept, owners = _first_rows(reading.keys)
    for modality, view in reading.views.items():
        if isinstance(view, list):
            texts: list[list[str]] = [[] for _ in kept]
            for owner, text in zip(owners.tolist(), view, strict=True):
                texts[owner].append(text)
            reading.views[modality] = ["\n".join(filter(None, parts)) for parts in texts]
            continue
        rows = np.array(view.paths, object)[:, None] if isinstance(view, Files) else view
        if len(astray := np.flatnonzero((rows != rows[kept[owners]]).any(axis=1))):
            row = int(astray[0])
            raise table.error(
                row,
                f"{reading.keys[row]!r} is also on {table.unit} {table.lines[kept[owners[row]]]}, "
                f"with another {modality}; give each item an id of its own",
            )
        reading.views[modality] = take_rows(view, kept)
    matrix = np.zeros((len(kept), len(reading.labels.classes)), bool)
    rows, columns = np.nonzero(reading.labels.matrix)
    matrix[owners[rows], columns] = True
    reading.labels = reading.labels._replace(matrix=matrix)
    reading.keys = take_rows(reading.keys, kept)
    reading.sides = None if reading.sides is None else reading.sides[kept]
    reading.groups = reading.groups and take_rows(reading.groups, kept)
