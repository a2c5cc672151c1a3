"""load_dataset: from a path to a data set with a split."""

import gc
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.core.arrays import Ints
from ndcmh.core.labels import as_classes
from ndcmh.datasets import layouts, splits
from ndcmh.datasets.copies import picture_groups
from ndcmh.datasets.dataset import DATABASE, TRAIN, Dataset, Subset
from ndcmh.datasets.label_matrix import label_matrix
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
    """Read a feature set, a manifest, COCO annotations, a label list or a folder.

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
    split_file = Path(split) if split else None
    given = DataOptions(view=dict(views or {}), split_file=split_file, split_seed=seed, **options)
    return read_dataset(Path(path), given, known_classes)


def read_dataset(path: Path, options: DataOptions, known_classes: Sequence[str]) -> Dataset:
    """Do the work of `load_dataset` and of `DataOptions.load`."""
    if options.items_in not in (None, "rows", "columns"):
        raise InvalidInputError(f'items_in must be "rows" or "columns", not {options.items_in!r}')
    with _garbage_collector_paused():
        contents = layouts.read(Source(path, options, as_classes(known_classes)))
    if not contents.keys:
        raise InvalidInputError(f"{path} has no items")
    sides, split_source = _split(contents, options)
    _warn_of_classes_alike(path, contents.labels.classes)
    return Dataset(
        items=Subset(contents.views, label_matrix(contents.labels), contents.keys),
        classes=contents.labels.classes,
        sides=sides,
        layout=contents.layout,
        split_source=split_source,
        notes=contents.notes,
        key_prefix=contents.key_prefix,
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
        return splits.saved_sides(options.split_file, names), f"read from {options.split_file}"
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
