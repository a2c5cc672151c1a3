"""HashModel: what a fog node needs to turn items into codes."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from ndcmh.core.arrays import Bytes, Floats, Matrix
from ndcmh.core.codes import MAX_WEIGHT, check_width
from ndcmh.core.files import replacing
from ndcmh.core.media import Medium
from ndcmh.core.query import Queries
from ndcmh.errors import InvalidInputError
from ndcmh.features.views import count_rows, extract
from ndcmh.hashing.hash_function import HashFunction
from ndcmh.hashing.model_file import HEADER_ERRORS, TRAINING_PART, ModelFile

# The root mean square of a query's detail weights; its most confident label bit weighs MAX_WEIGHT.
DETAIL_WEIGHT = 4.0


class HashModel:
    """The trained hash functions of each modality. It needs neither scikit-learn nor numba.

    Attributes:
        n_bits: The bits trained on labels. `detail_bits` follow them, making `code_bits`.
        code_space: Shared by the models whose codes can be compared: a fit and its descendants.
        version: The code space, "-" and a digest.
        parent: The version that this one was updated or shrunk from, or "".
        functions: The `HashFunction` of each modality.
    """

    def __init__(self, file: ModelFile, name: str = "the model") -> None:
        self.file = file
        self.version = file.version
        header = file.header
        try:
            self.n_bits, self.detail_bits = int(header["n_bits"]), int(header["detail_bits"])
            self.code_bits = check_width(self.n_bits + self.detail_bits)
            self.code_space, self.parent = str(header["code_space"]), str(header["parent"])
            self.functions: dict[str, HashFunction] = {
                part: file.part(part) for part in file.parts if part != TRAINING_PART
            }
            # Encoding one row proves that the arrays' shapes fit, and fills the caches.
            for function in self.functions.values():
                function.margins(np.zeros((1, function.n_features))).reshape(self.code_bits)
                if function.extractor is not None:
                    function.check_columns(function.extractor.matrix([]))
        except HEADER_ERRORS as error:
            raise InvalidInputError(f"{name} is not a usable ndcmh model: {error!r}") from None

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the model") -> Self:
        """Read a model file's contents. A damaged or foreign one raises InvalidInputError."""
        return cls(ModelFile.from_bytes(data, name), name)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model file. A damaged or foreign one raises InvalidInputError."""
        return cls.from_bytes(Path(path).read_bytes(), str(path))

    def to_bytes(self) -> bytes:
        """Return the contents of the model's file."""
        return self.file.to_bytes()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's file, atomically."""
        with replacing(path) as temporary:
            temporary.write_bytes(self.to_bytes())

    def fog_bytes(self, *modalities: str) -> int:
        """Return the bytes that a fog node fetches to serve `modalities`; by default, all."""
        return len(self.file.only(modalities or self.functions).to_bytes())

    def __repr__(self) -> str:
        return f"<HashModel {self.version}: {self.code_bits} bits for {', '.join(self.functions)}>"

    @property
    def modalities(self) -> dict[str, Medium]:
        """What each modality takes: "image", "text", "audio" or "vector"."""
        return {
            name: "vector" if function.extractor is None else function.extractor.medium
            for name, function in self.functions.items()
        }

    def function(self, modality: str) -> HashFunction:
        """Return the hash functions of `modality`."""
        if modality not in self.functions:
            raise InvalidInputError(
                f"the model has no modality {modality!r}; it has {list(self.functions)}"
            )
        return self.functions[modality]

    def features(self, modality: str, items: Any, *, checked: bool = False) -> Matrix:
        """Return the (n, d) features of `items`, which every other method takes in their place.

        With `checked`, an item that gives a search nothing to go by, such as a text with no known
        word, raises InvalidInputError. See `encode` for the rest.
        """
        return extract(modality, items, self.function(modality).extractor, checked=checked)

    def margins(self, modality: str, items: Any, *, checked: bool = False) -> Floats:
        """Return (n, code_bits) decision values, positive where a bit is set. See `features`."""
        return self.function(modality).margins(self.features(modality, items, checked=checked))

    def encode(self, modality: str, items: Any) -> Bytes:
        """Return packed codes, (n, ceil(code_bits / 8)) uint8 in `numpy.packbits` order.

        Args:
            modality: The name of one of the views that the model was trained on.
            items: An (n, d) matrix of features or, if the modality was trained on raw items, a
                list of texts, paths, files' bytes or PIL images.

        Raises:
            InvalidInputError: The modality is unknown, the features have a wrong width or NaN, a
                file is broken, or a text has no known word.
        """
        return np.packbits(self.margins(modality, items, checked=True) > 0, axis=1)

    def encode_queries(self, modality: str, items: Any) -> Queries:
        """Return the codes of `encode` with a weight from 0 to 15 for each bit.

        Weighted queries rank better than plain codes. Arguments and errors are those of `encode`.
        """
        return self.weigh(self.margins(modality, items, checked=True))

    def encode_jointly(self, views: Mapping[str, Any]) -> Bytes:
        """Return one code per item from several of its views, by adding their margins."""
        count_rows(views, min_views=1)
        margins = np.sum([self.margins(name, view) for name, view in views.items()], axis=0)
        return np.packbits(margins > 0, axis=1)

    def weigh(self, margins: Floats) -> Queries:
        """Turn (n, code_bits) margins into queries whose weights grow with each margin's size."""
        weights = np.zeros((len(margins), 8 * math.ceil(self.code_bits / 8)), np.uint8)
        confidence = np.abs(margins)
        label_bits = confidence[:, : self.n_bits]
        label_bits *= MAX_WEIGHT / np.maximum(label_bits.max(axis=1, keepdims=True), 1e-20)
        if self.detail_bits:
            details = confidence[:, self.n_bits :]
            lengths = np.linalg.norm(details, axis=1, keepdims=True)
            details *= DETAIL_WEIGHT * self.detail_bits**0.5 / np.maximum(lengths, 1e-20)
        weights[:, : self.code_bits] = np.minimum(confidence + 0.5, MAX_WEIGHT)
        return Queries(np.packbits(margins > 0, axis=1), weights)
