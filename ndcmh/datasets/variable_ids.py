"""The variable that names a feature set's items, if it has one."""

from typing import Any

import numpy as np

from ndcmh.datasets.cells import as_name
from ndcmh.datasets.paths import as_key
from ndcmh.datasets.variable_roles import Variable
from ndcmh.errors import InvalidInputError

_ID_NAMES = ("id", "ids", "key", "keys", "paths", "image_paths", "files", "filenames", "file_names")


def choose_ids(
    arrays: dict[str, Any], views: dict[str, Variable], n_items: int, option: str | None
) -> str | None:
    """Return the variable that names the items: the option's, or strings called ids or paths."""

    def names_each_item(name: str) -> bool:
        array = arrays.get(name)
        if not (isinstance(array, np.ndarray) and n_items in array.shape):
            return False
        return array.size == len(set(as_ids(array))) == n_items

    if option is None:
        taken = {name for view in views.values() for name in view.names}
        found = [name for name in arrays if name.lower() in _ID_NAMES and name not in taken]
        strings = [name for name in found if arrays[name].dtype.kind == "U"]
        return next(filter(names_each_item, strings), None)
    if option and not names_each_item(option):
        raise InvalidInputError(
            f"the ids must be a variable of {n_items:,} distinct values, which {option!r} is not; "
            f"there are {[*arrays]}"
        )
    return option or None


def as_ids(array: Any) -> list[str]:
    """Return a vector of strings or numbers as keys."""
    return [as_key(as_name(value)) for value in array.ravel().tolist()]
