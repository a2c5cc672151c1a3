"""From what edge devices send to codes: each item read alone, and all encoded together."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndcmh import limits
from ndcmh.codes import code_bytes
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.hashing.model import HashModel
from ndcmh.media import medium_of
from ndcmh.query import Queries
from ndcmh.records import code_space_of
from ndcmh.rpc import wire

INLINE_CHARACTERS = 2000


class Raw(NamedTuple):
    """An item as it came, or as it was read. `kind` is the field of RawItem that held it."""

    kind: str
    content: Any

    @property
    def is_slow_to_read(self) -> bool:
        return self.kind == "file" or (
            self.kind == "text" and len(self.content) > INLINE_CHARACTERS
        )

    @property
    def is_quick_to_encode(self) -> bool:
        """Whether no neural network stands between this reading and its features."""
        return (
            self.kind != "reading"
            or isinstance(self.content, Counter)
            or np.ndim(self.content) == 1
        )


def choose_modality(model: HashModel, given: str, items: Sequence[Raw]) -> str:
    """Return the modality that the caller named, or else the first that an item points to."""
    raw = [item for item in items if item.kind not in ("", "code")]
    if given or not raw:
        return given
    for item in raw:
        if len(fits := _modalities_for(model, item)) == 1:
            return fits[0]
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


def check_code_model(model: HashModel, named: str, items: Sequence[Raw]) -> None:
    """Raise if any item is a code, and the request's model is not of this code space."""
    if code_space_of(named) != model.code_space and any(item.kind == "code" for item in items):
        raise FailedPreconditionError(
            f"the collection holds codes of the model {model.version}, but these come from "
            f"{named or 'an unnamed one (pass model=)'}"
        )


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
    function = model.function(modality)
    if item.kind == "vector":
        vector = wire.read_array(item.content, "<f4", "the vector")
        if len(vector) != function.n_features or not np.isfinite(vector).all():
            raise InvalidInputError(
                f"a {modality!r} vector must be {function.n_features} finite numbers; "
                f"this one has {len(vector)}, {np.isfinite(vector).sum()} of them finite"
            )
        return Raw("vector", vector)
    # A text must never reach an extractor that would take it for the path of a local file.
    extractor = function.extractor
    if extractor is None or (extractor.medium == "text") != (item.kind == "text"):
        takes = model.modalities[modality]
        raise InvalidInputError(f"the modality {modality!r} takes {takes} items, not a {item.kind}")
    limits.PAYLOAD_BYTES.check(len(item.content))
    reading = extractor.read(item.content)
    extractor.check(reading)
    return Raw("reading", reading)


def encode(model: HashModel, modality: str, items: Sequence[Raw]) -> Queries:
    """Return weighted queries for items that were read. A bare code's bits all weigh 1."""
    width = code_bytes(model.code_bits)
    codes, weights = (
        np.empty((len(items), width), np.uint8),
        np.ones((len(items), 8 * width), np.uint8),
    )
    for kind in {item.kind for item in items}:
        rows = [row for row, item in enumerate(items) if item.kind == kind]
        contents = [items[row].content for row in rows]
        if kind == "code":
            for row, query in zip(rows, contents, strict=True):
                codes[row], weights[row] = (
                    query.codes,
                    1 if query.weights is None else query.weights,
                )
            continue
        function = model.function(modality)
        extractor = function.extractor if kind == "reading" else None
        features = np.array(contents) if extractor is None else extractor.matrix(contents)
        made = model.weigh(function.margins(features))
        codes[rows], weights[rows] = made.codes, np.asarray(made.weights)
    return Queries(codes, weights)
