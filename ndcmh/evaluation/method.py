"""The one interface between a retrieval method and the protocols that measure it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core import progress
from ndcmh.core.arrays import Floats, Matrix
from ndcmh.datasets.dataset import Subset
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.estimator import NDCMH

# From a modality's name and its features to codes, weighted queries or real-valued embeddings.
Encode = Callable[[str, Matrix], Any]

PLAIN, WEIGHTED, REAL = KINDS = ("plain", "weighted", "real-valued")


@dataclass(frozen=True)
class Trained:
    """A method after training.

    Plain queries are codes, in any form that `rank_codes` takes. Those of another kind rank by
    cosine if they are floating-point.

    Attributes:
        encode: Gives items the form in which they are stored.
        ask: Gives queries their form, for each of the KINDS that the method has.
        learned: The training items' codes, if the method learns them along with its functions.
        encode_jointly: Gives one code to all of an item's views, if the method can.
        objective: Its value after each iteration.
    """

    encode: Encode
    ask: Mapping[str, Encode]
    learned: Any = None
    encode_jointly: Callable[[Mapping[str, Matrix]], Any] | None = None
    objective: Sequence[float] = ()

    def __post_init__(self) -> None:
        if not self.ask or not set(self.ask) <= set(KINDS):
            raise InvalidInputError(f"the keys of ask must be among {KINDS}, not {[*self.ask]}")


Train = Callable[[Subset, int, int], Trained]


class Method(NamedTuple):
    """`train` takes training features, a code length and a seed. Some methods have no length."""

    name: str
    train: Train
    has_length: bool = True
    needs_labels: bool = True


def without_progress() -> AbstractContextManager[None]:
    """Return a context for one fit of many, whose own stages would only clutter the display."""
    return progress.listening(lambda name, total: lambda steps: None)


def by_sign(margins: Callable[[str, Matrix], Floats], latent: Floats | None = None) -> Trained:
    """Return the method whose bits are the signs of `margins`; `latent` gives learned codes."""

    def encode(modality: str, features: Matrix) -> Any:
        return np.asarray(margins(modality, features)) > 0

    return Trained(encode, {PLAIN: encode}, None if latent is None else np.asarray(latent) > 0)


def as_trained(model: NDCMH) -> Trained:
    """Return a fitted NDCMH behind the interface."""
    ask: dict[str, Encode] = {PLAIN: model.encode, WEIGHTED: model.encode_queries}
    return Trained(model.encode, ask, model.codes_, model.model_.encode_jointly, model.objective_)
