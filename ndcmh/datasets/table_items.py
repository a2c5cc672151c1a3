"""A table's rows as items: their views, labels, keys and sides."""

from pathlib import Path

import numpy as np

from ndcmh.core.arrays import Ints
from ndcmh.core.labels import Labels
from ndcmh.datasets import cells
from ndcmh.datasets.column_roles import ColumnRoles
from ndcmh.datasets.content_keys import content_keys
from ndcmh.datasets.dataset import Files, take_rows
from ndcmh.datasets.paths import PathFinder, as_key, as_keys
from ndcmh.datasets.roles import LABELS, SIDE_WORDS
from ndcmh.datasets.source import Contents, Source, usage_notes
from ndcmh.datasets.table_labels import labels_from_tags, read_labels, read_tags
from ndcmh.datasets.table_views import read_view
from ndcmh.datasets.tables import Table, group_rows, plain_name
from ndcmh.errors import InvalidInputError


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
    finder = PathFinder(Path(root or source.options.root or table.path.parent))
    roles = ColumnRoles(table, source.options, finder)
    views = {
        modality: read_view(table, modality, names, finder, source)
        for modality, names in roles.views.items()
    }
    files = next((as_keys(view.paths) for view in views.values() if isinstance(view, Files)), None)
    ids = _ids(table, roles.ids[0]) if roles.ids else None
    if ids:
        prefix, keys = "", ids
    elif files:
        prefix, keys = as_key(finder.prefix), files
    else:
        prefix = as_key(f"{table.path.resolve()}#")
        keys = content_keys(prefix, views.values())
    labels = read_labels(table, roles.labels, source.known_classes)
    contents = Contents(layout, views, labels, keys, prefix, groups=files or ids)
    used = roles.by_role()
    if roles.tags:
        tags = read_tags(table, roles.tags[0])
        contents.tags = tags.by_row()
        if not roles.labels and source.options.labels is None:
            contents.labels = labels_from_tags(tags, source.known_classes)
            used[LABELS] = roles.tags
    if layout == "manifest":  # the columns of other layouts are not the user's own
        contents.notes = usage_notes(used, table.columns, "columns")
    repeats_keys = len(set(keys)) < len(keys)
    if roles.split:
        contents.sides = _sides(table, roles.split[0])
        if repeats_keys:
            _check_one_side(table, contents.sides, keys)
        if ids and files:
            _check_one_side(table, contents.sides, files)
    if repeats_keys:
        _merge_rows(contents, table)
    return contents


def _ids(table: Table, name: str) -> list[str]:
    column = table.filled(name)
    return as_keys(column if cells.are_plain_names(column) else table.read(column, cells.as_name))


def _sides(table: Table, column: str) -> Ints:
    words = list(map(str, table.filled(column)))
    side_of = {}
    for word in dict.fromkeys(words):
        side_of[word] = SIDE_WORDS.get(plain_name(word).rstrip("_0123456789"))
        if side_of[word] is None:
            raise table.error(
                words.index(word),
                f"the split {word!r} is not train, val, test or database; "
                f"correct it, or rename the column {column!r}",
            )
    return np.fromiter(map(side_of.__getitem__, words), np.int8, len(words))


def _check_one_side(table: Table, sides: Ints, names: list[str]) -> None:
    """Refuse a file or an id that the split puts on two sides."""
    first_rows, group_of_row = group_rows(names)
    differs = sides != sides[first_rows[group_of_row]]
    if differs.any():
        row = int(differs.argmax())
        raise table.error(row, f"{names[row]} is in two splits, which would flatter scores")


def _merge_rows(contents: Contents, table: Table) -> None:
    """Make one item of the rows that share a key, with all their captions, labels and tags."""
    first_rows, item_of_row = group_rows(contents.keys)
    order = np.argsort(item_of_row, kind="stable")
    ends = np.cumsum(np.bincount(item_of_row)).tolist()
    spans = list(map(slice, [0, *ends], ends))
    for modality, view in contents.views.items():
        if isinstance(view, list):
            texts = take_rows(view, order)
            contents.views[modality] = ["\n".join(filter(None, texts[span])) for span in spans]
        else:
            _check_rows_agree(contents, table, modality, first_rows[item_of_row])
            contents.views[modality] = take_rows(view, first_rows)
    if contents.tags is not None:
        tags = take_rows(contents.tags, order)
        contents.tags = [tuple(dict.fromkeys(sum(tags[span], ()))) for span in spans]
    matrix = np.zeros((len(first_rows), len(contents.labels.classes)), bool)
    rows, columns = np.divmod(np.flatnonzero(contents.labels.matrix), max(1, matrix.shape[1]))
    matrix[item_of_row[rows], columns] = True
    contents.labels = Labels(matrix, contents.labels.classes)
    contents.keys = take_rows(contents.keys, first_rows)
    if contents.sides is not None:
        contents.sides = contents.sides[first_rows]
    if contents.groups:
        contents.groups = take_rows(contents.groups, first_rows)


def _check_rows_agree(contents: Contents, table: Table, modality: str, first_rows: Ints) -> None:
    """Refuse a row whose file or features are not those of the first row with its key."""
    view = contents.views[modality]
    if isinstance(view, Files):
        names = as_keys(view.paths)
        if names == contents.keys:
            return
        view = np.array(names, object)[:, None]
    differs = (view != view[first_rows]).any(axis=1)
    if differs.any():
        row = int(differs.argmax())
        raise table.error(
            row,
            f"{contents.keys[row]!r} is also on {table.unit} {table.places[first_rows[row]]}, "
            f"with another {modality}; give each item an id of its own",
        )
