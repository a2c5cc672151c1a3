"""A quick score for a trained model: items that it never saw search each other."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core.arrays import Flags
from ndcmh.evaluation.metrics import rank_codes, score, score_pairs
from ndcmh.hashing.model import HashModel


class HeldOutScore(NamedTuple):
    """How well weighted queries of one modality find the items of another.

    Attributes:
        query, target: The two modalities.
        map: MAP over the whole ranking, or None if no item has a label.
        chance: The MAP of a random order, or None likewise.
        pair_mrr: The mean reciprocal rank of the query's own item.
    """

    query: str
    target: str
    map: float | None
    chance: float | None
    pair_mrr: float


def score_held_out(model: HashModel, views: Mapping[str, Any], labels: Flags) -> list[HeldOutScore]:
    """Search each view of n items with each other view. `labels` are (n, n_classes)."""
    features = {name: model.features(name, view) for name, view in views.items()}
    queries = {name: model.queries_of(name, each) for name, each in features.items()}
    codes = {name: model.encode(name, each) for name, each in features.items()}
    rows = np.arange(len(labels))
    scores = []
    for query, target in permutations(views, 2):
        ranking = rank_codes(queries[query], codes[target])
        pair_mrr = score_pairs(ranking, rows, rows).mrr
        if labels.any():
            by_label = score(ranking, labels, labels)
            scores.append(HeldOutScore(query, target, by_label.map, by_label.chance, pair_mrr))
        else:
            scores.append(HeldOutScore(query, target, None, None, pair_mrr))
    return scores
