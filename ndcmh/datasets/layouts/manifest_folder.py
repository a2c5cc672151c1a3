"""A folder with one manifest, or with one for each side of the split: train.csv and test.csv."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.core.labels import (
    Labels,
    Positions,
    can_be_matched,
    classes_of_whole,
    describe_classes,
    may_read_otherwise,
    sorted_classes,
)
from ndcmh.datasets import layouts  # each file in the folder has a layout of its own
from ndcmh.datasets.column_roles import are_label_headers
from ndcmh.datasets.dataset import DATABASE, TRAIN, Files, join_rows
from ndcmh.datasets.manifest_files import find_manifests
from ndcmh.datasets.roles import parse_name
from ndcmh.datasets.source import Contents, Source
from ndcmh.errors import InvalidInputError


def matches(source: Source) -> bool:
    """Return whether this is a folder with a manifest or a label list directly in it."""
    return source.path.is_dir() and bool(find_manifests(source))


def read(source: Source) -> Contents:
    """Read the one manifest, or join several whose names differ only in their side."""
    paths = find_manifests(source)
    if len(paths) == 1:
        return layouts.read(replace(source, path=paths[0]))
    names = {path: parse_name(path.stem) for path in paths}
    side_of = {path: name.side for path, name in names.items() if name.side is not None}
    if len(side_of) < len(paths) or len({name.stem for name in names.values()}) > 1:
        raise InvalidInputError(
            f"{source.path} holds several manifests, {[path.name for path in paths]}; name one"
        )
    paths.sort(key=lambda path: (side_of[path], path))
    parts = _read_together(source, paths)
    return _join(source.path, parts, [side_of[path] for path in paths])


def _read_together(source: Source, paths: Sequence[Path]) -> list[Contents]:
    """Read the files of one split so that a label means the same in each, or refuse them."""
    parts = {path: layouts.read(replace(source, path=path)) for path in paths}
    if not source.known_classes:
        first_read = {path: part.labels for path, part in parts.items()}
        known = classes_of_whole(
            labels for labels in first_read.values() if not are_label_headers(labels.classes)
        )
        for path, labels in first_read.items():
            if may_read_otherwise(labels, known) or (known and are_label_headers(labels.classes)):
                parts[path] = layouts.read(replace(source, path=path, known_classes=known))
    for first, second in combinations(paths, 2):
        one, other = parts[first].labels.classes, parts[second].labels.classes
        if not can_be_matched(one, other):
            raise InvalidInputError(
                f"{first} has {describe_classes(one)} and {second.name} has "
                f"{describe_classes(other)}; write the labels of both in the same form"
            )
    return list(parts.values())


def _join(folder: Path, parts: Sequence[Contents], sides: Sequence[int]) -> Contents:
    first = parts[0]
    _check_same_views(folder, parts)
    _check_disjoint(folder, parts, sides)
    classes = sorted_classes({name for part in parts for name in part.labels.classes})
    if not classes_of_whole(part.labels for part in parts):
        classes = Positions(classes)
    has_one_prefix = all(part.key_prefix == first.key_prefix for part in parts)
    return Contents(
        layout=first.layout,
        views={name: join_rows([part.views[name] for part in parts]) for name in first.views},
        labels=Labels(np.concatenate([part.labels.over(classes) for part in parts]), classes),
        keys=join_rows([part.keys for part in parts]),
        key_prefix=first.key_prefix if has_one_prefix else f"{folder.resolve()}/",
        sides=np.repeat(sides, [len(part.keys) for part in parts]),
        groups=join_rows([part.groups or part.keys for part in parts]),
        notes=first.notes,
        tags=first.tags and join_rows([part.tags or [()] * len(part.keys) for part in parts]),
    )


def _check_same_views(folder: Path, parts: Sequence[Contents]) -> None:
    kinds = [{name: _kind(view) for name, view in part.views.items()} for part in parts]
    for other in kinds[1:]:
        if other != kinds[0]:
            raise InvalidInputError(
                f"the manifests in {folder} do not have the same columns: "
                f"one has {kinds[0]} and another {other}"
            )


def _kind(view: Any) -> str:
    if isinstance(view, Files):
        return "files"
    return "texts" if isinstance(view, list) else f"{view.shape[1]} features"


def _check_disjoint(folder: Path, parts: Sequence[Contents], sides: Sequence[int]) -> None:
    """Refuse an item in two of the files. Only a database may include the training items."""
    for (side, one), (other_side, other) in combinations(zip(sides, parts, strict=True), 2):
        if {side, other_side} == {TRAIN, DATABASE}:
            continue
        in_both = {*one.keys, *(one.groups or ())} & {*other.keys, *(other.groups or ())}
        if in_both:
            raise InvalidInputError(
                f"{folder}: {min(in_both)} is in two parts of the split; remove it from one or, "
                'if each file numbers its own rows, pass --ids ""'
            )
