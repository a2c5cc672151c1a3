"""Decoding and checking one item, and estimating the memory that this takes."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ndcmh.core import limits
from ndcmh.core.codes import code_bytes
from ndcmh.core.query import Queries
from ndcmh.encoding.inputs import EMPTY_ITEM, Input
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.features.network_extractor import Lookup, NetworkExtractor
from ndcmh.features.text import TextFeatures
from ndcmh.hashing.model import HashModel
from ndcmh.protocol import wire
from ndcmh.protocol.status import error_message
from ndcmh.v1.fog_pb2 import Words
from ndcmh.v1.types_pb2 import Error

INLINE_CHARACTERS = 2000  # a longer text is read in a thread
MOST_IGNORED_WORDS = 20
MARGIN_BYTES_PER_BIT = 20  # a float32 margin, and the copies that weighing makes of it


class ItemReader:
    """Reads items for one modality of a model, which may be "" if they are all codes.

    Unless the search is `plain`, a bare code of a model with a basis becomes a weighted query.

    Attributes:
        storing: Whether the items are being indexed. Only those may be cached.
        network: The modality's extractor, if it is a network.
    """

    def __init__(
        self, model: HashModel, modality: str, *, storing: bool, plain: bool = False
    ) -> None:
        self._model = model
        self._modality = modality
        function = model.functions.get(modality)
        self._extractor = function.extractor if function else None
        self.storing = storing
        # Hamming distance ranks poorly among codes that stand for vectors.
        self._weighs_codes = model.has_basis and not storing and not plain
        self.network = self._extractor if isinstance(self._extractor, NetworkExtractor) else None
        self._kind = "text" if self._extractor and self._extractor.medium == "text" else "file"
        self._margin_bytes = MARGIN_BYTES_PER_BIT * model.code_bits
        self._bytes_by_length: dict[int, int] = {}  # of ASCII texts, where nothing else matters

    def kept_bytes(self, item: Input) -> int:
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

    def working_bytes(self, item: Input) -> int:
        """Return what reading a text or a file takes for a while, beyond its `kept_bytes`."""
        extractor = self._extractor_for(item.kind)
        if self.network:
            return self.network.preparing_bytes(item.content)
        return extractor.memory_needed(item.content) - extractor.reading_bytes(item.content)

    def is_slow(self, item: Input) -> bool:
        """Return whether reading `item` would hold up an event loop."""
        if item.kind != "text":
            return item.kind == "file"
        return len(item.content) > INLINE_CHARACTERS or self.network is not None

    def read(self, item: Input) -> Input | Error:
        """Return `item` ready for `encode`, or what is wrong with it.

        An item for a network comes back as a "lookup", which `finish` needs the vector of.
        """
        kind, content = item
        try:
            if kind == "code":
                return Input("code", self._read_code(content))
            if kind == "vector":
                return Input("vector", self._read_vector(content))
            if not kind:
                raise InvalidInputError(EMPTY_ITEM)
            extractor = self._extractor_for(kind)
            if self.network and self.storing:
                return Input("lookup", self.network.look_up(content))
            if self.network:
                return Input("lookup", Lookup(None, prepared=self.network.prepare(content)))
            return self.finish(extractor.read(content))
        except InvalidInputError as error:
            return error_message(error)

    def finish(self, reading: Any) -> Input | Error:
        """Return the extractor's reading ready for `encode`, or why it cannot be used."""
        try:
            self._extractor_for(self._kind).check(reading)
        except InvalidInputError as error:
            return error_message(error)
        return Input("reading", reading)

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
        if self._weighs_codes and len(content) == width:
            return self._model.queries_from_codes(code)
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


def ignored_words(
    model: HashModel, modality: str, readings: Mapping[int, Input]
) -> dict[int, Words]:
    """Return the words that the model does not know, of each text that has any."""
    function = model.functions.get(modality)
    if function is None or not isinstance(function.extractor, TextFeatures):
        return {}
    return {
        row: Words(words=words[:MOST_IGNORED_WORDS])
        for row, (kind, reading) in readings.items()
        if kind == "reading" and (words := function.extractor.ignored_in(reading))
    }
