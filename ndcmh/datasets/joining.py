"""Joining the files of one data set: a manifest for each side of the split, or shards."""

from collections.abc import Callable, Sequence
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
from ndcmh.datasets.column_roles import are_label_headers
from ndcmh.datasets.dataset import DATABASE, TRAIN, Files, PackedFiles, join_rows
from ndcmh.datasets.paths import as_key, folder_prefix
from ndcmh.datasets.source import Contents, Source
from ndcmh.errors import InvalidInputError


def read_together(
    source: Source, paths: Sequence[Path], read: Callable[[Source], Contents]
) -> list[Contents]:
    """Read the files of one set so that a label means the same in each, or refuse them."""
    parts = {path: read(replace(source, path=path)) for path in paths}
    if not source.known_classes:
        first_read = {path: part.labels for path, part in parts.items()}
        known = classes_of_whole(
            labels for labels in first_read.values() if not are_label_headers(labels.classes)
        )
        for path, labels in first_read.items():
            if may_read_otherwise(labels, known) or (known and are_label_headers(labels.classes)):
                parts[path] = read(replace(source, path=path, known_classes=known))
    for first, second in combinations(paths, 2):
        one, other = parts[first].labels.classes, parts[second].labels.classes
        if not can_be_matched(one, other):
            raise InvalidInputError(
                f"{first} has {describe_classes(one)} and {second.name} has "
                f"{describe_classes(other)}; write the labels of both in the same form"
            )
    return list(parts.values())


def join(folder: Path, parts: Sequence[Contents]) -> Contents:
    """Return the items of all parts, end to end. They have a split if every part has one."""
    first = parts[0]
    for part in parts[1:]:
        check_same_views(folder, first, part)
    classes = sorted_classes({name for part in parts for name in part.labels.classes})
    if not classes_of_whole(part.labels for part in parts):
        classes = Positions(classes)
    has_one_prefix = all(part.key_prefix == first.key_prefix for part in parts)
    whole = Contents(
        layout=first.layout,
        views={name: join_rows([part.views[name] for part in parts]) for name in first.views},
        labels=Labels(np.concatenate([part.labels.over(classes) for part in parts]), classes),
        keys=join_rows([part.keys for part in parts]),
        key_prefix=first.key_prefix if has_one_prefix else as_key(folder_prefix(folder)),
        groups=join_rows([part.groups or part.keys for part in parts]),
        notes=first.notes,
        skipped=join_rows([part.skipped for part in parts]),
        numbered_prefixes=join_rows([part.numbered_prefixes for part in parts]),
    )
    sides = [part.sides for part in parts if part.sides is not None]
    if len(sides) == len(parts):
        whole.sides = np.concatenate(sides)
    if any(part.tags for part in parts):
        whole.tags = join_rows([part.tags or [()] * len(part.keys) for part in parts])
    return whole


def join_sides(folder: Path, parts: Sequence[Contents], sides: Sequence[int]) -> Contents:
    """Join parts that each hold one side of the split."""
    whole = join(folder, parts)
    _check_disjoint(folder, parts, sides)
    whole.sides = np.repeat(sides, [len(part.keys) for part in parts])
    return whole


def check_same_views(folder: Path, first: Contents, other: Contents) -> None:
    """Refuse two files of one set whose views differ."""
    kinds = [{name: _kind(view) for name, view in part.views.items()} for part in (first, other)]
    if kinds[0] != kinds[1]:
        raise InvalidInputError(
            f"the files in {folder} do not have the same columns: "
            f"one has {kinds[0]} and another {kinds[1]}"
        )


def _kind(view: Any) -> str:
    if isinstance(view, Files | PackedFiles):
        return "files" if isinstance(view, Files) else "files' bytes"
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
