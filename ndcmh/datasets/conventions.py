"""Deciding which of a file's variables are the views and the labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core.matrices import dense, values
from ndcmh.datasets.dataset import Options
from ndcmh.datasets.naming import LABELS, Meaning, meaning
from ndcmh.errors import InvalidInputError

_NAME_THEM = "name the variables, as in --view image=X --view text=Y --labels L"


class Family(NamedTuple):
    """Variables that hold one thing for each part of the split, such as I_tr and I_te."""

    names: list[str]
    parts: list[Any]

    @property
    def meaning(self) -> Meaning:
        return meaning(self.names[0])

    @property
    def sides(self) -> list[int | None]:
        return [meaning(name).side for name in self.names]

    @property
    def is_matrix(self) -> bool:
        return any(p.ndim == 2 and min(p.shape) > 1 and p.dtype.kind in "biuf" for p in self.parts)

    @property
    def is_flags(self) -> bool:
        return all(np.isin(values(part), (-1, 0, 1)).all() for part in self.parts)

    def fits(self, others: Sequence["Family"]) -> bool:
        """Return whether this could have the same number of items as all `others`."""
        shapes = [other.parts[0].shape for other in others]
        return any(all(size in shape for shape in shapes) for size in self.parts[0].shape)

    def equals(self, other: "Family") -> bool:
        """Return whether `other` is a copy of this under another name."""
        pairs = zip(map(dense, self.parts), map(dense, other.parts), strict=True)
        return self.sides == other.sides and all(np.array_equal(*pair) for pair in pairs)


def choose_variables(
    variables: Mapping[str, Any], options: Options
) -> tuple[dict[str, Family], Family | None]:
    """Return each modality's variables and those of the labels, by the options or by convention."""
    views = {modality: _named(names, variables) for modality, names in options.views.items()}
    labels = _named(options.labels, variables) if options.labels else None
    taken = {name for family in (*views.values(), labels) if family for name in family.names}
    free = _families({name: value for name, value in variables.items() if name not in taken})
    if views:
        sides = next(iter(views.values())).sides
        free = _families({n: variables[n] for f in free for n in f.names if _may_join(n, sides)})
    elif any(f.is_matrix and None not in f.sides for f in free):
        free = [f for f in free if None not in f.sides or f.meaning.role == LABELS]
    if options.labels is None:
        known = [f for f in free if f.is_matrix and f.meaning.role not in ("", LABELS)]
        labels = _labels(free, [*views.values()] or [f for f in known if not f.meaning.is_y])
    views = views or _views([f for f in free if f is not labels and f.is_matrix])
    if not views:
        raise InvalidInputError(f"no features were recognised among {[*variables]}; {_NAME_THEM}")
    chosen = [*views.values(), *filter(None, [labels])]
    if len({tuple(family.sides) for family in chosen}) > 1:
        names = [family.names for family in chosen]
        raise InvalidInputError(f"{names} do not cover the same parts of the split; {_NAME_THEM}")
    return views, labels


def _may_join(name: str, sides: Sequence[int | None]) -> bool:
    return meaning(name).side in (None, *sides)


def _named(names: str, variables: Mapping[str, Any]) -> Family:
    chosen = [name.strip() for name in names.split(",")]
    if missing := [name for name in chosen if name not in variables]:
        raise InvalidInputError(f"there is no variable {missing[0]!r}; there are {[*variables]}")
    return Family(chosen, [variables[name] for name in chosen])


def _families(variables: Mapping[str, Any]) -> list[Family]:
    """Group the variables whose names differ only in their side, each group in order of side."""
    groups = defaultdict(list)
    for name in sorted(variables, key=lambda name: meaning(name).side or 0):
        if variables[name].ndim in (1, 2):
            groups[name if meaning(name).side is None else meaning(name).stem].append(name)
    families = [Family(names, [variables[name] for name in names]) for names in groups.values()]
    for family in families:
        if len(set(family.sides)) < len(family.sides):
            raise InvalidInputError(f"two of {family.names} are one side; {_NAME_THEM}")
    return [f for f in families if sum(np.prod(part.shape) for part in f.parts) > 1]


def _labels(free: Sequence[Family], views: Sequence[Family]) -> Family | None:
    named = [family for family in free if family.meaning.role == LABELS]
    # A list of class names has a label's name, but not its length.
    found = [f for f in named if f.fits(views)] or [f for f in named if not f.meaning.rest]
    found = found or [f for f in free if f.meaning.is_y and _y_is_labels(f, views)]
    for other in found[1:]:
        if not other.equals(found[0]):
            raise InvalidInputError(
                f"{found[0].names[0]} or {other.names[0]} could be the labels; {_NAME_THEM}"
            )
    return found[0] if found else None


def _y_is_labels(y: Family, views: Sequence[Family]) -> bool:
    if y.is_matrix and y.is_flags and len(views) < 2:
        raise InvalidInputError(
            f"{y.names[0]} holds 0 and 1, so it could be tags or labels; {_NAME_THEM}"
        )
    return not y.is_matrix or y.is_flags


def _views(matrices: Sequence[Family]) -> dict[str, Family]:
    views: dict[str, Family] = {}
    for family in sorted(matrices, key=lambda family: not family.meaning.role):
        role, rest = family.meaning.role, family.meaning.rest
        if role == LABELS or (not role and views and not _is_further_view(family, views)):
            continue
        modality = role or rest or "features"
        if views.setdefault(modality, family) is not family:
            raise InvalidInputError(
                f"{views[modality].names[0]} or {family.names[0]} could be the {modality}; "
                + _NAME_THEM
            )
    return dict(sorted(views.items(), key=lambda pair: (pair[0] not in ("image", "text"), pair[0])))


def _is_further_view(family: Family, views: Mapping[str, Family]) -> bool:
    """A square or 0/1 matrix of no known name is more likely similarities, codes or labels."""
    known = [*views.values()]
    is_plain = len(set(family.parts[0].shape)) > 1 and not family.is_flags
    return is_plain and family.fits(known) and family.sides == known[0].sides
