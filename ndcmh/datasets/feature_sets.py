"""Feature sets: finding the views, labels and split among a file's variables."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.datasets.dataset import Options, Reading, join_rows
from ndcmh.datasets.naming import LABELS, meaning
from ndcmh.datasets.variables import SUFFIXES, read_variables
from ndcmh.errors import InvalidInputError
from ndcmh.labels import Labels, as_labels
from ndcmh.matrices import as_matrix, dense, values

# For each modality, and for LABELS, the names of its variables in the order of the split's parts.
Plan = dict[str, list[str]]

_NAME_THEM = "name the variables, as in --view image=X --view text=Y --labels L"


def read_feature_set(path: Path, options: Options) -> Reading:
    """Read a file of variables, or the files of one variable each in a folder or beside `path`."""
    variables, source = _gather(path)
    try:
        plan = _plan(variables, options)
        parts = _oriented(plan, variables, options)
        labels = _labels(
            parts.pop(LABELS, None), plan, sum(p.shape[0] for p in [*parts.values()][0])
        )
        views = {name: _view(parts[name], plan[name]) for name in parts}
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    prefix, first = f"{source.resolve()}#", next(iter(parts))
    keys = [f"{prefix}{row}" for row in range(len(labels.matrix))]
    reading = Reading(views, labels, keys, "feature set", key_prefix=prefix)
    sides = [meaning(name).side for name in plan[first]]
    if None not in sides:
        reading.sides = np.repeat(np.array(sides, np.int8), [p.shape[0] for p in parts[first]])
    reading.notes.append(
        "; ".join(f"{role} from {', '.join(names)}" for role, names in plan.items())
    )
    if unused := [name for name in variables if not any(name in names for names in plan.values())]:
        reading.notes.append(f"variables not used: {', '.join(unused[:20])}")
    return reading


def feature_files(folder: Path) -> list[Path]:
    """Return the files of variables that lie directly in `folder`."""
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")


def _gather(path: Path) -> tuple[dict[str, Any], Path]:
    """Return the variables, and one file that stands for the set whichever of them was named."""
    if path.is_dir():
        files = feature_files(path)
    else:
        variables, own = read_variables(path), meaning(path.stem)
        if (len(variables) != 1 and own.side is None) or (not own.role and own.side is None):
            return variables, path
        kin = ((file, meaning(file.stem)) for file in feature_files(path.parent))
        files = [f for f, m in kin if m.rest == own.rest and bool(m.role) == bool(own.role)]
    variables = {}
    for file in files:
        found = read_variables(file)
        for name, value in found.items():
            if len(found) == 1 and (meaning(file.stem).role or not meaning(name).role):
                name = file.stem
            elif meaning(name).side is None and meaning(file.stem).side is not None:
                name = f"{file.stem}/{name}"
            if name in variables:
                raise InvalidInputError(
                    f"{path}: several files have a variable {name!r}; name one file"
                )
            variables[name] = value
    return variables, files[0]


def _plan(variables: dict[str, Any], options: Options) -> Plan:
    def named(names: str) -> list[str]:
        chosen = [name.strip() for name in names.split(",")]
        if missing := [name for name in chosen if name not in variables]:
            raise InvalidInputError(
                f"there is no variable {missing[0]!r}; there are {[*variables]}"
            )
        return chosen

    plan = {modality: named(names) for modality, names in options.views.items()}
    if options.labels:
        plan[LABELS] = named(options.labels)
    taken = {name for names in plan.values() for name in names}
    free = {name: value for name, value in variables.items() if name not in taken}
    if not options.views:
        plan = _conventional(free, options.labels is None) | plan
    elif options.labels is None:
        sides = [meaning(name).side for name in next(iter(plan.values()))]
        labels = {n: v for n, v in free.items() if meaning(n).role == LABELS or meaning(n).is_y}
        for names in _families(
            {n: v for n, v in labels.items() if meaning(n).side in sides}
        ).values():
            if LABELS not in plan or meaning(names[0]).role == LABELS:
                plan[LABELS] = names
    if not plan.keys() - {LABELS}:
        raise InvalidInputError(f"no features were recognised among {[*variables]}; {_NAME_THEM}")
    if len({tuple(meaning(name).side for name in names) for names in plan.values()}) > 1:
        raise InvalidInputError(
            f"these do not cover the same parts of the split: {plan}; {_NAME_THEM}"
        )
    return plan


def _families(variables: dict[str, Any]) -> dict[tuple[str, str, bool], list[str]]:
    """Group the variables that differ only in their side, and order each group by side."""
    families = defaultdict(list)
    for name in sorted(variables, key=lambda name: meaning(name).side or 0):
        role, _, rest, is_y = meaning(name)
        families[role, rest, is_y].append(name)
    return families


def _conventional(variables: dict[str, Any], wants_labels: bool) -> Plan:
    usable = {
        name: value
        for name, value in variables.items()
        if value.ndim in (1, 2) and np.prod(value.shape) > 1
        if meaning(name).role == LABELS or meaning(name).is_y or _is_matrix(value)
    }
    if any(meaning(name).side is not None and _is_matrix(value) for name, value in usable.items()):
        usable = {name: value for name, value in usable.items() if meaning(name).side is not None}
    families = _families(usable)
    views = [
        usable[names[0]].shape for key, names in families.items() if key[0] not in ("", LABELS)
    ]
    for (role, rest, is_y), names in list(families.items()):
        if role == LABELS and rest and not _fits(usable[names[0]], views):
            del families[role, rest, is_y]  # class_names has a label's name, but not its length
    has_labels = not wants_labels or any(role == LABELS for role, _, _ in families)
    plan: Plan = {}
    for (role, rest, is_y), names in sorted(families.items(), key=lambda pair: not pair[0][0]):
        value = usable[names[0]]
        if is_y and not has_labels:
            role = _role_of_y(names[0], value, any(r.startswith("view") for r, _, _ in families))
        if not role and not _joins(names, plan, usable):
            continue
        role = role or rest or "features"
        if role in plan and not (role == LABELS and _same(usable[plan[role][0]], value)):
            raise InvalidInputError(
                f"{plan[role][0]} or {names[0]} could be the {role}; {_NAME_THEM}"
            )
        if wants_labels if role == LABELS else _is_matrix(value):
            plan.setdefault(role, names)
    return dict(sorted(plan.items(), key=lambda pair: (pair[0] not in ("image", "text"), pair[0])))


def _is_matrix(value: Any) -> bool:
    return bool(value.ndim == 2 and min(value.shape) > 1 and value.dtype.kind in "biuf")


def _fits(value: Any, shapes: Sequence[tuple[int, ...]]) -> bool:
    return any(all(size in shape for shape in shapes) for size in value.shape)


def _same(a: Any, b: Any) -> bool:
    return bool(np.array_equal(dense(a), dense(b)))


def _role_of_y(name: str, value: Any, has_cell_of_views: bool) -> str:
    if has_cell_of_views or not _is_matrix(value):
        return LABELS
    if np.isin(values(value), (0, 1)).all():
        raise InvalidInputError(
            f"{name} holds 0 and 1, so it could be tags or labels; {_NAME_THEM}"
        )
    return "text"


def _joins(names: Sequence[str], plan: Plan, variables: dict[str, Any]) -> bool:
    """Return whether variables of no known role are a further view of the planned items.

    A square or 0/1 matrix is more likely a similarity matrix or the labels again.
    """
    value = variables[names[0]]
    if not plan:
        return True
    known = [variables[planned[0]].shape for planned in plan.values()]
    is_plain = value.shape[0] != value.shape[1] and not np.isin(values(value), (0, 1)).all()
    return _fits(value, known) and is_plain and len(names) == len(next(iter(plan.values())))


def _oriented(plan: Plan, variables: dict[str, Any], options: Options) -> dict[str, list[Any]]:
    """Return each role's arrays with a row per item, which is the size that they all share."""
    parts: dict[str, list[Any]] = {role: [] for role in plan}
    for position in range(len(next(iter(plan.values())))):
        arrays = {role: variables[names[position]] for role, names in plan.items()}
        shapes = {plan[role][position]: array.shape for role, array in arrays.items()}
        views = [array for role, array in arrays.items() if role != LABELS]
        candidates = views[0].shape[:: -1 if options.items_in == "columns" else 1]
        candidates = candidates[:1] if options.items_in else candidates
        shared = [n for n in candidates if all(n in shape for shape in shapes.values())]
        if not shared or any(array.ndim > 2 for array in arrays.values()):
            raise InvalidInputError(f"the variables do not have one number of items: {shapes}")
        for role, array in arrays.items():
            is_across = array.shape[0] != shared[0]
            if role != LABELS and array.shape == (shared[0],) * 2:
                is_across = _square_is_across(plan[role], variables, views, options)
            parts[role].append(array.T if is_across else array)
    return parts


