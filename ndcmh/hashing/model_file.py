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

FORMAT = 2
READABLE_FORMATS = (1, 2)
TRAINING = ""  # the part that fog nodes do without; no modality can have this name
# What using a header of the wrong shape can raise.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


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
    def of(cls, facts: Mapping[str, Any], parts: Mapping[str, Any]) -> Self:
        """Describe `parts`, which are nests of dataclasses, dicts, arrays and JSON values."""
        arrays: dict[str, np.ndarray] = {}
        described = {}
        for number, (name, part) in enumerate(parts.items()):
            own: dict[str, np.ndarray] = {}
            described[name] = {"value": _flatten(part, str(number), own)}
            described[name]["digests"] = {key: _checksum(array) for key, array in own.items()}
            arrays |= own
        return cls(json.dumps({"format": FORMAT, **facts, "parts": described}), arrays)

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the model") -> Self:
        """Parse and verify a file, or raise InvalidInputError."""
        try:
            arrays = safetensors.numpy.load(data)
            outer = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            version, text = outer["__metadata__"]["ndcmh"].split(" ", 1)
        except (safetensors.SafetensorError, *MALFORMED):
            raise InvalidInputError(
                f"{name} is not an ndcmh model, or is cut short; `ndcmh train` writes one"
            ) from None
        file = cls(text, arrays)
        if not file._is_whole(version, name):
            raise InvalidInputError(f"{name} is damaged: its contents do not match their checksums")
        return file

    def _is_whole(self, version: str, name: str) -> bool:
        try:
            if self.header["format"] in READABLE_FORMATS or self.version != version:
                promised = {k: v for part in self.parts for k, v in self._digests(part).items()}
                found = {key: _checksum(array) for key, array in self.arrays.items()}
                return self.version == version and found == promised
        except MALFORMED:
            return False
        raise InvalidInputError(
            f"{name} has format {self.header['format']}, but this release reads formats up to "
            f"{FORMAT}; upgrade ndcmh"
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
            known = [part for part in self.parts if part != TRAINING]
            raise NotFoundError(f"the model has no modality {min(missing)!r}; it has {known}")
        keys = [key for part in parts for key in self._digests(part)]
        return type(self)(self.text, {key: self.arrays[key] for key in keys})

    def part(self, name: str, classes: Collection[type] = ()) -> Any:
        """Rebuild a part, which may contain only the dataclasses listed in `classes`.

        A field that an older format lacks takes its dataclass's default.
        """
        known = {kind.__name__: kind for kind in classes}
        return _rebuild(self.header["parts"][name]["value"], self.arrays, known)

    def _digests(self, part: str) -> dict[str, str]:
        return dict(self.header["parts"][part]["digests"])


def _flatten(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[path] = np.ascontiguousarray(value)
        return {"type": "array", "name": path}
    if sparse.issparse(value):
        kind = "csr"
        members = {key: getattr(value, key) for key in ("data", "indices", "indptr", "shape")}
    elif is_dataclass(value):
        kind, members = (
            type(value).__name__,
            {f.name: getattr(value, f.name) for f in fields(value)},
        )
    elif isinstance(value, Mapping):
        kind, members = "dict", dict(value)
    else:
        return value
    flat = {k: _flatten(v, f"{path}.{i}", arrays) for i, (k, v) in enumerate(members.items())}
    return {"type": kind, "fields": flat}


def _rebuild(flat: Any, arrays: Mapping[str, np.ndarray], known: Mapping[str, type]) -> Any:
    if not isinstance(flat, dict):
        return flat
    if flat["type"] == "array":
        return arrays[flat["name"]]
    members = {key: _rebuild(value, arrays, known) for key, value in flat["fields"].items()}
    if flat["type"] == "csr":
        stored = members["data"], members["indices"], members["indptr"]
        matrix = sparse.csr_array(stored, tuple(members["shape"]))
        matrix.check_format(full_check=True)  # SciPy's loops trust the indices
        return matrix
    return members if flat["type"] == "dict" else known[flat["type"]](**members)
