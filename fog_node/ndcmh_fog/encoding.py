"""Encoding a batch of items that have been read. One that the model refuses fails alone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ndcmh.core.codes import code_bytes
from ndcmh.core.matrices import BLOCK_CELLS
from ndcmh.core.query import Queries
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.model import HashModel
from ndcmh.protocol.status import error_message
from ndcmh_fog.inputs import Input, ItemErrors

BYTES_PER_CELL = 24  # of a block of features or kernel values, in all the steps


def encoding_bytes(model: HashModel, n_items: int) -> int:
    """Return what `encode` takes for its blocks, beside the items' `kept_bytes`."""
    functions = model.functions.values()
    columns = max(each.n_features + len(each.machine.coefficients) for each in functions)
    return BYTES_PER_CELL * min(BLOCK_CELLS, n_items * columns)


def encode(model: HashModel, modality: str, items: Sequence[Input]) -> tuple[Queries, ItemErrors]:
    """Return weighted queries for the items that were read, less those that have errors.

    A bare code's bits all weigh 1.
    """
    width = code_bytes(model.code_bits)
    errors: ItemErrors = {}
    codes = np.empty((len(items), width), np.uint8)
    weights = np.ones((len(items), 8 * width), np.uint8)
    rows_by_kind = defaultdict[str, list[int]](list)
    for row, item in enumerate(items):
        rows_by_kind[item.kind].append(row)
    for row in rows_by_kind.pop("code", ()):
        query = items[row].content
        codes[row] = query.codes
        if query.weights is not None:
            weights[row] = query.weights
    groups = list(rows_by_kind.values())
    while groups:
        rows = groups.pop()
        try:
            made = _encode_one_kind(model, modality, [items[row] for row in rows])
        except InvalidInputError as error:
            if len(rows) > 1:  # halve the group until the bad items stand alone
                half = len(rows) // 2
                groups += [rows[:half], rows[half:]]
            else:
                errors[rows[0]] = error_message(error)
        else:
            codes[rows], weights[rows] = made.codes, np.asarray(made.weights)
    queries = Queries(codes, weights)
    if errors:
        queries = queries[np.delete(np.arange(len(items)), list(errors))]
    return queries, errors


def _encode_one_kind(model: HashModel, modality: str, items: Sequence[Input]) -> Queries:
    function = model.function(modality)
    contents = [item.content for item in items]
    if items[0].kind == "reading" and function.extractor is not None:
        margins = function.margins(function.extractor.matrix(contents))
    else:
        margins = function.margins(np.array(contents))
    try:
        with np.errstate(over="raise"):
            return model.weigh(margins)
    except FloatingPointError:
        raise InvalidInputError(
            "the features are so large that they overflow; scale them as the training rows were"
        ) from None
