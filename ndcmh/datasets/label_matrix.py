"""A NumPy matrix of label flags that knows the class of each column."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ndcmh.core.arrays import Flags
from ndcmh.core.labels import Labels, Positions


class LabelMatrix(np.ndarray[Any, np.dtype[Any]]):
    """An (items, classes) matrix whose `classes` name its columns.

    The names follow their columns through indexing, copying, `astype`, pickling, element-wise
    operations and the joining of rows. Any other operation may move columns, so its result has
    no names: it is a plain array, or its `classes` are None. Writing in place changes flags, and
    leaves the names where they are.
    """

    classes: tuple[str, ...] | None

    def __array_finalize__(self, source: Any) -> None:
        self.classes = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # an operation in place
            return self
        array = np.asarray(array)
        if return_scalar:
            return array[()]
        is_element_wise = context is not None and context[0].signature is None
        if not is_element_wise or array.shape != self.shape:
            return array
        operands = [each for each in context[1] if isinstance(each, LabelMatrix)]
        return _named(array, _common_classes(operands))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function in (np.concatenate, np.vstack) and args and result.shape[1:] == self.shape[1:]:
            return _named(result, _common_classes(args[0]))
        return np.asarray(result) if isinstance(result, LabelMatrix) else result

    def __getitem__(self, key: Any) -> Any:
        selected = np.asarray(self)[key]
        if self.classes is None or np.ndim(selected) != 2:
            return selected
        indices = key if isinstance(key, tuple) else (key,)
        if len(indices) > 2 or any(index is None or np.ndim(index) > 1 for index in indices):
            return selected
        if len(indices) == 1:
            return _named(selected, self.classes)
        return _named(selected, tuple(np.array(self.classes, object)[indices[1]]))

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        return _named(np.asarray(self).copy(*args, **kwargs), self.classes)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return _named(np.asarray(self).astype(*args, **kwargs), self.classes)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _named, (np.asarray(self), self.classes)


def label_matrix(labels: Labels) -> Flags:
    """Return the flags of `labels`, which carry the classes' names if there are any."""
    is_named = not isinstance(labels.classes, Positions)
    return _named(labels.matrix, labels.classes if is_named else None)


def _named(array: Any, classes: tuple[str, ...] | None) -> Flags:
    if classes is None:
        return np.asarray(array)
    matrix: LabelMatrix = array.view(LabelMatrix)
    matrix.classes = classes
    return matrix


def _common_classes(matrices: Sequence[Any]) -> tuple[str, ...] | None:
    """Return the names that all of `matrices` have for their columns, or None if they differ."""
    distinct = {getattr(matrix, "classes", None) for matrix in matrices}
    return distinct.pop() if len(distinct) == 1 else None
