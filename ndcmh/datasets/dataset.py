"""A data set in memory, and the options that settle how one is read."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from ndcmh.core.arrays import Flags, Ints
from ndcmh.core.files import replacing
from ndcmh.core.labels import Labels
from ndcmh.core.matrices import stack

TRAIN, QUERY, DATABASE = range(3)
SIDES = ("train", "query", "database")
SIDE_WORDS = {
    **dict.fromkeys(("train", "training", "tr", "restval", "trainval"), TRAIN),
    **dict.fromkeys(("test", "testing", "te", "query", "queries"), QUERY),
    **dict.fromkeys(("val", "valid", "validation", "dev"), QUERY),
    **dict.fromkeys(("database", "db", "retrieval", "gallery", "dbase"), DATABASE),
}


@dataclass(frozen=True)
class Options:
    """What `load_dataset` takes besides the path. Its docstring explains each."""

    views: Mapping[str, str] = field(default_factory=dict)
    labels: str | None = None
    ids: str | None = None
    root: Path | None = None
    encoding: str | None = None
    items_in: Literal["rows", "columns"] | None = None
    known_classes: tuple[str, ...] = ()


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
    return [view[row] for row in rows.tolist()] if isinstance(view, list) else view[rows]


def join_rows(views: Sequence[Any]) -> Any:
    """Join views of one kind, end to end."""
    if isinstance(views[0], Files):
        return Files(join_rows([view.paths for view in views]))
    return [item for view in views for item in view] if isinstance(views[0], list) else stack(views)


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


@dataclass
class Reading:
    """What a reader found. Items of one group share a picture, and so a side of the split."""

    views: dict[str, Any]
    labels: Labels
    keys: list[str]
    layout: str
    sides: Ints | None = None
    groups: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    key_prefix: str = ""  # the part of the keys that depends on where the data lies

    def note_sources(self, used: Mapping[str, list[str]], names: Iterable[str], kind: str) -> None:
        """Record which of the file's `names` each role was read from, and which were left."""
        self.notes.append("; ".join(f"{role} from {_some(own)}" for role, own in used.items()))
        taken = {name for own in used.values() for name in own}
        if unused := [name for name in names if name not in taken]:
            self.notes.append(f"{kind} not used: {_some(unused)}")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 10 else [*names[:8], "...", names[-1]])


@dataclass(frozen=True, repr=False)
class Dataset:
    """A data set and its split. `database` is `train`, unless the data sets one apart.

    `classes` are `Positions` if the labels are a matrix whose columns have no names.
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
        return self.items.take(np.flatnonzero(self.sides == TRAIN))

    @cached_property
    def query(self) -> Subset:
        return self.items.take(np.flatnonzero(self.sides == QUERY))

    @cached_property
    def database(self) -> Subset:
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
