"""Feature sets: gathering the variables, and turning them so that rows are items."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.core.labels import Labels, as_labels
from ndcmh.core.matrices import as_matrix, dense
from ndcmh.datasets.conventions import Family, choose_variables
from ndcmh.datasets.dataset import Options, Reading, join_rows
from ndcmh.datasets.naming import LABELS, meaning
from ndcmh.datasets.text_matrices import TEXT_SUFFIXES, starts_with_numbers
from ndcmh.datasets.variables import SUFFIXES, read_variables
from ndcmh.errors import InvalidInputError

ROWS, COLUMNS = 0, 1


def read_feature_set(path: Path, options: Options) -> Reading:
    """Read a file of variables, or the files of one variable each in a folder or beside `path`."""
    variables, source = _gather(path, options.encoding)
    try:
        families, labelled = choose_variables(variables, options)
        counts, axes = _layout([*families.values()], labelled, options)
        views = {m: _view(f, axis) for (m, f), axis in zip(families.items(), axes, strict=True)}
        labels = _labels(labelled, counts, options.known_classes)
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    prefix, sides = f"{source.resolve()}#", next(iter(families.values())).sides
    keys = [f"{prefix}{row}" for row in range(sum(counts))]
    reading = Reading(views, labels, keys, "feature set", key_prefix=prefix)
    if None not in sides:
        reading.sides = np.repeat(np.array(sides, np.int8), counts)
    used = {role: f.names for role, f in (*families.items(), (LABELS, labelled)) if f}
    reading.note_sources(used, variables, "variables")
    return reading


def feature_files(folder: Path) -> list[Path]:
    """Return the files of variables that lie directly in `folder`.

    Text files count by their names, such as labels.csv, if one of them is a view of numbers.
    """
    files = sorted(path for path in folder.iterdir() if path.name[0] != ".")
    texts = [p for p in files if p.suffix.lower() in TEXT_SUFFIXES]
    texts = [p for p in texts if meaning(p.stem).role and not meaning(p.stem).rest]
    if not any(meaning(p.stem).role != LABELS and starts_with_numbers(p) for p in texts):
        texts = []
    return [path for path in files if path.suffix.lower() in SUFFIXES or path in texts]


def _gather(path: Path, encoding: str | None) -> tuple[dict[str, Any], Path]:
    """Return the variables, and one file that stands for the set whichever of them was named."""
    contents = {} if path.is_dir() else {path: read_variables(path, encoding)}
    files = _kin(path, len(contents[path])) if contents else feature_files(path)
    variables = {}
    for file in files:
        found = contents.get(file) or read_variables(file, encoding)
        for own_name, value in found.items():
            name = _name_in_set(own_name, file.stem, len(found))
            name = own_name if len(files) == 1 and len(found) > 1 else name
            if name in variables:
                raise InvalidInputError(
                    f"{path}: several files have a variable {name!r}; name one file"
                )
            variables[name] = value
    return variables, files[0]


def _kin(path: Path, n_variables: int) -> list[Path]:
    """Return the files of one set: test_img and test_txt, or train.npz and test.npz."""
    own = meaning(path.stem)
    if own.side is None and (n_variables != 1 or not own.role):
        return [path]
    others = {file: meaning(file.stem) for file in feature_files(path.parent)}
    kin = {f for f, m in others.items() if m.rest == own.rest and bool(m.role) == bool(own.role)}
    # A split's parts belong together, and not with the whole that they were cut from.
    return sorted({f for f in kin if (others[f].side is None) == (own.side is None)} | {path})


def _name_in_set(name: str, file_stem: str, n_variables: int) -> str:
    """Add to a variable's name what its file's name says."""
    own, file = meaning(name), meaning(file_stem)
    if n_variables == 1 and (file.role or not own.role):
        return file_stem
    return f"{file_stem}/{name}" if own.side is None and file.side is not None else name


def _counts(family: Family, axis: int) -> list[int] | None:
    """Return the items in each part if they lie along `axis`, or None if the widths then differ."""
    shapes = [part.shape if part.ndim == 2 else (part.size, 1) for part in family.parts]
    return [s[axis] for s in shapes] if len({s[1 - axis] for s in shapes}) == 1 else None


def _axes(view: Family, counts: list[int]) -> set[int]:
    return {axis for axis in (ROWS, COLUMNS) if _counts(view, axis) == counts}


def _item_counts(views: Sequence[Family], labels: Family | None, stated: int | None) -> list[int]:
    """Return the items in each part of the split: the sizes that all variables share."""
    label_shapes = [part.shape for part in labels.parts] if labels else []
    tried = (_counts(views[0], axis) for axis in (ROWS, COLUMNS) if stated in (None, axis))
    shared = [
        counts
        for counts in tried
        if counts and all(_axes(view, counts) for view in views)
        if all(n in shape for n, shape in zip(counts, label_shapes, strict=False))
    ]
    families = [*views, *filter(None, [labels])]
    shapes = {name: part.shape for family in families for name, part in zip(*family, strict=True)}
    if not shared:
        raise InvalidInputError(
            f"the variables do not agree on the number of items, or on a view's width: {shapes}"
        )
    if shared[0] != shared[-1] and any(_counts(f, ROWS) != shared[0] for f in families):
        raise InvalidInputError(
            f"items could be rows or columns of {views[0].names[0]}, given {shapes}; "
            "say which with --items-in"
        )
    return shared[0]


def _layout(
    views: Sequence[Family], labels: Family | None, options: Options
) -> tuple[list[int], list[int]]:
    """Return the items in each part, and the axis along which each view has them."""
    stated = {None: None, "rows": ROWS, "columns": COLUMNS}[options.items_in]
    counts = _item_counts(views, labels, stated)
    fitting = [_axes(view, counts) for view in views]
    # A square view is taken to lie as all the others do.
    usual = {stated} - {None} or {min(axes) for axes in fitting if len(axes) == 1}
    for view, axes in zip(views, fitting, strict=True):
        if len(axes) > 1 and len(usual) != 1:
            raise InvalidInputError(
                f"{view.names[0]} is square, so items could be its rows or its columns; "
                "say which with --items-in"
            )
    return counts, [min(axes if len(axes) == 1 else axes & usual) for axes in fitting]


def _view(family: Family, axis: int) -> Any:
    if family.parts[0].dtype.kind == "U":
        return [text for part in family.parts for text in part.ravel().tolist()]
    parts = [part.reshape(-1, 1) if part.ndim == 1 else part for part in family.parts]
    turned = [part.T if axis == COLUMNS else part for part in parts]
    return join_rows([*map(as_matrix, turned, family.names)])


def _labels(family: Family | None, counts: Sequence[int], known: Sequence[str]) -> Labels:
    if family is None:
        return as_labels(np.zeros((sum(counts), 0)))
    parts = [
        (part if len(part) == n else part.T).reshape(n, part.size // max(n, 1))
        for part, n in zip(map(dense, family.parts), counts, strict=True)
        if n
    ]
    try:
        return as_labels(np.concatenate(parts), known=known)
    except ValueError as error:
        raise InvalidInputError(f"the labels in {', '.join(family.names)}: {error}") from None
