"""The arguments of a search: query codes, their weights, and which hits count."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ndcmh.core.arrays import Bytes, Floats
from ndcmh.core.codes import as_codes, as_weights, check_count
from ndcmh.core.unicode import composed
from ndcmh.errors import InvalidInputError

DEFAULT_K = 10


def as_tags(tags: str | Iterable[str]) -> tuple[str, ...]:
    """Return one tag, or several, as a tuple, with their accents composed."""
    listed = (tags,) if isinstance(tags, str) or not isinstance(tags, Iterable) else tuple(tags)
    if not all(isinstance(tag, str) for tag in listed):
        raise InvalidInputError(f"tags must be strings, not {tags!r}")
    return tuple(map(composed, listed))


@dataclass(frozen=True)
class TagFilter:
    """A condition on an item's tags. Each argument is a tag or several, and all three must hold.

    Attributes:
        all_of: The item has every one of these.
        any_of: The item has at least one of these. None sets no condition, but an empty list,
            like an empty allow-list, matches nothing.
        none_of: The item has none of these.

    Raises:
        InvalidInputError: A tag is not a string.
    """

    all_of: Sequence[str] = ()
    any_of: Sequence[str] | None = None
    none_of: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "all_of", as_tags(self.all_of))
        object.__setattr__(self, "none_of", as_tags(self.none_of))
        if self.any_of is not None:
            object.__setattr__(self, "any_of", as_tags(self.any_of))

    @property
    def tags(self) -> tuple[str, ...]:
        """Every tag that is named."""
        return (*self.all_of, *(self.any_of or ()), *self.none_of)


Where = TagFilter | str | Sequence[str] | None


def as_filter(where: Where) -> TagFilter | None:
    """Return `where` as a filter. Plain tags must all be present."""
    return where if where is None or isinstance(where, TagFilter) else TagFilter(where)


class Scope(NamedTuple):
    """Which hits count: the nearest `k` (None for all) within `radius` that match `where`."""

    k: int | None = DEFAULT_K
    radius: int | None = None
    where: TagFilter | None = None

    @classmethod
    def of(cls, k: int | None = None, radius: int | None = None, where: Where = None) -> Self:
        """Check a caller's arguments. `k` defaults to 10, or to every hit if there is a radius."""
        if k is None and radius is None:
            k = DEFAULT_K
        return cls(
            None if k is None else check_count("k", k),
            None if radius is None else check_count("radius", radius, 0),
            as_filter(where),
        )


@dataclass(frozen=True, slots=True)
class Queries:
    """A batch of queries.

    Attributes:
        codes: Packed, (n, n_bytes).
        weights: (n, 8 * n_bytes), or None for plain queries.
        score_line: (n, 2) float32, if a model made the queries. A hit's score is the first number
            less the second times its distance.
    """

    codes: Bytes
    weights: Bytes | None = None
    score_line: Floats | None = None

    @classmethod
    def of(
        cls, codes: "ArrayLike | Queries", weights: ArrayLike | None, n_bits: int | None
    ) -> Self:
        """Check a caller's codes and weights against a table of `n_bits`, if that is known."""
        score_line = None
        if isinstance(codes, Queries):
            if weights is None:
                weights, score_line = codes.weights, codes.score_line
            codes = codes.codes
        packed = as_codes(codes, n_bits)
        return cls(packed, None if weights is None else as_weights(weights, packed), score_line)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join batches that are all plain or all weighted. Scores stay if they all have them."""
        if len(parts) == 1:
            return parts[0]
        weights = [part.weights for part in parts if part.weights is not None]
        lines = [part.score_line for part in parts if part.score_line is not None]
        return cls(
            np.concatenate([part.codes for part in parts]),
            np.concatenate(weights) if weights else None,
            np.concatenate(lines) if len(lines) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        score_line = None if self.score_line is None else self.score_line[rows]
        return type(self)(self.codes[rows], weights, score_line)
