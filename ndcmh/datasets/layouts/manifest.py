"""Manifests: a row per item or per caption, in CSV, TSV, JSON Lines, Parquet or a JSON array."""

from functools import partial
from typing import Any

from ndcmh.datasets.column_roles import is_known
from ndcmh.datasets.source import Contents, Source
from ndcmh.datasets.table_items import table_items
from ndcmh.datasets.tables import from_records, read_table
from ndcmh.errors import InvalidInputError


def matches(source: Source) -> bool:
    """Return whether this is a file. Tables come with all kinds of suffixes."""
    return not source.path.is_dir()


def read(source: Source) -> Contents:
    """Read the manifest's rows as items."""
    options = source.options
    source.mark_read(source.path)
    if source.json_document is None:
        table = read_table(source.path, partial(is_known, options=options), options.encoding)
    else:
        table = from_records(source.path, _records(source))
    return table_items(table, source)


def _records(source: Source) -> list[Any]:
    """Return a JSON file's array, the one array of records in its object, or that object alone."""
    document = source.json_document
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise InvalidInputError(
            f"{source.path} holds neither COCO annotations nor an array of records"
        )
    arrays = [value for value in document.values() if isinstance(value, list)]
    if len(arrays) == 1 and set(map(type, arrays[0])) == {dict}:
        return arrays[0]
    return [document]
