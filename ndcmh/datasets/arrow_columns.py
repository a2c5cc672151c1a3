"""Columns that stay in Arrow's memory until they are used. Importing this module loads Arrow."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ndcmh.core.arrays import Floats

HEAD_CELLS = 4  # that can be looked at without converting the whole column


class ArrowColumn(Sequence[Any]):
    """A column of a Table. Text has no outer spaces, and empty text and NaN are None."""

    def __init__(self, array: pa.ChunkedArray) -> None:
        self.array = _plain(array)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Any) -> Any:
        return self.cells[rows]

    def __iter__(self) -> Iterator[Any]:
        yield from self._head
        if len(self) > HEAD_CELLS:
            yield from islice(self.cells, HEAD_CELLS, None)

    @cached_property
    def _head(self) -> list[Any]:
        return _to_list(self.array.slice(0, HEAD_CELLS))

    @cached_property
    def cells(self) -> list[Any]:
        """All cells as Python values."""
        return _to_list(self.array)

    def numbers(self) -> Floats | None:
        """Return the (n, d) numbers, or None unless every cell holds a number, or d of them."""
        values = self.array
        while _is_list(values.type) and not values.null_count:  # nested, as (n, 1, d) is
            lengths = pc.min_max(pc.list_value_length(values)).as_py()
            if lengths["min"] != lengths["max"] or not lengths["min"]:
                return None
            values = pc.list_flatten(values)
        is_numeric = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
        if values.null_count or not is_numeric:
            return None
        matrix = values.to_numpy().reshape(len(self), -1)
        return np.asarray(matrix, np.result_type(matrix.dtype, np.float32))


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _plain(array: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _plain(array.cast(kind.value_type))
    # Python's own times cannot hold nanoseconds.
    if pa.types.is_temporal(kind) or pa.types.is_string_view(kind):
        return _plain(array.cast(pa.large_string()))
    if pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}:
        # A picture or a sound, as Hugging Face stores one.
        contents = pc.struct_field(array, "bytes")
        if contents.null_count == len(array):
            return _plain(pc.struct_field(array, "path"))
        return contents
    if not _is_text(kind):
        return array
    stripped = pc.utf8_trim_whitespace(array)
    is_empty = pc.equal(pc.binary_length(stripped), 0)
    return pc.if_else(is_empty, None, stripped) if pc.any(is_empty).as_py() else stripped


def _to_list(array: pa.ChunkedArray) -> list[Any]:
    if _is_text(array.type):
        return array.to_numpy().tolist()  # type: ignore[no-any-return]
    cells: list[Any] = array.to_pylist()
    if pa.types.is_floating(array.type):
        return [cell if cell == cell else None for cell in cells]  # NaN is unequal to itself
    return cells
