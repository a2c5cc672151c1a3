"""Names for the types of array that modules pass to each other."""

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

_Number = TypeVar("_Number", bound=np.integer[Any])


def distinct(values: NDArray[_Number]) -> NDArray[_Number]:
    """Return the distinct values in order, far faster than `numpy.unique`, which hashes them."""
    if len(values) < 2:
        return values
    ordered = np.sort(values)
    is_new = np.ones(len(values), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return ordered if is_new.all() else ordered[is_new]
