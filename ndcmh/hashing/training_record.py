"""What a model file keeps for training alone."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndcmh.core.arrays import Bytes, Floats
from ndcmh.core.labels import Positions, as_classes


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """How a model was trained, and all that an update needs besides the hash functions."""

    codes: Bytes  # of the rows last trained on, packed
    class_names: Bytes  # JSON, in an array so that it stays out of what a fog node fetches
    codebook: Floats  # (classes, outputs): what the machines should give for each class
    counts: dict[str, Floats]  # by modality: the rows that each support vector stands for
    kernels: dict[str, dict[str, Any]]  # by modality: the fields of `tuning.TunedKernel`
    objective: Floats  # empty unless Algorithm 1 ran
    trade_offs: dict[str, Any]  # empty unless they were asked for
    n_neighbours: int
    max_iter: int
    classes_are_named: bool | None = None  # None in format 1

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names, or their Positions.

        In format 1, "0" to "n - 1" could be either. They count as positions, so that an update
        with named classes is refused and not mismatched.
        """
        names = as_classes(json.loads(self.class_names.tobytes()))
        positions = Positions.of(len(names))
        return positions if names == positions and not self.classes_are_named else names


def pack_class_names(classes: Sequence[str]) -> Bytes:
    """Return `classes` in the form that a record holds."""
    return np.frombuffer(json.dumps(list(classes)).encode(), np.uint8)


def pack_learned_codes(label_bits: Floats, detail_margins: Floats) -> Bytes:
    """Pack (n, n_bits) codes of -1/+1, followed by the signs of (n, detail_bits) margins."""
    return np.packbits(np.hstack([label_bits, detail_margins]) > 0, axis=1)
