"""Checks and conversions for codes, weights and ids as callers give them."""

import hashlib
from collections.abc import Iterable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from ndcmh.core import limits
from ndcmh.core.arrays import Bytes, Ids
from ndcmh.errors import InvalidInputError

MAX_WEIGHT = 15


def check_count(name: str, value: object, least: int = 1) -> int:
    """Return `value` as an int, or raise if it is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < least:
        raise InvalidInputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_width(n_bits: object) -> int:
    """Return `n_bits` as an int, or raise if no code can have that width."""
    width = check_count("n_bits", n_bits)
    limits.CODE_BITS.check(width)
    return width


def code_bytes(n_bits: int) -> int:
    """Return the bytes that one packed code of `n_bits` takes."""
    return (n_bits + 7) // 8


def as_array(codes: ArrayLike) -> np.ndarray:
    """Return `numpy.asarray(codes)`, or raise InvalidInputError if its rows differ in length."""
    try:
        return np.asarray(codes)
    except ValueError:
        raise InvalidInputError("the rows must all have one length") from None


def pack_bits(bits: ArrayLike) -> Bytes:
    """Pack bits into codes, in `numpy.packbits` order.

    Args:
        bits: (n, n_bits) values that are all 0/1, all -1/+1, or booleans.

    Returns:
        (n, ceil(n_bits / 8)) uint8 codes, whose padding bits are zero.

    Raises:
        InvalidInputError: `bits` holds any other value, or its rows differ in length.
    """
    values = as_array(bits)
    ones = values == 1
    if not ((ones | (values == 0)).all() or (ones | (values == -1)).all()):
        raise InvalidInputError(
            f"bits must be all 0/1, all -1/+1 or booleans, but they hold {np.unique(values)[:6]}"
        )
    return np.ascontiguousarray(np.packbits(ones, axis=-1))


def as_codes(codes: ArrayLike, n_bits: int | None = None) -> Bytes:
    """Return contiguous packed codes, (n, ceil(n_bits / 8)) uint8.

    `codes` is packed already, or has one column per bit. A single code may be a vector.
    Without `n_bits`, uint8 input counts as packed and anything else as bits.
    """
    array = as_array(codes)
    if array.ndim == 1:
        array = array[None]
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.shape[1]:
        raise InvalidInputError(
            f"codes must be a numeric matrix with one row per item, not {array.dtype} {array.shape}"
        )
    if n_bits is None:
        return np.ascontiguousarray(array) if array.dtype == np.uint8 else pack_bits(array)
    width, n_bytes = array.shape[1], code_bytes(n_bits)
    is_one_packed_bit = n_bits == 1 and (array == 128).any()  # one column, whether packed or not
    if width == n_bits and not is_one_packed_bit:
        return pack_bits(array)
    if width != n_bytes:
        raise InvalidInputError(
            f"codes have {width} columns, but {n_bits}-bit codes have {n_bytes} (packed) or "
            f"{n_bits} (one per bit); encode them with the model that the table was built from"
        )
    packed = _as_bytes(array, 255, "packed codes")
    if n_bits % 8 and (packed[:, -1] & (0xFF >> (n_bits % 8))).any():
        raise InvalidInputError(
            f"codes have bits set past bit {n_bits}; the padding of the last byte must be zero"
        )
    return packed


def as_weights(weights: ArrayLike, codes: Bytes) -> Bytes:
    """Return per-bit weights as (n, 8 * n_bytes) uint8, with zeros for the padding bits."""
    array = np.atleast_2d(as_array(weights))
    n, n_bytes = codes.shape
    if array.ndim != 2 or len(array) != n or code_bytes(array.shape[1]) != n_bytes:
        raise InvalidInputError(
            f"weights have shape {array.shape}, but must have one row per query ({n}) "
            "and one column per bit"
        )
    padded = np.zeros((n, 8 * n_bytes), np.uint8)
    padded[:, : array.shape[1]] = _as_bytes(array, MAX_WEIGHT, "weights")
    return padded


def _as_bytes(array: np.ndarray, most: int, name: str) -> Bytes:
    if array.dtype.kind not in "iu":
        raise InvalidInputError(f"{name} must be integers from 0 to {most}, not {array.dtype}")
    fits_by_type = array.dtype == np.uint8 and most == 255
    if array.size and not fits_by_type and not 0 <= array.min() <= array.max() <= most:
        raise InvalidInputError(
            f"{name} must be from 0 to {most}, but range from {array.min()} to {array.max()}"
        )
    return np.ascontiguousarray(array, np.uint8)


def as_ids(ids: ArrayLike | Iterable[int]) -> Ids:
    """Return item ids as a contiguous uint64 vector, refusing what would wrap or round."""
    rule = "ids must be a sequence of whole numbers from 0 to 2**64 - 1"
    if isinstance(ids, np.ndarray) and ids.dtype != object:
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise InvalidInputError(f"{rule}, not {ids.dtype} {ids.shape}")
        if ids.dtype.kind == "i" and ids.size and ids.min() < 0:
            raise InvalidInputError(f"{rule}, but one is {ids.min()}")
        return np.ascontiguousarray(ids, np.uint64)
    if not isinstance(ids, Iterable) or isinstance(ids, str | bytes):
        raise InvalidInputError(f"{rule}, not {type(ids).__name__}")
    try:
        # NumPy alone would turn [0, 2**63] into floats, and 1.5 into 1.
        return np.fromiter((value.__index__() for value in ids), np.uint64)  # type: ignore[union-attr]
    except (AttributeError, TypeError, OverflowError) as error:
        raise InvalidInputError(f"{rule}: {error}") from None


def key_ids(keys: Iterable[str]) -> Ids:
    """Return the (n,) uint64 ids of string keys: their 8-byte BLAKE2b digests, little-endian.

    Raises:
        InvalidInputError: A key is not valid Unicode.
    """
    try:
        digests = b"".join(hashlib.blake2b(key.encode(), digest_size=8).digest() for key in keys)
    except UnicodeEncodeError as error:
        raise InvalidInputError(f"the key {error.object!r} is not valid Unicode") from None
    return np.frombuffer(digests, "<u8")
