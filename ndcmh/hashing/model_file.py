"""The model file: safetensors arrays and a JSON header. Nothing in it is ever executed.

The header describes each *part* (a modality, or what only training needs) and holds the digest of
every array. A model's version is its code space and the digest of its header, so a file may leave
whole parts out and still prove which version it is.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import safetensors.numpy
from scipy import sparse

from ndcmh.errors import InvalidInputError, NotFoundError
from ndcmh.features.audio import AudioFeatures
from ndcmh.features.image import ImageFeatures
from ndcmh.features.pretrained import PretrainedImage, PretrainedText
from ndcmh.features.text import TextFeatures
from ndcmh.features.two_tower import ImageTower, TextTower
from ndcmh.hashing.basis import Basis
from ndcmh.hashing.calibration import Calibration
from ndcmh.hashing.embedding_function import EmbeddingFunction
from ndcmh.hashing.hash_function import FeatureMap, HashFunction, KernelMachine, Projection
from ndcmh.hashing.score_function import ScoreFunction
from ndcmh.hashing.training_record import TrainingRecord

FORMAT = 2
READABLE_FORMATS = (1, 2)
TRAINING_PART = ""  # the part that fog nodes do without; no modality can have this name
# What reading a header of the wrong shape can raise.
HEADER_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)

# The dataclasses that a file may hold, by the name under which each is stored. These names and
# the classes' fields are the format, and never change. A class may gain a field with a default.
STORED_TYPES: dict[str, type] = {
    "HashFunction": HashFunction,
    "FeatureMap": FeatureMap,
    "KernelMachine": KernelMachine,
    "Projection": Projection,
    "ScoreFunction": ScoreFunction,
    "Calibration": Calibration,
    "Basis": Basis,
    "EmbeddingFunction": EmbeddingFunction,
    "ImageFeatures": ImageFeatures,
    "TextFeatures": TextFeatures,
    "AudioFeatures": AudioFeatures,
    "PretrainedImage": PretrainedImage,
    "PretrainedText": PretrainedText,
    "ImageTower": ImageTower,
    "TextTower": TextTower,
    "TrainingRecord": TrainingRecord,
}
_STORED_NAMES = {stored_type: name for name, stored_type in STORED_TYPES.items()}


def digest(text: str) -> str:
    """Return 12 hexadecimal digits that identify a header."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _checksum(array: np.ndarray) -> str:
    """Return an array's type, shape and SHA-256, as in "<f4 3,2 9a0f..."."""
    shape = ",".join(map(str, array.shape))
    return f"{array.dtype.str} {shape} {hashlib.sha256(array.ravel().data).hexdigest()}"


@dataclass(frozen=True)
class ModelFile:
    """A header, as text, and the arrays of some or all of its parts."""

    text: str
    arrays: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, metadata: Mapping[str, Any], parts: Mapping[str, Any]) -> Self:
        """Return the file that holds `parts`, with the JSON values of `metadata` in its header.

        A part is made of STORED_TYPES, dicts, dense or sparse arrays, and JSON values.
        """
        arrays: dict[str, np.ndarray] = {}
        descriptions = {}
        for number, (name, part) in enumerate(parts.items()):
            part_arrays: dict[str, np.ndarray] = {}
            value = _to_json(part, str(number), part_arrays)
            digests = {key: _checksum(array) for key, array in part_arrays.items()}
            descriptions[name] = {"value": value, "digests": digests}
            arrays |= part_arrays
        return cls(json.dumps({"format": FORMAT, **metadata, "parts": descriptions}), arrays)

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the model") -> Self:
        """Parse and verify a file, or raise InvalidInputError."""
        try:
            arrays = safetensors.numpy.load(data)
            # safetensors reads the metadata of a path, but not of bytes.
            header_bytes = int.from_bytes(data[:8], "little")
            container = json.loads(data[8 : 8 + header_bytes])
            version, text = container["__metadata__"]["ndcmh"].split(" ", 1)
        except (safetensors.SafetensorError, *HEADER_ERRORS):
            raise InvalidInputError(
                f"{name} is not an ndcmh model, or is cut short; `ndcmh train` writes one"
            ) from None
        file = cls(text, arrays)
        if not file._is_intact(version, name):
            raise InvalidInputError(f"{name} is damaged: its contents do not match their checksums")
        return file

    def _is_intact(self, version: str, name: str) -> bool:
        """Return whether the header matches `version`, and the arrays match the header.

        Raises:
            InvalidInputError: The header is intact, but of a format that this release cannot read.
        """
        try:
            file_format = self.header["format"]
            if self.version != version:
                return False
            if file_format in READABLE_FORMATS:
                expected = {}
                for part in self.parts:
                    expected.update(self._digests(part))
                return expected == {key: _checksum(array) for key, array in self.arrays.items()}
        except HEADER_ERRORS:
            return False
        raise InvalidInputError(
            f"{name} has format {file_format}, but this release reads formats up to {FORMAT}; "
            "upgrade ndcmh"
        )

    def to_bytes(self) -> bytes:
        """Return the file's contents."""
        return safetensors.numpy.save(dict(self.arrays), {"ndcmh": f"{self.version} {self.text}"})

    @cached_property
    def header(self) -> Any:
        return json.loads(self.text)

    @cached_property
    def version(self) -> str:
        return f"{self.header['code_space']}-{digest(self.text)}"

    @property
    def parts(self) -> list[str]:
        """The parts whose arrays are present."""
        return [part for part in self.header["parts"] if self._digests(part).keys() & self.arrays]

    def only(self, parts: Collection[str]) -> Self:
        """Return the same version with the arrays of `parts` alone."""
        if missing := set(parts) - set(self.parts):
            known = [part for part in self.parts if part != TRAINING_PART]
            raise NotFoundError(f"the model has no modality {min(missing)!r}; it has {known}")
        keys = [key for part in parts for key in self._digests(part)]
        return type(self)(self.text, {key: self.arrays[key] for key in keys})

    def part(self, name: str) -> Any:
        """Return a part as objects. A field that an older format lacks takes its default.

        A malformed header raises one of HEADER_ERRORS.
        """
        return _from_json(self.header["parts"][name]["value"], self.arrays)

    def _digests(self, part: str) -> dict[str, str]:
        return dict(self.header["parts"][part]["digests"])


def _to_json(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return the header's description of `value`, and add its arrays to `arrays` under `path`."""
    if isinstance(value, np.ndarray):
        arrays[path] = np.ascontiguousarray(value)
        return {"type": "array", "name": path}
    if sparse.issparse(value):
        type_name = "csr"
        members = {key: getattr(value, key) for key in ("data", "indices", "indptr", "shape")}
    elif is_dataclass(value):
        type_name = _STORED_NAMES[type(value)]
        members = {field.name: getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, Mapping):
        type_name = "dict"
        members = dict(value)
    else:
        return value
    descriptions = {
        key: _to_json(member, f"{path}.{position}", arrays)
        for position, (key, member) in enumerate(members.items())
    }
    return {"type": type_name, "fields": descriptions}


def _from_json(description: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the value that `_to_json` described."""
    if not isinstance(description, dict):
        return description
    type_name = description["type"]
    if type_name == "array":
        return arrays[description["name"]]
    members = {key: _from_json(member, arrays) for key, member in description["fields"].items()}
    if type_name == "dict":
        return members
    if type_name == "csr":
        stored = members["data"], members["indices"], members["indptr"]
        matrix = sparse.csr_array(stored, tuple(members["shape"]))
        matrix.check_format(full_check=True)  # SciPy's loops trust the indices
        return matrix
    return STORED_TYPES[type_name](**members)
