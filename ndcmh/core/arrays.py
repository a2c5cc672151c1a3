"""The types of array that modules pass to each other, and turning other libraries' into them."""

from contextlib import suppress
from numbers import Number
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Ids: TypeAlias = NDArray[np.uint64]
Bitmap: TypeAlias = NDArray[np.uint64]  # a bit per row
Words: TypeAlias = NDArray[np.uint32]  # row or tag numbers
Distances: TypeAlias = NDArray[np.uint16]
Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]

# One row per item, as a NumPy array or a SciPy sparse array. SciPy carries no type information.
Matrix: TypeAlias = Any

_NUMERIC_CELLS = (Number, np.ndarray, list)
_Number = TypeVar("_Number", bound=np.integer[Any])


def distinct(values: NDArray[_Number]) -> NDArray[_Number]:
    """Return the distinct values in order, far faster than `numpy.unique`, which hashes them."""
    if len(values) < 2:
        return values
    ordered = np.sort(values)
    is_new = np.ones(len(values), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return ordered if is_new.all() else ordered[is_new]


def as_numpy(rows: Any) -> Any:
    """Return a tensor, a data frame or a column as a NumPy array, and anything else as it is.

    A tensor may be on a GPU, be of half precision, or have a gradient. A column whose cells are
    vectors of one length becomes a matrix.
    """
    if hasattr(rows, "detach"):
        tensor = rows.detach().cpu()
        is_half = tensor.is_floating_point() and tensor.element_size() < 4
        return np.asarray(tensor.float() if is_half else tensor)  # NumPy has no bfloat16
    if isinstance(rows, np.generic) or not hasattr(rows, "__array__"):
        return rows
    array = np.asarray(rows)
    if array.dtype == object and array.size and isinstance(array.flat[0], _NUMERIC_CELLS):
        with suppress(ValueError):  # they differ in length, which the caller reports in its terms
            return np.array(array.tolist())
    return array
