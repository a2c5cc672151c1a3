"""Tie-aware retrieval metrics for any codes or embeddings, wherever they were made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ndcmh.arrays import Distances, Flags, Floats, Ints
from ndcmh.codes import MAX_WEIGHT, as_codes, check_count
from ndcmh.errors import InvalidInputError
from ndcmh.evaluation import ties
from ndcmh.labels import as_labels
from ndcmh.matrices import as_matrix, dense, unit_rows
from ndcmh.query import Queries
from ndcmh.search.engine import all_distances
from ndcmh.threads import thread_count, thread_map

CURVE_POINTS = 40
CELLS = 2_000_000  # distances held at a time by one thread
LEVELS = 65_535
AP_FORM = "MAP@{k} divides each query's sum of precisions by its hits in the top {k}"


class Ranking(NamedTuple):
    """The whole-number distance from each query to each item, computed a few queries at a time."""

    n_queries: int
    n_items: int
    farthest: int
    distances: Callable[[slice], Distances]  # may have spare columns


def rank_codes(queries: ArrayLike | Queries, items: ArrayLike) -> Ranking:
    """Rank by Hamming distance, weighted if the queries are.

    Codes are packed uint8, or have a column per bit as booleans, 0/1 or -1/+1 of another type.
    """
    asked, codes = Queries.of(queries, None, None), as_codes(items)
    if asked.codes.shape[1] != codes.shape[1]:
        raise InvalidInputError(
            f"query codes have {asked.codes.shape[1]} bytes, but database codes {codes.shape[1]}"
        )
    farthest = 8 * codes.shape[1] * (1 if asked.weights is None else MAX_WEIGHT)
    to_items = all_distances(codes)
    return Ranking(len(asked), len(codes), farthest, lambda rows: to_items(asked[rows]))


def rank_vectors(queries: ArrayLike, items: ArrayLike) -> Ranking:
    """Rank real-valued embeddings by cosine, resolved to 16 bits."""
    asked, held = (unit_rows(dense(as_matrix(rows, "embeddings"))) for rows in (queries, items))
    if asked.shape[1] != held.shape[1]:
        raise InvalidInputError(
            f"queries have {asked.shape[1]} dimensions, but database items {held.shape[1]}"
        )

    def distances(rows: slice) -> Distances:
        return np.asarray(((1 - asked[rows] @ held.T) * (LEVELS / 2)).clip(0, LEVELS), np.uint16)

    return Ranking(len(asked), len(held), LEVELS, distances)


@dataclass(frozen=True)
class Scores:
    """Means over the queries that have a relevant item. An item is relevant if it shares a label.

    `map` is over the whole ranking. `map_at_k` divides each query's sum of precisions by its hits
    in the top k, as the paper does. `chance` is the MAP of a random order.
    """

    k: int
    n_queries: int
    map: float
    map_at_k: float
    precision_at_k: float
    recall_at_k: float
    f_measure_at_k: float
    chance: float
    curve: list[tuple[float, float]]  # (recall, precision) as the cut-off grows


@dataclass(frozen=True)
class PairScores:
    """How soon the query's own pair comes back. `percentage` is its share in the top fifth."""

    k: int
    mrr: float
    recall_at_k: float
    percentage: float


def score(ranking: Ranking, query_labels: Any, item_labels: Any, k: int = 50) -> Scores:
    """Score a ranking against labels, given in any form that `NDCMH.fit` takes."""
    asked, held = _shared_columns(query_labels, item_labels)
    _check_rows(ranking, len(asked), len(held))
    k, n = check_count("k", k), ranking.n_items
    steps = np.geomspace(1, n, CURVE_POINTS // 2), np.linspace(1, n, CURVE_POINTS // 2)
    cutoffs = np.union1d(np.concatenate(steps).round(), [min(k, n)]).astype(np.int64)
    # The labels that two items share are a weighted distance from the empty set.
    to_items = all_distances(np.packbits(held, axis=1))
    shared = Queries.of(np.zeros_like(asked), asked.view(np.uint8), None)
    rows = _measure(ranking, lambda part: to_items(shared[part]), k, cutoffs)
    relevant, hits = rows[:, ties.RELEVANT], rows[:, ties.HITS :]
    precision, recall = (hits / cutoffs).mean(axis=0), (hits / relevant[:, None]).mean(axis=0)
    at_k = np.searchsorted(cutoffs, min(k, n))
    slope = (relevant - 1) / max(1, n - 1)
    return Scores(
        k=k,
        n_queries=len(rows),
        map=float(rows[:, ties.AP].mean()),
        map_at_k=float(rows[:, ties.AP_AT].mean()),
        precision_at_k=float(precision[at_k]),
        recall_at_k=float(recall[at_k]),
        f_measure_at_k=float((2 * hits[:, at_k] / (cutoffs[at_k] + relevant)).mean()),
        chance=float((slope + (1 - slope) * _harmonic(n)[-1] / n).mean()),
        curve=list(zip(recall.tolist(), precision.tolist(), strict=True)),
    )


def score_pairs(
    ranking: Ranking, query_pairs: ArrayLike, item_pairs: ArrayLike, k: int = 10
) -> PairScores:
    """Score a ranking by its first item with the query's pair number.

    Several items may have that number, and an item may have a row of several numbers.
    """
    asked, held = np.asarray(query_pairs), np.asarray(item_pairs)
    _check_rows(ranking, len(asked), len(held))
    k, columns = check_count("k", k), held.reshape(len(held), -1).T

    def is_pair(part: slice) -> Distances:
        return np.asarray(sum(asked[part, None] == column for column in columns), np.uint16, "C")

    rows = _measure(ranking, is_pair, k, np.array([1]))
    means = rows.mean(axis=0)[[ties.RECIPROCAL_RANK, ties.FIRST_IN_K, ties.FIRST_IN_FIFTH]]
    return PairScores(k, *means.tolist())


def _shared_columns(query_labels: Any, item_labels: Any) -> tuple[Flags, Flags]:
    asked, held = as_labels(query_labels), as_labels(item_labels)
    classes = list(dict.fromkeys(asked.classes + held.classes)) or [""]
    return asked.over(classes), held.over(classes)


def _check_rows(ranking: Ranking, n_queries: int, n_items: int) -> None:
    if (ranking.n_queries, ranking.n_items) != (n_queries, n_items) or not n_queries * n_items:
        raise InvalidInputError(
            f"there are {ranking.n_queries} queries and {ranking.n_items} database items, with "
            f"labels for {n_queries} and {n_items}; each side needs items, and a label row for each"
        )


def _harmonic(n: int) -> Floats:
    return np.append(0, np.cumsum(1 / np.arange(1, n + 1)))


def _measure(
    ranking: Ranking, shared: Callable[[slice], Distances], k: int, cutoffs: Ints
) -> Floats:
    harmonic, size = _harmonic(ranking.n_items), max(1, CELLS // ranking.n_items)

    def measure(start: int) -> Floats:
        part = slice(start, start + size)
        distances = ranking.distances(part)
        return ties.measure(distances, shared(part), ranking.farthest, harmonic, k, cutoffs)

    rows = np.concatenate(thread_map(measure, range(0, ranking.n_queries, size), thread_count()))
    if not rows[:, ties.RELEVANT].any():
        raise InvalidInputError(
            "no query shares a label with a database item, so nothing is scored"
        )
    return np.asarray(rows[rows[:, ties.RELEVANT] > 0])
