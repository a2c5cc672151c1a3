"""Encoding a batch of items that have been read. One that the model refuses fails alone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ndcmh.core.codes import code_bytes
from ndcmh.core.matrices import BLOCK_CELLS
from ndcmh.core.query import Queries
from ndcmh.encoding.inputs import Input, ItemErrors
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.model import HashModel
from ndcmh.protocol.status import error_message

BYTES_PER_CELL = 24  # of a block of features or kernel values, in all the steps
_QUERY_NOT_CODE = error_message(
    InvalidInputError("this model's queries are not for storing; send the code that `encode` gives")
)


def encoding_bytes(model: HashModel, n_items: int) -> int:
    """Return what `encode` takes for its blocks, beside the items' `kept_bytes`."""
    columns = max(function.working_columns for function in model.functions.values())
    return BYTES_PER_CELL * min(BLOCK_CELLS, n_items * columns)


def encode(
    model: HashModel, modality: str, items: Sequence[Input], *, storing: bool
) -> tuple[Queries, ItemErrors]:
    """Return weighted queries for the items that were read, less those that have errors.

    With `storing`, return instead the codes to store, as plain queries. Codes that devices made
    have NaN for a score line, and a bare code's bits all weigh 1.
    """
    width = code_bytes(model.code_bits)
    errors: ItemErrors = {}
    codes = np.empty((len(items), width), np.uint8)
    weights = np.ones((len(items), 8 * width), np.uint8)
    score_line = np.full((len(items), 2), np.nan, np.float32)

    def keep(rows: list[int], made: Queries) -> None:
        codes[rows] = made.codes
        if made.weights is not None:
            weights[rows] = made.weights
        if made.score_line is not None:
            score_line[rows] = made.score_line

    rows_by_kind = defaultdict[str, list[int]](list)
    for row, item in enumerate(items):
        rows_by_kind[item.kind].append(row)
    for row in rows_by_kind.pop("code", ()):
        if storing and items[row].content.weights is not None and model.is_embedding:
            errors[row] = _QUERY_NOT_CODE
        keep([row], items[row].content)
    groups = list(rows_by_kind.values())
    while groups:
        rows = groups.pop()
        try:
            keep(rows, _encode_one_kind(model, modality, [items[row] for row in rows], storing))
        except InvalidInputError as error:
            if len(rows) > 1:  # halve the group until the bad items stand alone
                half = len(rows) // 2
                groups += [rows[:half], rows[half:]]
            else:
                errors[rows[0]] = error_message(error)
    queries = Queries(codes) if storing else Queries(codes, weights, score_line)
    if errors:
        queries = queries[np.delete(np.arange(len(items)), list(errors))]
    return queries, errors


def _encode_one_kind(
    model: HashModel, modality: str, items: Sequence[Input], storing: bool
) -> Queries:
    function = model.function(modality)
    contents = [item.content for item in items]
    if items[0].kind == "reading" and function.extractor is not None:
        features = function.extractor.matrix(contents)
    else:
        features = np.array(contents)
    if storing and model.has_basis:
        return Queries(np.packbits(function.margins(features) > 0, axis=1))
    try:
        with np.errstate(over="raise"):
            return model.queries_of(modality, features)
    except FloatingPointError:
        raise InvalidInputError(
            "the features are so large that they overflow; scale them as the training rows were"
        ) from None
