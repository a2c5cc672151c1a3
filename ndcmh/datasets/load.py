"""load_dataset: from a path to a data set with a split."""

import gc
import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.core.arrays import Ints
from ndcmh.core.labels import (
    Labels,
    Positions,
    as_classes,
    can_be_matched,
    classes_of_whole,
    describe_classes,
    may_read_otherwise,
    sorted_classes,
)
from ndcmh.core.media import file_medium
from ndcmh.datasets import layouts, splits
from ndcmh.datasets.columns import are_label_headers
from ndcmh.datasets.copies import picture_groups
from ndcmh.datasets.dataset import (
    DATABASE,
    TRAIN,
    Dataset,
    Options,
    Reading,
    Subset,
    join_rows,
)
from ndcmh.datasets.feature_sets import feature_files, read_feature_set
from ndcmh.datasets.label_matrix import label_matrix
from ndcmh.datasets.manifest import read_manifest
from ndcmh.datasets.naming import meaning
from ndcmh.datasets.options import DataOptions
from ndcmh.datasets.tables import JSON_LINES
from ndcmh.datasets.variables import SUFFIXES, check_format
from ndcmh.errors import InvalidInputError

MANIFESTS = (".csv", ".tsv", ".json", *JSON_LINES)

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


def read_dataset(path: Path, given: DataOptions, known_classes: Sequence[str]) -> Dataset:
    """Do the work of `load_dataset` and of `DataOptions.load`."""
    if given.items_in not in (None, "rows", "columns"):
        raise InvalidInputError(f'items_in must be "rows" or "columns", not {given.items_in!r}')
    folder, known = Path(given.root) if given.root else None, as_classes(known_classes)
    options = Options(
        given.view or {}, given.labels, given.ids, folder, given.encoding, given.items_in, known
    )
    was_collecting = gc.isenabled()
    gc.disable()  # a large manifest is millions of new objects, and none of them is garbage
    try:
        reading = _read(Path(path), options)
    finally:
        if was_collecting:
            gc.enable()
    if not reading.keys:
        raise InvalidInputError(f"{path} has no items")
    sides, source = _split(reading, given.split_file, given.split_seed)
    classes = reading.labels.classes
    spellings = Counter(name.casefold() for name in classes)
    if alike := sorted((c for c in classes if spellings[c.casefold()] > 1), key=str.casefold):
        warnings.warn(
            f"{path}: classes that differ only in case are kept apart: {', '.join(alike[:10])}",
            stacklevel=2,
        )
    items, notes = Subset(reading.views, label_matrix(reading.labels), reading.keys), reading.notes
    return Dataset(items, classes, sides, reading.layout, source, notes, reading.key_prefix)


def _split(reading: Reading, saved: Path | None, seed: int) -> tuple[Ints, str]:
    """Return each item's side, and where that comes from."""
    if saved:
        names = [key.removeprefix(reading.key_prefix) for key in reading.keys]
        return splits.saved_sides(saved, names), f"read from {saved}"
    sides = reading.sides
    if sides is None or not np.isin(sides, (TRAIN, DATABASE)).any():
        groups: Sequence[str] | Ints | None = reading.groups
        if groups is None and "image" in reading.views:
            groups = picture_groups(reading.views["image"])
        made = splits.stratified_sides(reading.labels.matrix, seed, groups)
        return made, f"made with seed {seed}" + ", stratified by label" * any(
            reading.labels.classes
        )
    if TRAIN not in sides:
        sides[sides == DATABASE] = TRAIN
    return sides, "given by the data"


def _read(path: Path, options: Options) -> Reading:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if path.is_dir():
        return _read_directory(path, options)
    if suffix in SUFFIXES or (meaning(path.stem).role and path in feature_files(path.parent)):
        return read_feature_set(path, options)
    check_format(path)
    if file_medium(path):
        raise InvalidInputError(f"{path} is a single item; give its folder, or a manifest")
    if suffix == ".json":
        return layouts.read_json(path, options)
    if suffix not in JSON_LINES and layouts.is_label_list(path, options):
        return layouts.read_label_list(path, options)
    return read_manifest(path, options)


def _read_directory(folder: Path, options: Options) -> Reading:
    if feature_files(folder):
        return read_feature_set(folder, options)
    files = sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    tables = [path for path in files if path.suffix.lower() in MANIFESTS]
    if not any(map(file_medium, files)):
        tables += [p for p in files if p.suffix == ".txt" and meaning(p.stem).side is not None]
    if not tables:
        return layouts.read_folder(folder, options)
    if len(tables) == 1:
        return _read(tables[0], options)
    meanings = [meaning(path.stem) for path in tables]
    if len({m.stem for m in meanings}) > 1 or any(m.side is None for m in meanings):
        raise InvalidInputError(
            f"{folder} holds several manifests, {[p.name for p in tables]}; name one"
        )
    by_side = sorted(zip([m.side or 0 for m in meanings], tables, strict=True))
    sides, paths = zip(*by_side, strict=True)
    return _joined(folder, list(zip(sides, _read_together(paths, options), strict=True)))


def _read_together(paths: Sequence[Path], options: Options) -> list[Reading]:
    """Read the files of one split so that a label means the same in each, or refuse them."""
    readings = {path: _read(path, options) for path in paths}
    if not options.known_classes:
        first_read = {path: reading.labels for path, reading in readings.items()}
        known = classes_of_whole(
            labels for labels in first_read.values() if not are_label_headers(labels.classes)
        )
        for path, labels in first_read.items():
            if may_read_otherwise(labels, known) or (known and are_label_headers(labels.classes)):
                readings[path] = _read(path, replace(options, known_classes=known))
    for first, second in combinations(paths, 2):
        one, other = readings[first].labels.classes, readings[second].labels.classes
        if not can_be_matched(one, other):
            raise InvalidInputError(
                f"{first} has {describe_classes(one)} and {second.name} has "
                f"{describe_classes(other)}; write the labels of both in the same form"
            )
    return list(readings.values())


def _joined(folder: Path, parts: Sequence[tuple[int, Reading]]) -> Reading:
    """Join files such as train.csv and test.csv, whose names give the split."""
    readings, first = [reading for _, reading in parts], parts[0][1]
    if any(reading.views.keys() != first.views.keys() for reading in readings):
        raise InvalidInputError(f"the manifests in {folder} do not have the same columns")
    for (side, one), (other_side, other) in combinations(parts, 2):
        if {side, other_side} == {TRAIN, DATABASE}:  # a database may include the training items
            continue
        both = {*one.keys, *(one.groups or ())} & {*other.keys, *(other.groups or ())}
        if both:
            raise InvalidInputError(
                f"{folder}: {min(both)} is in two parts of the split; remove it from one or, "
                'if each file numbers its own rows, pass --ids ""'
            )
    classes = sorted_classes({name for reading in readings for name in reading.labels.classes})
    if not classes_of_whole(reading.labels for reading in readings):
        classes = Positions(classes)
    prefixes = {reading.key_prefix for reading in readings}
    return Reading(
        {name: join_rows([reading.views[name] for reading in readings]) for name in first.views},
        Labels(np.concatenate([reading.labels.over(classes) for reading in readings]), classes),
        join_rows([reading.keys for reading in readings]),
        first.layout,
        np.repeat([side for side, _ in parts], [len(reading.keys) for reading in readings]),
        join_rows([reading.groups or reading.keys for reading in readings]),
        first.notes,
        first.key_prefix if len(prefixes) == 1 else f"{folder.resolve()}/",
    )
