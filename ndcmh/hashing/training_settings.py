"""What the two training methods are given, and what they give back."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from ndcmh.core.arrays import Flags, Floats
from ndcmh.core.codes import check_count, check_width
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.hash_function import KernelFunction
from ndcmh.hashing.solver import TradeOffs
from ndcmh.hashing.tuning import KernelSettings, TunedKernel

PAPER_BITS = 32
DETAIL_BITS = 32
LENGTHS = (32, 96, 224, 480)  # with the detail bits, these make whole machine words
BITS_PER_LABEL_BIT = 5


class TrainingSettings(NamedTuple):
    """The checked arguments of `NDCMH`. Only the paper's method has `trade_offs`."""

    n_bits: int
    detail_bits: int
    trade_offs: TradeOffs | None
    n_neighbours: int
    max_iter: int
    kernels: Mapping[str, KernelSettings]


class Learned(NamedTuple):
    """The result of one method, before detail bits. `TrainingRecord` describes most fields.

    Attributes:
        codes: (n, n_bits) of -1/+1.
        moved: The share of those bits that Algorithm 1 changed from its start, if it ran.
    """

    functions: Mapping[str, KernelFunction]
    codes: Floats
    codebook: Floats
    counts: dict[str, Floats]
    kernels: Mapping[str, TunedKernel]
    objective: Sequence[float] = ()
    moved: float | None = None


def checked_trade_offs(given: TradeOffs | None, modalities: Collection[str]) -> TradeOffs:
    """Return the trade-offs, by default the usual ones, as floats; or raise InvalidInputError."""

    def checked(weight: object) -> float:
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise refusal
        return float(weight)

    refusal = InvalidInputError(
        f"trade_offs must be TradeOffs of 0 or more, with a ridge above 0, not {given!r}"
    )
    if given is None:
        return TradeOffs()
    if not isinstance(given, TradeOffs) or not checked(given.ridge):
        raise refusal
    others = map(checked, given[1:])
    if not isinstance(given.factorisation, Mapping):
        return TradeOffs(checked(given.factorisation), *others)
    if given.factorisation.keys() != set(modalities):
        raise InvalidInputError(
            f"factorisation must have a weight for each of {[*modalities]}, but names "
            f"{[*given.factorisation]}"
        )
    return TradeOffs({name: checked(given.factorisation[name]) for name in modalities}, *others)


def choose_lengths(
    n_bits: int | None, detail_bits: int | None, labels: Flags, *, paper: bool = False
) -> tuple[int, int]:
    """Return `n_bits` and `detail_bits`, with a default for each that is None.

    A length that is asked for is the whole length, unless detail bits are asked for too.
    """
    if detail_bits is None:
        detail_bits = DETAIL_BITS if n_bits is None and not paper else 0
    if n_bits is None:
        n_bits = PAPER_BITS if paper else suitable_length(labels)
    check_lengths(n_bits, detail_bits)
    return n_bits, detail_bits


def check_lengths(n_bits: int, detail_bits: int) -> None:
    """Raise InvalidInputError if a length is malformed, or the two pass the limit."""
    check_width(check_width(n_bits) + check_count("detail_bits", detail_bits, 0))


def suitable_length(labels: Flags) -> int:
    """Return the number of bits that the scores of (n, n_classes) `labels` need.

    It follows the labels' entropy, which grows with the classes and with the labels of an item.
    """
    shares = labels.sum(axis=0) / max(1, labels.any(axis=1).sum())
    entropy_bits = (entr(shares) + entr(1 - shares)).sum() / np.log(2)
    return next((n for n in LENGTHS if n >= BITS_PER_LABEL_BIT * entropy_bits), LENGTHS[-1])
