"""A quick score for a trained model: items that it never saw search each other."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core.arrays import Flags
from ndcmh.evaluation.metrics import rank_codes, score, score_pairs
from ndcmh.hashing.model import HashModel


class HeldOut(NamedTuple):
    """One direction's weighted search. `map` and `chance` are None if no item has a label."""

    query: str
    target: str
    map: float | None
    chance: float | None
    pair_mrr: float


def score_held_out(model: HashModel, views: Mapping[str, Any], labels: Flags) -> list[HeldOut]:
    """Search each view of the items with each other view. MAP is over the whole ranking."""
    queries = {name: model.weigh(model.margins(name, view)) for name, view in views.items()}
    rows, found = np.arange(len(labels)), []
    for query, target in permutations(views, 2):
        ranking = rank_codes(queries[query], queries[target].codes)
        by_label = score(ranking, labels, labels) if labels.any() else None
        mean_ap, chance = (by_label.map, by_label.chance) if by_label else (None, None)
        found.append(HeldOut(query, target, mean_ap, chance, score_pairs(ranking, rows, rows).mrr))
    return found
