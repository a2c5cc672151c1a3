"""Columns that stay in Arrow's memory until they are used. Importing this module loads Arrow."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ndcmh.core.arrays import Flags, Floats, Ints
from ndcmh.datasets.cells import PlainText

MOST_CELLS_AT_ONCE = 65_536


class ArrowColumn(Sequence[Any]):
    """A column of a Table. Text has no outer spaces, and empty text and NaN are None."""

    def __init__(self, array: pa.ChunkedArray) -> None:
        self.array = _plain(array)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Any) -> Any:
        return self.cells[rows]

    def __iter__(self) -> Iterator[Any]:
        """Convert a few cells at first, since most callers want no more."""
        start = 0
        while start < len(self):
            size = min(max(start, 1), MOST_CELLS_AT_ONCE)
            yield from _to_list(self.array.slice(start, size))
            start += size

    @property
    def is_filled(self) -> bool:
        """Whether it is certain that no cell is None."""
        return not self.array.null_count and not pa.types.is_floating(self.array.type)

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

    def groups(self) -> Ints | None:
        """Number the distinct cells as they appear, or return None if the cells are lists."""
        if pa.types.is_nested(self.array.type) or pa.types.is_null(self.array.type):
            return None
        encoded = pc.dictionary_encode(self.array, null_encoding="encode")
        return np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])

    def plain_texts(self, plain: PlainText) -> tuple[list[Any], Ints] | None:
        """Return each text after the prefix, and the rows that are not plain, if this is text."""
        array = self.array
        if not _is_text(array.type):
            return None
        is_odd = np.concatenate([_have_marks(chunk, plain.marks) for chunk in array.chunks])
        if array.null_count:
            is_odd |= pc.is_null(array).to_numpy()
        if plain.is_absolute is not None:
            is_odd |= pc.starts_with(array, "/").to_numpy() != plain.is_absolute
        if plain.prefix:
            prefix, nothing = (pa.scalar(text, array.type) for text in (plain.prefix, ""))
            chunks = (pc.binary_join_element_wise(prefix, each, nothing) for each in array.chunks)
        else:
            chunks = array.chunks
        texts = []
        for chunk in chunks:
            texts += chunk.to_pylist()
        return texts, np.flatnonzero(is_odd)

    def take(self, rows: Sequence[int]) -> list[Any]:
        """Return some cells, without converting the others."""
        return _to_list(self.array.take(pa.array(rows, pa.int64()))) if rows else []


def _text_bytes(chunk: pa.Array) -> tuple[Ints, np.ndarray]:
    """Return the n + 1 offsets of the texts, and the bytes that they are offsets into."""
    _, offsets, data = chunk.buffers()
    width = np.int32 if pa.types.is_string(chunk.type) else np.int64
    starts = np.frombuffer(offsets, width)[chunk.offset : chunk.offset + len(chunk) + 1]
    return starts - starts[0], np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]


def _have_marks(chunk: pa.Array, marks: Sequence[bytes]) -> Flags:
    """Return whether each text has one of `marks`, or the start of one that the next text ends."""
    found = np.zeros(len(chunk), bool)
    if not len(chunk):
        return found
    starts, codes = _text_bytes(chunk)
    data = codes.tobytes()
    for mark in filter(bytes.isascii, marks) if data.isascii() else marks:
        if mark[:1] in data:
            is_mark = codes == mark[0]
            if len(mark) > 1:
                is_mark = is_mark[:-1] & (codes[1:] == mark[1])
            found[np.searchsorted(starts, np.flatnonzero(is_mark), "right") - 1] = True
    return found


def _is_stripped(chunk: pa.Array) -> bool:
    """Return whether every text starts and ends with a visible ASCII character."""
    if not len(chunk):
        return True
    starts, codes = _text_bytes(chunk)
    if (starts[1:] == starts[:-1]).any():
        return False
    ends = np.concatenate([codes[starts[:-1]], codes[starts[1:] - 1]])
    return bool(ends.min() > ord(" ") and ends.max() < 128)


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
    if not _is_text(kind) or all(map(_is_stripped, array.chunks)):
        return array
    stripped = pc.utf8_trim_whitespace(array)
    is_empty = pc.equal(pc.binary_length(stripped), 0)
    return pc.if_else(is_empty, None, stripped) if pc.any(is_empty).as_py() else stripped


def _to_list(array: pa.ChunkedArray) -> list[Any]:
    cells: list[Any] = array.to_pylist()
    if pa.types.is_floating(array.type):
        return [cell if cell == cell else None for cell in cells]  # NaN is unequal to itself
    return cells
