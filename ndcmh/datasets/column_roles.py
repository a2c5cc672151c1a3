"""Deciding which of a table's columns are the views, labels, ids and split."""

from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any

from ndcmh.datasets import cells
from ndcmh.datasets.options import DataOptions
from ndcmh.datasets.paths import PathFinder
from ndcmh.datasets.roles import (
    AUDIO,
    EMBEDDING,
    FILE,
    IDS,
    IMAGE,
    LABELS,
    SPLIT,
    TAGS,
    TEXT,
    TITLE,
    VIDEO,
    column_role,
    parse_name,
)
from ndcmh.datasets.tables import Table, plain_name
from ndcmh.errors import InvalidInputError

SAMPLE_CELLS = 25  # of a column, to tell features from captions

_FILE_ROLES = (IMAGE, AUDIO, VIDEO, FILE)
_REMEDIES = {
    FILE: "choose with --view image=COLUMN",
    VIDEO: "choose with --view image=COLUMN",
    LABELS: "choose with --labels COLUMN",
    IDS: "choose with --ids COLUMN",
    SPLIT: "rename all but one",
}


class ColumnRoles:
    """The plain names of the columns in each role: those that the options name, or else the usual.

    Raises:
        InvalidInputError: A named column is missing, a role is ambiguous, or there is no view.
    """

    def __init__(self, table: Table, options: DataOptions, finder: PathFinder) -> None:
        self._table, self._finder = table, finder
        self._free = {name: column_role(name) for name in table.columns}
        tags = [name for name, role in self._free.items() if role == TAGS]
        self.tags = tags if len(tags) == 1 and not are_features(table, tags) else []
        self.views = {
            modality: self._take_named(names) for modality, names in (options.view or {}).items()
        }
        self.labels = self._take_named(options.labels)
        self.ids = self._take_named(options.ids)
        if options.labels is None:
            self.labels = self._find(LABELS)
        if options.ids is None:
            self.ids = self._find(IDS)
        self.split = self._find(SPLIT)
        if not self.views:
            self.views = self._find_embeddings() or self._find_views()
        # Beside features, a column of the files that they were made from can name the items.
        files = [name for name, role in self._free.items() if role in _FILE_ROLES]
        self.file_names = files[:1] if options.ids is None else []
        if not self.views or not all(self.views.values()):
            raise InvalidInputError(
                f"{table.path} has no column of images, texts or sounds among {[*table.columns]}; "
                "name them, as in --view image=COLUMN --view text=COLUMN"
            )
        if len(self.ids) > 1:
            raise InvalidInputError(f"the ids are one column, not {self.ids}")

    def by_role(self) -> dict[str, list[str]]:
        """Return the columns of each role that has any."""
        others = {LABELS: self.labels, IDS: self.ids, SPLIT: self.split}
        roles = self.views | others | {"filter tags": self.tags}
        return {role: names for role, names in roles.items() if names}

    def _take_named(self, option: str | None) -> list[str]:
        names = _names_in(option, self._table.columns)
        for name in names:
            if name not in self._table.columns:
                raise InvalidInputError(
                    f"{self._table.path} has no column {name!r}; it has {[*self._table.columns]}"
                )
        return self._take(names)

    def _take(self, names: list[str]) -> list[str]:
        for name in names:
            self._free.pop(name, None)
        return names

    def _find(self, role: str) -> list[str]:
        found = [name for name, own_role in self._free.items() if own_role == role]
        if role in (IMAGE, AUDIO, TEXT) and are_features(self._table, found):
            # By number, since train.csv and test.csv may order their columns differently.
            return self._take(sorted(found, key=lambda name: (len(name), name)))
        n_candidates = len(found)
        if role == LABELS:
            # class_id beside class is the same labels again, and label_1 and label_2 go together.
            found = [name for name in found if not name.endswith(("id", "ids"))] or found
            n_candidates = len({name.rstrip("_0123456789") for name in found})
        if role != TEXT and n_candidates > 1:
            remedy = _REMEDIES.get(role, f"choose with --view {role}=COLUMN")
            raise InvalidInputError(
                f"{self._table.path}: any of {found[:10]} could be the {role}; {remedy}"
            )
        return self._take(found)

    def _find_embeddings(self) -> dict[str, list[str]]:
        """Return the columns of embeddings, unless there is just one beside files and captions."""
        roles = set(self._free.values())
        names = [name for name, role in self._free.items() if role == EMBEDDING]
        names = [name for name in names if are_features(self._table, [name])]
        if len(names) == 1 and TEXT in roles and roles.intersection(_FILE_ROLES):
            return {}
        views = {parse_name(name).role or IMAGE: [name] for name in names}
        if len(views) < len(names):
            raise InvalidInputError(
                f"{self._table.path}: which of {names} is which view? "
                "Name them, as in --view image=COLUMN --view text=COLUMN"
            )
        self._take(names)
        return views

    def _find_views(self) -> dict[str, list[str]]:
        views = {IMAGE: self._find(IMAGE), AUDIO: self._find(AUDIO)}
        views[IMAGE] = views[IMAGE] or self._find(VIDEO)
        if not any(views.values()) and (files := self._find(FILE)):
            medium = self._finder.medium(self._table.columns[files[0]])
            views[AUDIO if medium == "audio" else IMAGE] = files
        views[TEXT] = self._find(TEXT)
        views[TAGS] = self._find(TAGS)
        if not views[TEXT] and not views[TAGS]:
            views[TEXT] = self._find(TITLE)
        return {modality: names for modality, names in views.items() if names}


