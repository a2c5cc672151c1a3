"""Parquet files. Arrow is imported only once one is opened."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ndcmh.errors import InvalidInputError

if TYPE_CHECKING:
    from ndcmh.datasets.arrow_columns import ArrowColumn

PARQUET = ".parquet"


def column_names(path: Path) -> list[str]:
    """Return the names of a file's columns as they are written, without reading its rows."""
    with _opened(path) as file:
        return list(file.schema_arrow.names)


def holds_files(path: Path) -> bool:
    """Return whether a column has raw bytes, such as those of pictures."""
    with _opened(path) as file:
        leaves = map(file.schema.column, range(len(file.schema)))
        return any(
            leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
            for leaf in leaves
        )


def count_rows(path: Path) -> int:
    """Return the number of a file's rows, without reading them."""
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def read_columns(path: Path) -> tuple[list[str], list["ArrowColumn"]]:
    """Return a file's columns and their names. Class numbers that the file names become names."""
    from ndcmh.datasets.arrow_columns import ArrowColumn

    with _opened(path) as file:
        table = file.read()
        classes = _class_names(table.schema.metadata or {})
        columns = [
            ArrowColumn(_named(column, classes[name]) if name in classes else column)
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]
    return table.column_names, columns


def _named(column: Any, classes: list[str]) -> Any:
    """Return a column of class numbers, or of lists of them, as the classes' names."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_list(column.type):
        lists = column.combine_chunks()
        names = _named(pa.chunked_array([lists.values]), classes).combine_chunks()
        return pa.chunked_array([pa.ListArray.from_arrays(lists.offsets, names)])
    if not pa.types.is_integer(column.type):
        return column
    numbers = pc.if_else(pc.less(column, 0), None, column)  # -1 is unlabelled
    return pc.take(pa.chunked_array([classes], pa.string()), numbers)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Return the names that Hugging Face's metadata give to the numbers in columns of labels."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        kinds = {name: _element(kind) for name, kind in features.items()}
        return {name: kind["names"] for name, kind in kinds.items() if "names" in kind}
    except (KeyError, TypeError, AttributeError, ValueError):
        return {}


def _element(kind: Any) -> Any:
    """Return what a list of Hugging Face's holds, in either of its spellings, or else `kind`."""
    return kind[0] if isinstance(kind, list) and kind else kind.get("feature", kind)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    with path.open("rb") as file:
        try:
            yield pyarrow.parquet.ParquetFile(file)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise InvalidInputError(f"{path} is damaged, or not a Parquet file: {error}") from None
