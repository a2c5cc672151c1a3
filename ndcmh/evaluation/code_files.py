"""Scoring codes or embeddings that were made elsewhere and saved to files."""

from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.core.matrices import dense
from ndcmh.core.query import Queries
from ndcmh.datasets.variables import read_variables
from ndcmh.errors import InvalidInputError
from ndcmh.evaluation.metrics import Scores, rank_codes, rank_vectors, score


def score_files(
    queries: str,
    database: str,
    query_labels: str,
    database_labels: str,
    *,
    weights: str | None = None,
    cosine: bool = False,
    k: int = 50,
) -> Scores:
    """Score saved arrays. Each is named as FILE, or as FILE:VARIABLE if the file has several.

    Codes have a bit per column as 0/1 or -1/+1, or are packed as uint8 or int8. With `cosine` they
    are real-valued embeddings. Items may lie in rows or in columns, as their labels tell.

    Raises:
        InvalidInputError: A file is missing or malformed, or the arrays do not fit each other.
    """
    if cosine and weights:
        raise InvalidInputError("weights belong to the bits of codes, so they exclude cosine")
    query_rows, query_classes = _read_labelled(queries, query_labels)
    item_rows, item_classes = _read_labelled(database, database_labels)
    if cosine:
        return score(rank_vectors(query_rows, item_rows), query_classes, item_classes, k)
    per_bit = _read_labelled(weights, query_labels)[0] if weights else None
    if _is_packed(query_rows) or _is_packed(item_rows):
        if query_rows.dtype != item_rows.dtype:
            raise InvalidInputError(
                f"{queries} is {query_rows.dtype} and {database} is {item_rows.dtype}; "
                "save packed codes in the same type on both sides"
            )
        # An int8 is the packed byte itself, or that less 128. The two differ in one bit that is
        # flipped in every code, which changes no distance.
        query_rows, item_rows = query_rows.view(np.uint8), item_rows.view(np.uint8)
    else:
        query_rows, item_rows = _as_bits(query_rows, queries), _as_bits(item_rows, database)
        if query_rows.shape[1] != item_rows.shape[1]:
            raise InvalidInputError(
                f"{queries} has {query_rows.shape[1]} bits, but {database} has {item_rows.shape[1]}"
            )
    ranking = rank_codes(Queries.of(query_rows, per_bit, None), item_rows)
    return score(ranking, query_classes, item_classes, k)


def _is_packed(codes: Any) -> bool:
    """Return whether codes are bytes with values that single bits do not have."""
    return codes.dtype in (np.uint8, np.int8) and bool(codes.max() > 1 or codes.min() < -1)


def _read_array(source: str) -> Any:
    file, name = source, ""
    if not Path(source).exists():
        file, _, name = source.rpartition(":")
    if not Path(file).is_file():
        raise InvalidInputError(f"{file or source} is not a file")
    variables = read_variables(Path(file))
    if name not in variables and (name or len(variables) != 1):
        raise InvalidInputError(f"name one of {[*variables]}, as in {file}:VARIABLE")
    array = dense(variables[name or next(iter(variables))])
    if not array.size or array.ndim not in (1, 2):
        raise InvalidInputError(f"{source} has the shape {array.shape}, not a row per item")
    return array


def _read_labelled(source: str, label_source: str) -> tuple[Any, Any]:
    """Return an array and its labels with a row per item, which is the size that they share."""
    rows, labels = np.atleast_2d(_read_array(source)), _read_array(label_source)
    if rows.dtype.kind not in "biuf":
        raise InvalidInputError(
            f"{source} holds text such as {str(rows.flat[0])[:40]!r}, not numbers"
        )
    for n in rows.shape:
        if n in labels.shape:
            return rows if len(rows) == n else rows.T, labels if len(labels) == n else labels.T
    raise InvalidInputError(
        f"{source} {rows.shape} and {label_source} {labels.shape} differ in their number of items"
    )


def _as_bits(array: Any, source: str) -> Any:
    bits = np.ascontiguousarray(array == 1)
    if not any((bits | (array == off)).all() for off in (0, -1)):
        # Thresholding packed bytes would keep one bit in eight.
        are_whole = (array == np.round(array)).all()
        remedy = "save packed bits as uint8" if are_whole else "threshold them into bits"
        raise InvalidInputError(
            f"{source} holds values such as {np.unique(array)[:4]}, not only 0/1 or only -1/+1; "
            f"{remedy}, or rank real values with --cosine"
        )
    return bits
