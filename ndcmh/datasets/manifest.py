"""Manifests: tables with a row per item, or per caption."""

import ast
import json
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.arrays import Ints
from ndcmh.datasets.dataset import SIDE_WORDS, Files, Options, Reading, take_rows
from ndcmh.errors import InvalidInputError
from ndcmh.labels import Labels, as_labels
from ndcmh.matrices import as_matrix
from ndcmh.media import file_medium
from ndcmh.tables import Table, plain_name, read_table

_FILE = r"(_?(path|file|name|file_?name|file_?path))?"
_NUMBERED = r"(_?\d+)?"
ROLES = {
    role: re.compile(pattern).fullmatch
    for role, pattern in {
        "image": rf"(image|img|photo|picture){_FILE}",
        "audio": rf"(audio|sound|wav){_FILE}",
        "file": r"file|path|file_?name|file_?path",
        "text": rf"(text|txt|caption|sentence|description|comment|transcript)s?{_NUMBERED}",
        "tags": r"tags|keywords",
        "labels": rf"(labels?|class|classes|category|categories)(_?name)?{_NUMBERED}",
        "ids": r"(id|key|item_id)(_\d+)?",
        "split": r"(split|set|subset|partition)(_\d+)?",
    }.items()
}
_OPTIONS = {"labels": "--labels COLUMN", "ids": "--ids COLUMN"}


def read_manifest(path: Path, options: Options) -> Reading:
    """Read a manifest in CSV, TSV or JSON Lines."""
    given = [*options.views.values(), options.labels or "", options.ids or ""]
    named = {plain_name(name) for names in given for name in names.split(",")} - {""}

    def is_known(name: str) -> bool:
        return name in named or any(matches(name) for matches in ROLES.values())

    return from_table(read_table(path, is_known, options.encoding), options)


def from_table(table: Table, options: Options, layout: str = "manifest") -> Reading:
    """Interpret a table's columns. Rows with one id, or else one file, are one item."""
    if not len(table):
        raise InvalidInputError(f"{table.path} has no items")
    chosen = _Columns(table, options)
    root = os.path.join(os.path.abspath(options.root or table.path.parent), "")  # noqa: PTH100, PTH118
    views = {name: _view(table, name, columns, root) for name, columns in chosen.views.items()}
    labels = _labels(table, chosen.labels)
    files = next((view.paths for view in views.values() if isinstance(view, Files)), None)
    if chosen.ids:
        keys = [_number_text(cell) for cell in _filled(table, chosen.ids[0])]
    else:
        keys = files or [f"{table.path.resolve()}#{row}" for row in range(len(table))]
    sides = _sides(table, chosen.split[0], files or keys) if chosen.split else None
    reading = Reading(views, labels, keys, layout, sides, files or (keys if chosen.ids else None))
    reading.key_prefix = "" if chosen.ids else root if files else f"{table.path.resolve()}#"
    if chosen.unused:
        reading.notes.append(f"columns not used: {', '.join(chosen.unused)}")
    if len(set(keys)) < len(keys):
        _merge_rows(reading, table)
    return reading


class _Columns:
    """Which columns hold what, by the options or else by their names."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.unused = table, list(table.columns)
        self.views = {name: self._named(columns) for name, columns in options.views.items()}
        self.labels, self.ids = self._named(options.labels), self._named(options.ids)
        if options.labels is None:
            self.labels = self._found("labels")
        if options.ids is None:
            self.ids = self._found("ids")
        self.split = self._found("split")
        if not self.views:
            self.views = {
                name: found for name in ("image", "audio") if (found := self._found(name))
            }
            if not self.views and (found := self._found("file")):
                self.views[file_medium(str(table.columns[found[0]][0])) or "image"] = found
            self.views |= {name: found for name in ("text", "tags") if (found := self._found(name))}
        if not self.views:
            raise InvalidInputError(
                f"{table.path} has no column of images, texts or sounds among {[*table.columns]}; "
                "name them, as in --view image=COLUMN --view text=COLUMN"
            )

    def _named(self, names: str | None) -> list[str]:
        chosen = [plain_name(name) for name in (names or "").split(",") if name]
        for name in chosen:
            self.table.column(name)
        self.unused = [name for name in self.unused if name not in chosen]
        return chosen

    def _found(self, role: str) -> list[str]:
        found = [name for name in self.unused if ROLES[role](name)]
        stems = {name.rstrip("_0123456789") for name in found}
        if role != "text" and len(stems if role == "labels" else found) > 1:
            option = _OPTIONS.get(role, f"--view {role.replace('file', 'image')}=COLUMN")
            remedy = "rename all but one" if role == "split" else f"choose with {option}"
            raise InvalidInputError(
                f"{self.table.path}: any of {found} could be the {role}; {remedy}"
            )
        return self._named(",".join(found))


def _filled(table: Table, column: str) -> list[Any]:
    cells = table.columns[column]
    if None in cells:
        raise table.error(cells.index(None), f"the column {column!r} is empty")
    return cells


def _view(table: Table, name: str, columns: list[str], root: str) -> Any:
    cells = table.columns[columns[0]]
    first = next((cell for cell in cells if cell), "")
    if isinstance(first, list) and isinstance(first[0], int | float):
        return as_matrix(_filled(table, columns[0]), f"the column {columns[0]!r} of {table.path}")
    if name in ("image", "audio") or (name != "text" and file_medium(str(first))):
        return Files(_paths(table, _filled(table, columns[0]), root))
    texts = [list(map(_text, table.columns[column])) for column in columns]
    if len(texts) == 1:
        return texts[0]
    return ["\n".join(filter(None, parts)) for parts in zip(*texts, strict=True)]


def _paths(table: Table, cells: list[Any], root: str) -> list[str]:
    paths = []
    for row, cell in enumerate(cells):
        if not isinstance(cell, str) or "://" in cell or "\0" in cell:
            raise table.error(row, f"{cell!r} is not the path of a local file")
        path = cell.replace("\\", "/")
        path = path if path[0] == "/" or path[1:3] == ":/" else root + path
        paths.append(os.path.normpath(path) if "./" in path or "//" in path else path)
    return paths


def _listed(cell: Any) -> Any:
    """Undo a list's being written into one cell, as JSON or as pandas does."""
    if isinstance(cell, str) and cell[:1] + cell[-1:] == "[]":
        parse: Callable[[str], Any]
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                return parse(cell)
    return cell


