"""From what edge devices send to codes: each item read alone, and all encoded together."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core import limits
from ndcmh.core.codes import code_bytes
from ndcmh.core.matrices import BLOCK_CELLS
from ndcmh.core.media import medium_of
from ndcmh.core.query import Queries
from ndcmh.core.records import code_space_of
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.hashing.model import HashModel
from ndcmh.protocol import wire
from ndcmh.protocol.status import error_message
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


class ItemReader:
    """Reads items for one modality of a model, which may be "" if they are all codes."""

    def __init__(self, model: HashModel, modality: str) -> None:
        self._model, self._modality = model, modality
        function = model.functions.get(modality)
        self._extractor = function.extractor if function else None
        self._kind = "text" if self._extractor and self._extractor.medium == "text" else "file"
        self._margin_bytes = MARGIN_BYTES_PER_BIT * model.code_bits
        self._bytes_by_length: dict[int, int] = {}  # of ASCII texts, where nothing else matters

    def kept_bytes(self, item: Raw) -> int:
        """Return the memory of `item`, its reading, its features and its margins."""
        kind, content = item
        if kind not in ("text", "file"):
            return 3 * len(content) + self._margin_bytes
        is_ascii = kind == "text" and content.isascii()
        if is_ascii and len(content) in self._bytes_by_length:
            return self._bytes_by_length[len(content)]
        limits.PAYLOAD_BYTES.check(len(content))
        reading_bytes = self._extractor_for(kind).reading_bytes(content)
        n_bytes = sys.getsizeof(content) + reading_bytes + self._margin_bytes
        if is_ascii:
            self._bytes_by_length[len(content)] = n_bytes
        return n_bytes

    def working_bytes(self, item: Raw) -> int:
        """Return what reading a text or a file takes for a while, beyond its `kept_bytes`."""
        extractor = self._extractor_for(item.kind)
        return extractor.memory_needed(item.content) - extractor.reading_bytes(item.content)

    def is_slow(self, item: Raw) -> bool:
        """Return whether reading `item` would hold up an event loop."""
        if item.kind != "text":
            return item.kind == "file"
        return len(item.content) > INLINE_CHARACTERS or self._extractor_for("text").runs_network

    def read(self, item: Raw) -> Raw | Error:
        """Return `item` ready for `encode`, or what is wrong with it."""
        kind, content = item
        try:
            if kind == "code":
                return Raw("code", self._read_code(content))
            if kind == "vector":
                return Raw("vector", self._read_vector(content))
            if not kind:
                raise InvalidInputError("the item is empty")
            extractor = self._extractor_for(kind)
            reading = extractor.read(content)
            extractor.check(reading)
        except InvalidInputError as error:
            return error_message(error)
        return Raw("reading", reading)

    def _extractor_for(self, kind: str) -> Extractor:
        # A text must never reach an extractor that would take it for the path of a local file.
        if self._extractor is None or kind != self._kind:
            self._model.function(self._modality)  # which refuses one that this node lacks
            takes = self._model.modalities[self._modality]
            raise InvalidInputError(
                f"the modality {self._modality!r} takes {takes} items, not a {kind}"
            )
        return self._extractor

    def _read_code(self, content: bytes) -> Queries:
        width = code_bytes(self._model.code_bits)
        if len(content) < width:
            raise InvalidInputError(f"the code has {len(content)} bytes, not {width}")
        code = wire.read_codes(content[:width], 0, self._model.code_bits)
        return Queries(code, wire.unpack_weights(wire.read_weights(code, content[width:])))

    def _read_vector(self, content: bytes) -> Any:
        n_features = self._model.function(self._modality).n_features
        vector = wire.read_array(content, "<f4", "the vector")
        if len(vector) != n_features or not np.isfinite(vector).all():
            raise InvalidInputError(
                f"a {self._modality!r} vector must be {n_features} finite numbers; "
                f"this one has {len(vector)}, {np.isfinite(vector).sum()} of them finite"
            )
        return vector


def encoding_bytes(model: HashModel, n_items: int) -> int:
    """Return what `encode` takes for its blocks, beside the items' `kept_bytes`."""
    functions = model.functions.values()
    columns = max(each.n_features + len(each.machine.coefficients) for each in functions)
    return BYTES_PER_CELL * min(BLOCK_CELLS, n_items * columns)


def encode(model: HashModel, modality: str, items: Sequence[Raw]) -> tuple[Queries, Errors]:
    """Return weighted queries for the items that were read, less those that have errors.

    A bare code's bits all weigh 1.
    """
    width, errors = code_bytes(model.code_bits), Errors()
    codes = np.empty((len(items), width), np.uint8)
    weights = np.ones((len(items), 8 * width), np.uint8)
    rows_by_kind = defaultdict[str, list[int]](list)
    for row, item in enumerate(items):
        rows_by_kind[item.kind].append(row)
    for row in rows_by_kind.pop("code", ()):
        query = items[row].content
        codes[row], weights[row] = query.codes, 1 if query.weights is None else query.weights
    groups = list(rows_by_kind.values())
    while groups:
        rows = groups.pop()
        try:
            made = _encode_alike(model, modality, [items[row] for row in rows])
        except InvalidInputError as error:
            if half := len(rows) // 2:  # halve the group until the bad items stand alone
                groups += [rows[:half], rows[half:]]
            else:
                errors[rows[0]] = error_message(error)
        else:
            codes[rows], weights[rows] = made.codes, np.asarray(made.weights)
    queries = Queries(codes, weights)
    if errors:
        queries = queries[np.delete(np.arange(len(items)), list(errors))]
    return queries, errors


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
