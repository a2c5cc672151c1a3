"""load_dataset: from a path to a data set with a split."""

import gc
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from ndcmh.datasets import layouts, splits
from ndcmh.datasets.dataset import (
    DATABASE,
    QUERY,
    TRAIN,
    Dataset,
    Options,
    Reading,
    Subset,
    join_rows,
)
from ndcmh.datasets.feature_sets import feature_files, read_feature_set
from ndcmh.datasets.manifest import read_manifest
from ndcmh.datasets.naming import meaning
from ndcmh.datasets.variables import SUFFIXES
from ndcmh.errors import InvalidInputError
from ndcmh.labels import Labels
from ndcmh.media import file_medium
from ndcmh.tables import JSON_LINES

MANIFESTS = (".csv", ".tsv", ".json", *JSON_LINES)
UNREAD = {
    ".xlsx": "CSV",
    ".xls": "CSV",
    ".ods": "CSV",
    ".parquet": "CSV",
    ".pkl": ".npz",
    ".pt": ".npz",
}

PathLike = str | os.PathLike[str]


def load_dataset(
    path: PathLike,
    *,
    views: Mapping[str, str] | None = None,
    labels: str | None = None,
    ids: str | None = None,
    root: PathLike | None = None,
    encoding: str | None = None,
    items_in: Literal["rows", "columns"] | None = None,
    split: PathLike | None = None,
    seed: int = 0,
) -> Dataset:
    """Read a feature set, a manifest, COCO annotations, a label list or a folder.

    Args:
        views: The column or variable of each modality, where no convention fits. Several, such
            as the parts of a split, are joined by commas.
        labels: The column or variable of the labels, likewise; "" for none.
        ids: The column of the ids; "" for none.
        root: The folder that relative paths start from; by default the manifest's own.
        encoding: The encoding of text files, if it is not UTF-8.
        items_in: Whether a feature matrix has an item in each row or each column.
        split: A file from `Dataset.save_split`, which overrides the data's own split.
        seed: The seed of the stratified split that is made if the data has none.

    Raises:
        InvalidInputError: The data is unreadable or ambiguous. The message names the file, the
            row or variable, and the option that settles it.
    """
    if items_in not in (None, "rows", "columns"):
        raise InvalidInputError(f'items_in must be "rows" or "columns", not {items_in!r}')
    options = Options(views or {}, labels, ids, Path(root) if root else None, encoding, items_in)
    was_collecting = gc.isenabled()
    gc.disable()  # a large manifest is millions of new objects, and none of them is garbage
    try:
        reading = _read(Path(path), options)
    finally:
        if was_collecting:
            gc.enable()
    sides, source = reading.sides, "given by the data"
    if split is not None:
        names = [key.removeprefix(reading.key_prefix) for key in reading.keys]
        sides, source = splits.saved_sides(Path(split), names), f"read from {split}"
    elif sides is not None and DATABASE in sides and TRAIN not in sides:
        sides = np.where(sides == DATABASE, TRAIN, sides)
    elif sides is None or TRAIN not in sides:
        sides = splits.stratified_sides(reading.labels.matrix, seed, reading.groups)
        source = f"made with seed {seed}, stratified by label"
    matrix, classes = reading.labels
    items, notes = Subset(reading.views, matrix, reading.keys), reading.notes
    return Dataset(items, classes, sides, reading.layout, source, notes, reading.key_prefix)


def _read(path: Path, options: Options) -> Reading:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if path.is_dir():
        return _read_directory(path, options)
    if suffix in SUFFIXES:
        return read_feature_set(path, options)
    if suffix in UNREAD:
        raise InvalidInputError(f"{path}: {suffix} files are not read; save it as {UNREAD[suffix]}")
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
    if len({meaning(path.stem)._replace(side=0) for path in tables}) > 1 or any(
        meaning(path.stem).side is None for path in tables
    ):
        raise InvalidInputError(
            f"{folder} holds several manifests, {[p.name for p in tables]}; name one"
        )
    return _joined(tables, [_read(path, options) for path in tables])


def _joined(paths: Sequence[Path], readings: Sequence[Reading]) -> Reading:
    """Join files such as train.csv and test.csv, whose names give the split."""
    first = readings[0]
    if any(reading.views.keys() != first.views.keys() for reading in readings):
        raise InvalidInputError(f"{[path.name for path in paths]} do not have the same columns")
    classes = tuple(dict.fromkeys(name for reading in readings for name in reading.labels.classes))
    sides = np.repeat([meaning(p.stem).side or 0 for p in paths], [len(r.keys) for r in readings])
    keys = join_rows([reading.keys for reading in readings])
    seen: dict[str, int] = {}
    for key, side in zip(
        join_rows([r.groups or r.keys for r in readings]), sides.tolist(), strict=True
    ):
        if (seen.setdefault(key, side) == QUERY) != (side == QUERY):
            raise InvalidInputError(
                f"{paths[0].parent}: {key} is among the queries and in another file"
            )
    return Reading(
        {name: join_rows([reading.views[name] for reading in readings]) for name in first.views},
        Labels(np.concatenate([reading.labels.over(classes) for reading in readings]), classes),
        keys,
        first.layout,
        sides,
        notes=first.notes,
        key_prefix=os.path.commonprefix([reading.key_prefix for reading in readings]),
    )
