"""From a path to a data set: whole and with a split, or in parts."""

import gc
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.core.arrays import Ints
from ndcmh.core.labels import as_classes
from ndcmh.datasets import layouts, splits
from ndcmh.datasets.copies import picture_groups
from ndcmh.datasets.dataset import DATABASE, NO_SIDE, TRAIN, Dataset, Subset
from ndcmh.datasets.label_matrix import label_matrix
from ndcmh.datasets.option_names import spelled_for
from ndcmh.datasets.options import DataOptions
from ndcmh.datasets.roles import IMAGE
from ndcmh.datasets.source import Contents, Source
from ndcmh.errors import InvalidInputError

PathLike = str | os.PathLike[str]


def load_dataset(
    path: PathLike,
    *,
    views: Mapping[str, str] | None = None,
    split: PathLike | None = None,
    seed: int = 0,
    known_classes: Sequence[str] = (),
    **options: Any,
) -> Dataset:
    """Read a folder of pictures, a manifest, shards, a feature set or any other known layout.

    Args:
        path: A file or a folder.
        views: The column or variable of each modality, where no convention fits. Several, such
            as the parts of a split, are joined by commas.
        split: A file from `Dataset.save_split`, which overrides the data's own split.
        seed: The seed of the stratified split that is made if the data has none.
        known_classes: The `classes_` of the model that the items will update. They settle what
            a few items cannot: whether -1 is a class, and whether [0, 1] is two classes or flags.
        **options: `labels`, `ids`, `root`, `encoding` and `items_in`, as in `DataOptions`.

    Raises:
        InvalidInputError: The data is unreadable or ambiguous. The message names the file, the
            row or variable, and the option that settles it.
    """
    with spelled_for("python"):
        return read_dataset(Path(path), _options(views, split, seed, options), known_classes)


def stream_dataset(
    path: PathLike,
    *,
    views: Mapping[str, str] | None = None,
    split: PathLike | None = None,
    seed: int = 0,
    known_classes: Sequence[str] = (),
    **options: Any,
) -> Iterator[Dataset]:
    """Yield the items of `load_dataset` in parts, so that memory does not grow with their number.

    Folders and shards come in several parts, and other layouts in one. Together the parts have the
    same items, keys, tags and skipped files as the whole. None is empty, and all have the same
    views, but each has only its own classes. A split is settled from all of the items, so the
    parts of a folder or of shards have no `train`, `query` or `database`.

    The arguments and errors are those of `load_dataset`.
    """
    with spelled_for("python"):
        yield from read_parts(Path(path), _options(views, split, seed, options), known_classes)


def _options(
    views: Mapping[str, str] | None, split: PathLike | None, seed: int, others: dict[str, Any]
) -> DataOptions:
    split_file = Path(split) if split else None
    return DataOptions(view=dict(views or {}), split_file=split_file, split_seed=seed, **others)


def read_dataset(path: Path, options: DataOptions, known_classes: Sequence[str]) -> Dataset:
    """Do the work of `load_dataset` and of `DataOptions.load`."""
    with _garbage_collector_paused():
        contents = layouts.read(_source(path, options, known_classes))
        if not contents.keys:
            raise InvalidInputError(f"{path} has no items")
        _warn_of_classes_alike(path, contents.labels.classes)
        return _dataset(contents, *_split(contents, options))


def read_parts(path: Path, options: DataOptions, known_classes: Sequence[str]) -> Iterator[Dataset]:
    """Do the work of `stream_dataset` and of `DataOptions.stream`."""
    source = _source(path, options, known_classes)
    parts = None if options.split_file else layouts.read_parts(source)
    if parts is None:
        whole = read_dataset(path, options, known_classes)
        yield replace(whole, n_whole=len(whole.items))
        return
    for part in parts:
        yield _dataset(part, np.full(len(part.keys), NO_SIDE, np.int8), "not made for a part")


def _source(path: Path, options: DataOptions, known_classes: Sequence[str]) -> Source:
    if options.items_in not in (None, "rows", "columns"):
        raise InvalidInputError(f'items_in must be "rows" or "columns", not {options.items_in!r}')
    return Source(path, options, as_classes(known_classes))


def _dataset(contents: Contents, sides: Ints, split_source: str) -> Dataset:
    labels, classes = label_matrix(contents.labels), contents.labels.classes
    return Dataset(
        items=Subset(contents.views, labels, contents.keys, classes, contents.tags),
        classes=classes,
        sides=sides,
        layout=contents.layout,
        split_source=split_source,
        notes=contents.notes,
        key_prefix=contents.key_prefix,
        skipped=contents.skipped,
        n_whole=contents.n_whole,
        numbered_prefixes=contents.numbered_prefixes,
    )


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """A large manifest is millions of new objects, and none of them is garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _split(contents: Contents, options: DataOptions) -> tuple[Ints, str]:
    """Return each item's side, and where that comes from."""
    if options.split_file:
        names = [key.removeprefix(contents.key_prefix) for key in contents.keys]
        saved = splits.saved_sides(options.split_file, names, contents.groups is not None)
        return saved, f"read from {options.split_file}"
    sides = contents.sides
    if sides is not None and np.isin(sides, (TRAIN, DATABASE)).any():
        if TRAIN not in sides:
            sides[sides == DATABASE] = TRAIN
        return sides, "given by the data"
    groups: Sequence[str] | Ints | None = contents.groups
    if groups is None and IMAGE in contents.views:
        groups = picture_groups(contents.views[IMAGE])
    split_source = f"made with seed {options.split_seed}"
    if any(contents.labels.classes):
        split_source += ", stratified by label"
    return splits.stratified_sides(contents.labels.matrix, options.split_seed, groups), split_source


def _warn_of_classes_alike(path: Path, classes: Sequence[str]) -> None:
    spellings = Counter(name.casefold() for name in classes)
    alike = sorted((name for name in classes if spellings[name.casefold()] > 1), key=str.casefold)
    if alike:
        warnings.warn(
            f"{path}: classes that differ only in case are kept apart: {', '.join(alike[:10])}",
            stacklevel=4,
        )
