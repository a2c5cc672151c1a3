"""Dividing items into training rows and queries."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ndcmh.core.arrays import Flags, Ints
from ndcmh.datasets.dataset import QUERY, SIDES, TRAIN
from ndcmh.datasets.paths import as_key
from ndcmh.datasets.tables import may_repeat
from ndcmh.datasets.text_files import parse_json, read_text
from ndcmh.errors import InvalidInputError

QUERY_SHARE = 0.2


def stratified_sides(
    labels: Flags, seed: int, groups: Sequence[str] | Ints | None = None, share: float = QUERY_SHARE
) -> Ints:
    """Make `share` of each class queries, and the rest training items.

    Args:
        labels: (n, classes) flags. An item with several labels counts for the rarest.
        seed: The seed of the choice.
        groups: (n,) names or numbers. Each group stays on one side, and the order of the rows
            then does not matter.
        share: The share of the groups that become queries. Every class keeps a training item.

    Returns:
        (n,) TRAIN or QUERY for each item.
    """
    rows = np.arange(len(labels))
    first_rows, group_of_row = (rows, rows) if groups is None else _number_groups(groups)
    strata = _rarest_classes(labels)[first_rows]
    order = np.random.default_rng(seed).permutation(len(first_rows))
    order = order[np.argsort(strata[order], kind="stable")]
    # Counting on across the classes gives the share overall too, however small each class is.
    is_query = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    counts = np.bincount(strata[order], ~is_query)
    is_query &= counts[strata[order]] > 0
    sides = np.empty(len(order), np.int8)
    sides[order] = np.where(is_query, QUERY, TRAIN)
    return sides[group_of_row]


def _number_groups(groups: Sequence[str] | Ints) -> tuple[Ints, Ints]:
    """Number groups by name. Return each group's first row, and each row's group."""
    by_name = np.fromiter(sorted(range(len(groups)), key=groups.__getitem__), int, len(groups))
    is_new = np.ones(len(groups), bool)
    if may_repeat(groups):
        names = np.array(groups, object)[by_name]
        is_new[1:] = names[1:] != names[:-1]
    group_of_row = np.empty_like(by_name)
    group_of_row[by_name] = np.cumsum(is_new) - 1
    return by_name[is_new], group_of_row


def _rarest_classes(labels: Flags) -> Ints:
    """Return the rank by rarity of each item's rarest class. Unlabelled items rank last."""
    rows, classes = np.divmod(np.flatnonzero(labels), max(1, labels.shape[1]))
    by_rarity = np.argsort(np.bincount(classes, minlength=labels.shape[1]), kind="stable")
    rarest = np.full(len(labels), len(by_rarity))
    np.minimum.at(rarest, rows, np.argsort(by_rarity)[classes])
    return rarest


def saved_sides(path: Path, names: Sequence[str], has_own_names: bool) -> Ints:
    """Return the sides that `Dataset.save_split` wrote for the items called `names`.

    Items without ids or files of their own may have been saved by their row numbers instead.
    """
    saved = parse_json(read_text(path), path)
    # A database that includes the training items names them twice, in the order of the rows.
    sides_of = defaultdict(list)
    try:
        for side, members in saved.items():
            for name in members:
                sides_of[as_key(name)].append(SIDES.index(side))
    except (AttributeError, TypeError, ValueError):
        raise InvalidInputError(f"{path} is not a split that --save-split wrote") from None
    if not has_own_names and sides_of.keys() == set(map(str, range(len(names)))):
        names = list(map(str, range(len(names))))
    sides = np.empty(len(names), np.int8)
    for row, name in enumerate(names):
        if not sides_of[name]:
            raise InvalidInputError(f"{path} does not place the item {name!r}; save the split anew")
        sides[row] = sides_of[name].pop(0)
    return sides