def _square_is_across(
    names: list[str], variables: dict[str, Any], views: list[Any], options: Options
) -> bool:
    """Return whether a square view has a column per item, going by its other parts or views."""
    if options.items_in:
        return options.items_in == "columns"
    n = next(variables[name].shape[0] for name in names if len(set(variables[name].shape)) == 1)
    across = {
        variables[name].shape[0] == n for name in names if len(set(variables[name].shape)) > 1
    }
    across = across or {view.shape[0] != n for view in views if len(set(view.shape)) > 1}
    if across not in ({False}, {True}):
        raise InvalidInputError(
            f"{names[0]} is square, so items could be its rows or its columns; say which with --items-in"
        )
    return across.pop()


def _view(parts: list[Any], names: list[str]) -> Any:
    if parts[0].dtype.kind == "U":
        return [text for part in parts for text in part.ravel().tolist()]
    matrices = [
        as_matrix(p.reshape(-1, 1) if p.ndim == 1 else p, n)
        for p, n in zip(parts, names, strict=True)
    ]
    if len({matrix.shape[1] for matrix in matrices}) > 1:
        raise InvalidInputError(f"{names} differ in width: {[m.shape for m in matrices]}")
    return join_rows(matrices)


def _labels(parts: list[Any] | None, plan: Plan, n_items: int) -> Labels:
    if parts is None:
        return as_labels(np.zeros((n_items, 0)))
    try:
        return as_labels(np.concatenate([dense(part).reshape(part.shape[0], -1) for part in parts]))
    except ValueError as error:
        raise InvalidInputError(f"the labels in {', '.join(plan[LABELS])}: {error}") from None
