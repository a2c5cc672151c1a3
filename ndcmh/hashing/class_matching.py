"""Matching the classes of an update's items with those of the model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndcmh.core.labels import SIGNS, Labels, Positions, as_classes, can_be_matched, describe_classes
from ndcmh.errors import InvalidInputError

_NAME_THE_MODEL = "the model's columns, in order, with --model-classes (model_classes= in Python)"
_NAME_THE_DATA = "the new items' columns, in order, with --classes (classes= in Python)"


def name_classes(classes: tuple[str, ...], names: Sequence[Any] | None) -> tuple[str, ...]:
    """Return a model's `classes`, under the `names` that the caller gives to its label columns.

    Raises:
        InvalidInputError: The model has other names already, or another number of classes.
    """
    if names is None:
        return classes
    given = as_classes(names)
    if not isinstance(classes, Positions):
        if given != classes[: len(given)]:
            raise InvalidInputError(
                f"the model already has {describe_classes(classes)}, not "
                f"{describe_classes(given)}; leave out --model-classes (model_classes= in Python)"
            )
        return classes
    if len(given) != len(classes) or len(set(given)) != len(given):
        raise InvalidInputError(
            f"the model has {describe_classes(classes)}, but {len(set(given))} distinct names are "
            "given for them; give one for each"
        )
    return given


def match_classes(classes: tuple[str, ...], labels: Labels) -> Labels:
    """Return `labels` with a column for each of a model's `classes`, and then for the new ones.

    Raises:
        InvalidInputError: The match would be a guess, as when only one side names its classes.
    """
    if not labels.matrix.any():
        return Labels(np.zeros((len(labels.matrix), len(classes)), bool), classes)
    if not classes:
        return labels
    are_positions = isinstance(classes, Positions) and isinstance(labels.classes, Positions)
    if are_positions and len(labels.classes) >= len(classes):
        return labels
    if not can_be_matched(classes, labels.classes):
        raise InvalidInputError(
            f"the model has {describe_classes(classes)} and the new items have "
            f"{describe_classes(labels.classes)}, so which are the same is unknown; "
            + _remedy(classes, labels.classes)
        )
    known = set(classes)
    new = [name for name in labels.classes if name not in known]
    if new and known == SIGNS:
        raise InvalidInputError(
            f"the model's classes are -1 and 1, but beside the class {new[0]}, -1 marks an "
            "unlabelled item; fit again with items of every class, and rename -1 if it is one"
        )
    joined = (*classes, *new)
    return Labels(labels.over(joined), joined)


def _remedy(old: Sequence[str], new: Sequence[str]) -> str:
    if not isinstance(old, Positions):
        return f"name {_NAME_THE_DATA}"
    if not isinstance(new, Positions):
        return f"name {_NAME_THE_MODEL}"
    return f"give the new items a column for each class, or name {_NAME_THE_MODEL} and theirs too"
