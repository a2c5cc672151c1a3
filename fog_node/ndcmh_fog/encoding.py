"""From what edge devices send to codes: each item read alone, and all encoded together."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndcmh import limits
from ndcmh.codes import code_bytes
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.hashing.model import HashModel
from ndcmh.matrices import BLOCK_CELLS
from ndcmh.media import medium_of
from ndcmh.query import Queries
from ndcmh.records import code_space_of
from ndcmh.rpc import wire
from ndcmh.rpc.status import error_message
from ndcmh.v1.fog_pb2 import RawItem
from ndcmh.v1.types_pb2 import Error

# By position. These are messages, since an exception would keep its item alive.
Errors = dict[int, Error]

INLINE_CHARACTERS = 2000
MARGIN_BYTES_PER_BIT = 20  # a float32 margin, and the copies that weighing makes of it
BYTES_PER_CELL = 24  # of a block of features or kernel values, in all the steps


class Raw(NamedTuple):
    """An item as it came, or as it was read. `kind` is the field of RawItem that held it."""

    kind: str
    content: Any


def kind_of(message: RawItem) -> str:
    """Return "text", "file", "vector" or "code", or "" for an empty item."""
    return message.WhichOneof("content") or ""


def raw_of(message: RawItem) -> Raw:
    """Return a copy of the message's content."""
    kind = kind_of(message)
    return Raw(kind, getattr(message, kind) if kind else b"")


def choose_modality(model: HashModel, given: str, messages: Iterable[RawItem]) -> str:
    """Return the modality that the caller named, or else the first that an item points to."""
    if given:
        return given
    has_raw_items, fits = False, list[str]()
    for item in map(raw_of, messages):
        if item.kind not in ("", "code"):
            has_raw_items, fits = True, _modalities_for(model, item)
            if len(fits) == 1:
                return fits[0]
    if not has_raw_items:
        return ""
    raise InvalidInputError(
        f"{'several' if fits else 'none'} of this node's modalities, {model.modalities}, "
        "take such items; name the modality"
    )


def _modalities_for(model: HashModel, item: Raw) -> list[str]:
    if item.kind == "vector":
        return [
            name for name, f in model.functions.items() if 4 * f.n_features == len(item.content)
        ]
    medium = medium_of(item.content) if item.kind == "file" else "text"
    fits = [name for name, takes in model.modalities.items() if takes == medium]
    return [medium] if medium in fits else fits


def check_code_model(model: HashModel, named: str, messages: Iterable[RawItem]) -> None:
    """Raise if any item is a code, and the request's model is not of this code space."""
    if code_space_of(named) != model.code_space and "code" in map(kind_of, messages):
        raise FailedPreconditionError(
            f"the collection holds codes of the model {model.version}, but these come from "
            f"{named or 'an unnamed one (pass model=)'}"
        )


def extractor_for(model: HashModel, modality: str, item: Raw) -> Extractor:
    """Return what reads a text or a file, or raise InvalidInputError."""
    # A text must never reach an extractor that would take it for the path of a local file.
    extractor = model.function(modality).extractor
    if extractor is None or (extractor.medium == "text") != (item.kind == "text"):
        takes = model.modalities[modality]
        raise InvalidInputError(f"the modality {modality!r} takes {takes} items, not a {item.kind}")
    limits.PAYLOAD_BYTES.check(len(item.content))
    return extractor


def is_slow_to_read(model: HashModel, modality: str, item: Raw) -> bool:
    """Return whether reading `item` would hold up an event loop."""
    if item.kind != "text":
        return item.kind == "file"
    is_long = len(item.content) > INLINE_CHARACTERS
    return is_long or extractor_for(model, modality, item).runs_network


def kept_bytes(model: HashModel, modality: str, item: Raw) -> int:
    """Return the memory of `item`, its reading, its features and its margins."""
    if item.kind in ("text", "file"):
        features = extractor_for(model, modality, item).reading_bytes(item.content)
    else:
        features = 2 * len(item.content)
    return sys.getsizeof(item.content) + features + MARGIN_BYTES_PER_BIT * model.code_bits


def encoding_bytes(model: HashModel, n_items: int) -> int:
    """Return what `encode` takes for its blocks, beside the items' `kept_bytes`."""
    functions = model.functions.values()
    columns = max(each.n_features + len(each.machine.coefficients) for each in functions)
    return BYTES_PER_CELL * min(BLOCK_CELLS, n_items * columns)


def read_item(model: HashModel, modality: str, item: Raw) -> Raw:
    """Return `item` ready for `encode`, or raise InvalidInputError."""
    if not item.kind:
        raise InvalidInputError("the item is empty")
    if item.kind == "code":
        width = code_bytes(model.code_bits)
        if len(item.content) < width:
            raise InvalidInputError(f"the code has {len(item.content)} bytes, not {width}")
        code = wire.read_codes(item.content[:width], 0, model.code_bits)
        return Raw("code", wire.read_queries(code, item.content[width:]))
    if item.kind == "vector":
        function = model.function(modality)
        vector = wire.read_array(item.content, "<f4", "the vector")
        if len(vector) != function.n_features or not np.isfinite(vector).all():
            raise InvalidInputError(
                f"a {modality!r} vector must be {function.n_features} finite numbers; "
                f"this one has {len(vector)}, {np.isfinite(vector).sum()} of them finite"
            )
        return Raw("vector", vector)
    extractor = extractor_for(model, modality, item)
    reading = extractor.read(item.content)
    extractor.check(reading)
    return Raw("reading", reading)


def encode(model: HashModel, modality: str, items: Sequence[Raw]) -> tuple[Queries, Errors]:
    """Return weighted queries for the items that were read, less those that have errors.

    A bare code's bits all weigh 1.
    """
    width, errors = code_bytes(model.code_bits), Errors()
    codes = np.empty((len(items), width), np.uint8)
    weights = np.ones((len(items), 8 * width), np.uint8)

    def fill(rows: list[int]) -> None:
        """Encode rows of one kind. If the model refuses some, find them by halving."""
        try:
            made = _encode_alike(model, modality, [items[row] for row in rows])
        except InvalidInputError as error:
            if len(rows) == 1:
                errors[rows[0]] = error_message(error)
                return
        else:
            codes[rows], weights[rows] = made.codes, np.asarray(made.weights)
            return
        fill(rows[: len(rows) // 2])
        fill(rows[len(rows) // 2 :])

    for kind in ("vector", "reading"):
        if rows := [row for row, item in enumerate(items) if item.kind == kind]:
            fill(rows)
    for row, (kind, query) in enumerate(items):
        if kind == "code":
            codes[row] = query.codes
            if query.weights is not None:
                weights[row] = query.weights
    queries = Queries(codes, weights)
    return (queries[np.delete(np.arange(len(items)), list(errors))] if errors else queries), errors


def _encode_alike(model: HashModel, modality: str, items: Sequence[Raw]) -> Queries:
    function, contents = model.function(modality), [item.content for item in items]
    extractor = function.extractor if items[0].kind == "reading" else None
    margins = function.margins(
        np.array(contents) if extractor is None else extractor.matrix(contents)
    )
    try:
        with np.errstate(over="raise"):
            return model.weigh(margins)
    except FloatingPointError:
        raise InvalidInputError(
            "the features are so large that they overflow; scale them as the training rows were"
        ) from None
