"""A data set in memory: its items, their views, and the split."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from ndcmh.core.arrays import Flags, Ints
from ndcmh.core.files import replacing
from ndcmh.core.matrices import stack

TRAIN, QUERY, DATABASE = range(3)
SIDES = ("train", "query", "database")


@dataclass(frozen=True)
class Files(Sequence[Path]):
    """A view of image or sound files. Paths stay strings until used: there may be millions."""

    paths: list[str]

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, rows: int) -> Path: ...
    @overload
    def __getitem__(self, rows: slice) -> "Files": ...
    def __getitem__(self, rows: int | slice) -> "Path | Files":
        return Files(self.paths[rows]) if isinstance(rows, slice) else Path(self.paths[rows])


def take_rows(view: Any, rows: Ints) -> Any:
    """Return the `rows` of a matrix, a list or Files."""
    if isinstance(view, Files):
        return Files(take_rows(view.paths, rows))
    if isinstance(view, list):
        return [view[row] for row in rows.tolist()]
    return view[rows]


def join_rows(views: Sequence[Any]) -> Any:
    """Join views of one kind, end to end."""
    if isinstance(views[0], Files):
        return Files(join_rows([view.paths for view in views]))
    if isinstance(views[0], list):
        return [item for view in views for item in view]
    return stack(views)


@dataclass(frozen=True)
class Subset:
    """Some items of a data set.

    Attributes:
        views: Per modality, a matrix with a row per item, a list of texts, or Files. An item's
            several captions are one text, with a line each.
        labels: (n, classes) flags, in the order of `Dataset.classes`. If the data names its
            classes, this is a LabelMatrix, which takes the names along.
        keys: What names each item in the cloud: its id if the data has ids, or else its full path.
    """

    views: dict[str, Any]
    labels: Flags
    keys: list[str]

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Ints) -> "Subset":
        """Return the items at `rows`."""
        views = {name: take_rows(view, rows) for name, view in self.views.items()}
        return Subset(views, self.labels[rows], take_rows(self.keys, rows))


@dataclass(frozen=True, repr=False)
class Dataset:
    """A data set and its split into `train`, `query` and `database`.

    Attributes:
        items: All items, in the order of the files.
        classes: The class of each column of the labels; `Positions` if the columns have no names.
        sides: (n,) TRAIN, QUERY or DATABASE for each item.
        layout: The layout that the files were read as, such as "manifest".
        split_source: Where the split comes from, in words.
        notes: Which columns or variables were used, and which were not.
        key_prefix: The start of the keys that depends on where the data lies.
    """

    items: Subset
    classes: tuple[str, ...]
    sides: Ints
    layout: str
    split_source: str
    notes: list[str]
    key_prefix: str

    def __repr__(self) -> str:
        return f"<Dataset of {len(self.items):,} items: {', '.join(self.items.views)}>"

    @cached_property
    def train(self) -> Subset:
        """The items to train on."""
        return self.items.take(np.flatnonzero(self.sides == TRAIN))

    @cached_property
    def query(self) -> Subset:
        """The items to search with."""
        return self.items.take(np.flatnonzero(self.sides == QUERY))

    @cached_property
    def database(self) -> Subset:
        """The items to search among: `train`, unless the data sets others apart."""
        rows = np.flatnonzero(self.sides == DATABASE)
        return self.items.take(rows) if len(rows) else self.train

    def save_split(self, path: str | os.PathLike[str]) -> None:
        """Write the split as JSON, for `load_dataset(..., split=path)` on any machine."""
        names = [key.removeprefix(self.key_prefix) for key in self.items.keys]
        sides = {
            name: take_rows(names, np.flatnonzero(self.sides == s)) for s, name in enumerate(SIDES)
        }
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(sides, indent=0))
