"""How callers name items: by id, or by a string key."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ndcmh.core.arrays import Ids
from ndcmh.core.codes import as_ids, key_ids
from ndcmh.errors import InvalidInputError

Names: TypeAlias = ArrayLike | Sequence[str]  # items' ids, or their keys


def ids_and_keys(names: Names) -> tuple[Ids, list[str] | None]:
    """Return the ids that `names` are or stand for, and the keys if they are strings."""
    listed: Any = names
    if isinstance(names, str | int | np.integer):
        listed = [names]
    elif hasattr(names, "__array__") and (array := np.asarray(names)).dtype.kind in "UOT":
        listed = array.tolist()  # an array of strings, or a data frame's column of them
    are_keys = isinstance(listed, list | tuple) and len(listed) > 0 and isinstance(listed[0], str)
    if not are_keys:
        return as_ids(listed), None
    if not all(isinstance(name, str) and name for name in listed):
        raise InvalidInputError("keys must all be strings, and not empty")
    return key_ids(listed), list(listed)