def _text(cell: Any) -> str:
    cell = _listed(cell)
    if isinstance(cell, list):
        return "\n".join(filter(None, map(_text, cell)))
    if isinstance(cell, dict):  # a sentence of the Karpathy splits
        return _text(cell.get("raw", cell.get("caption")))
    return "" if cell is None else " ".join(str(cell).split())


def _number_text(cell: Any) -> str:
    """Return a label or id as text. A spreadsheet may have turned 7 into 7.0 or 7,0."""
    text = str(cell).strip()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text) if text[-1:] == "0" else text


def _labels(table: Table, columns: list[str]) -> Labels:
    @cache
    def split(text: str) -> tuple[str, ...]:
        listed = _listed(text)
        if isinstance(listed, list):
            return names(listed)
        # "2,0" is a number only where commas are not what separates the fields.
        text = _number_text(text) if table.delimiter == ";" else text
        return tuple(_number_text(part) for part in re.split("[,;|]", text))

    def names(cell: Any) -> tuple[str, ...]:
        if isinstance(cell, list):
            return tuple(_number_text(part) for part in cell if part is not None)
        return () if cell is None else split(str(cell))

    rows: list[tuple[str, ...]] = [()] * len(table)
    for column in columns:
        rows = list(map(tuple.__add__, rows, map(names, table.columns[column])))
    number = {row: position for position, row in enumerate(dict.fromkeys(rows))}
    width = max(map(len, number))
    are_flags = all(len(row) == width and set(row) <= {"0", "1"} for row in number)
    if are_flags and width > 1:
        classes = columns if len(columns) == width else None
        labels = as_labels(np.array(list(number)) == "1", classes)
    else:
        labels = as_labels([list(row) or [""] for row in number])
    return Labels(labels.matrix[[number[row] for row in rows]], labels.classes)


def _sides(table: Table, column: str, groups: list[str]) -> Ints:
    cells = list(map(str, _filled(table, column)))
    side_of = {
        cell: SIDE_WORDS.get(plain_name(cell).rstrip("_0123456789")) for cell in Counter(cells)
    }
    for cell, side in side_of.items():
        if side is None:
            raise table.error(
                cells.index(cell), f"the split {cell!r} is not train, val, test or database"
            )
    sides = [side_of[cell] for cell in cells]
    last = dict(zip(groups, sides, strict=True))
    if len(last) < len(groups):
        for row, (group, side) in enumerate(zip(groups, sides, strict=True)):
            if last[group] != side:
                raise table.error(
                    row, f"{group} is in two splits, which would leak into the scores"
                )
    return np.array(sides, np.int8)


def _merge_rows(reading: Reading, table: Table) -> None:
    """Make one item of the rows that share a key, with all their captions and labels."""
    first_row: dict[str, int] = {}
    owners = np.array([first_row.setdefault(key, row) for row, key in enumerate(reading.keys)])
    kept, later = np.array([*first_row.values()]), np.flatnonzero(owners != np.arange(len(owners)))
    for name, view in reading.views.items():
        cells = view.paths if isinstance(view, Files) else view
        for row, owner in zip(later.tolist(), owners[later].tolist(), strict=True):
            if isinstance(view, list):
                if view[row] and view[row] != view[owner]:
                    view[owner] = f"{view[owner]}\n{view[row]}".lstrip()
            elif (
                cells[row] != cells[owner]
                if isinstance(view, Files)
                else (view[row] != view[owner]).any()
            ):
                raise table.error(
                    row,
                    f"{reading.keys[row]!r} is also on {table.unit} {table.lines[owner]}, with another {name}",
                )
        reading.views[name] = take_rows(view, kept)
    matrix = reading.labels.matrix
    rows, columns = np.nonzero(matrix[later])
    matrix[owners[later][rows], columns] = True
    reading.labels, reading.keys = reading.labels._replace(matrix=matrix[kept]), list(first_row)
    reading.sides = None if reading.sides is None else reading.sides[kept]
    reading.groups = reading.groups and take_rows(reading.groups, kept)
