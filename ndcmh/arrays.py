"""Names for the kinds of array that cross module borders."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Ids: TypeAlias = NDArray[np.uint64]
Distances: TypeAlias = NDArray[np.uint16]
Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]

# One row per item, as a NumPy array or a SciPy sparse array. SciPy carries no type information.
Matrix: TypeAlias = Any
