"""Tie-aware retrieval metrics for any codes or embeddings, wherever they were made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ndcmh.core.arrays import Bytes, Distances, Floats, Ints
from ndcmh.core.codes import MAX_WEIGHT, as_codes, check_count
from ndcmh.core.labels import (
    Labels,
    as_labels,
    can_be_matched,
    classes_of_whole,
    describe_classes,
    may_read_otherwise,
)
from ndcmh.core.matrices import as_matrix, dense, unit_rows
from ndcmh.core.query import Queries
from ndcmh.core.threads import thread_count, thread_map
from ndcmh.errors import InvalidInputError
from ndcmh.evaluation import ties
from ndcmh.search.distances import all_distances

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
        levels = (asked[rows] * (-LEVELS / 2)) @ held.T
        levels += LEVELS / 2
        return np.asarray(levels.clip(0, LEVELS, out=levels), np.uint16)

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
    asked, held = _read_together(query_labels, item_labels)
    _check_rows(ranking, len(asked.matrix), len(held.matrix))
    k, n = check_count("k", k), ranking.n_items
    steps = np.geomspace(1, n, CURVE_POINTS // 2), np.linspace(1, n, CURVE_POINTS // 2)
    cutoffs = np.union1d(np.concatenate(steps).round(), [min(k, n)]).astype(np.int64)
    rows = _measure(ranking, _sharing_a_label(asked, held), k, cutoffs)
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
    k, numbers = check_count("k", k), held.ravel()
    order = np.argsort(numbers)
    starts, ends = (np.searchsorted(numbers[order], asked, side) for side in ("left", "right"))
    owners = order // (len(numbers) // len(held))

    def is_pair(part: slice) -> Bytes:
        flags = np.zeros((len(asked[part]), len(held)), np.uint8)
        for row, start, end in zip(flags, starts[part], ends[part], strict=True):
            row[owners[start:end]] = 1
        return flags

    rows = _measure(ranking, is_pair, k, np.array([1]))
    means = rows.mean(axis=0)[[ties.RECIPROCAL_RANK, ties.FIRST_IN_K, ties.FIRST_IN_FIFTH]]
    return PairScores(k, *means.tolist())


def _sharing_a_label(asked: Labels, held: Labels) -> Callable[[slice], Bytes]:
    """Return the function from some queries to a 1 for each item that has one of their labels.

    Each class has a bit set of its items, so a query costs the same however many classes there are.
    """
    n_items, n_classes = held.matrix.shape
    items, classes = np.divmod(np.flatnonzero(held.matrix), n_classes)
    members = np.zeros(
        (n_classes + 1, 8 * (n_items // 64 + 1)), np.uint8
    )  # the last class is empty
    np.bitwise_or.at(members, (classes, items // 8), (128 >> items % 8).astype(np.uint8))
    place = {name: column for column, name in enumerate(held.classes)}
    columns = np.array([place.get(name, -1) for name in asked.classes], np.int64)

    def flags(part: slice) -> Bytes:
        # A first column of the empty class gives every query, labelled or not, a run to reduce.
        own = np.nonzero(np.insert(asked.matrix[part], 0, True, axis=1))[1]
        runs = members[np.append(-1, columns)[own]].view(np.uint64)
        united = np.bitwise_or.reduceat(runs, np.flatnonzero(own == 0))
        return np.unpackbits(united.view(np.uint8), axis=1)

    return flags


def _read_together(query_labels: Any, item_labels: Any) -> tuple[Labels, Labels]:
    """Read both sides' labels so that a class means the same on each, or refuse them."""
    asked, held = as_labels(query_labels), as_labels(item_labels)
    known = classes_of_whole([asked, held])
    if may_read_otherwise(asked, known):
        asked = as_labels(query_labels, known=known)
    if may_read_otherwise(held, known):
        held = as_labels(item_labels, known=known)
    if not can_be_matched(asked.classes, held.classes):
        raise InvalidInputError(
            f"the queries have {describe_classes(asked.classes)} and the database has "
            f"{describe_classes(held.classes)}; give the labels of both sides in the same form: "
            "names or numbers, or plain matrices with the same columns"
        )
    return asked, held


def _check_rows(ranking: Ranking, n_queries: int, n_items: int) -> None:
    if (ranking.n_queries, ranking.n_items) != (n_queries, n_items) or not n_queries * n_items:
        raise InvalidInputError(
            f"there are {ranking.n_queries} queries and {ranking.n_items} database items, with "
            f"labels for {n_queries} and {n_items}; each side needs items, and a label row for each"
        )


def _harmonic(n: int) -> Floats:
    return np.append(0, np.cumsum(1 / np.arange(1, n + 1)))


def _measure(ranking: Ranking, relevant: Callable[[slice], Bytes], k: int, cutoffs: Ints) -> Floats:
    harmonic, size = _harmonic(ranking.n_items), max(1, CELLS // ranking.n_items)

    def measure(start: int) -> Floats:
        part = slice(start, start + size)
        distances = ranking.distances(part)
        levels = np.arange(ranking.farthest + 1, dtype=np.uint16)[None]
        if 8 * ranking.n_items < ranking.farthest:  # most levels are empty, and not worth a visit
            levels = np.sort(distances[:, : ranking.n_items], kind="stable")
        return ties.measure(distances, relevant(part), levels, harmonic, k, cutoffs)

    rows = np.concatenate(thread_map(measure, range(0, ranking.n_queries, size), thread_count()))
    if not rows[:, ties.RELEVANT].any():
        raise InvalidInputError(
            "no query shares a label with a database item, so nothing is scored"
        )
    return np.asarray(rows[rows[:, ties.RELEVANT] > 0])