def is_known(name: str, options: DataOptions) -> bool:
    """Return whether a column of this plain name has a role, or is named in the options."""
    return bool(column_role(name)) or is_named(name, options)


def is_named(name: str, options: DataOptions) -> bool:
    """Return whether the options name a column of this plain name."""
    given = [*(options.view or {}).values(), options.labels, options.ids]
    return any(name in _names_in(option, [name]) for option in given)


def are_label_headers(names: Collection[str]) -> bool:
    """Return whether columns have names such as label_1 and label_2, and not those of classes."""
    return bool(names) and all(column_role(name) == LABELS for name in names)


def _names_in(option: str | None, columns: Collection[str]) -> list[str]:
    """Return the plain names in an option. One that ends in * stands for all that start so."""
    names: list[str] = []
    for written in option.split(",") if option else ():
        name = plain_name(written)
        if written.endswith("*") and any(column.startswith(name) for column in columns):
            names += [column for column in columns if column.startswith(name)]
        elif name:
            names.append(name)
    return names


def are_features(table: Table, names: list[str]) -> bool:
    """Return whether columns hold features: a list of numbers in a cell, or a number in several.

    A gap or a typing error at the top does not make them captions. It is reported as any other is.
    """
    columns = [table.columns[name] for name in names]
    if columns and _holds(columns[0], _is_vector):
        return True
    filled = [column for column in columns if any(cell is not None for cell in column)]
    with_values = [column for column in filled if not all(map(_is_missing, column))]
    if len(filled) < 2 or not with_values:
        return False
    return all(_holds(column, _is_number) or _holds(column, _is_vector) for column in with_values)


def _holds(column: Sequence[Any], is_of_kind: Callable[[Any], bool]) -> bool:
    """Return whether a column's first cell, or most of its early values, are of some kind."""
    if is_of_kind(next((cell for cell in column if cell is not None), "")):
        return True
    sample = list(islice((cell for cell in column if not _is_missing(cell)), SAMPLE_CELLS))
    return sum(map(is_of_kind, sample)) > len(sample) / 2


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell in cells.MISSING)


def _is_vector(cell: Any) -> bool:
    items = cells.parse_list(cell)
    if isinstance(items, list) and len(items) == 1 and isinstance(items[0], list):
        items = items[0]  # a batch of one, as a network gives it
    if not isinstance(items, list) or len(items) < 2:
        return False
    numbers = [item for item in items if item is not None]
    return bool(numbers) and all(isinstance(number, int | float) for number in numbers)


def _is_number(cell: Any) -> bool:
    try:
        float(str(cell).replace(",", "."))
    except ValueError:
        return False
    return True
