"""Leaving out the training items whose files cannot be read."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core import progress
from ndcmh.core.arrays import Ints
from ndcmh.core.media import file_medium, view_medium
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor, ReadItems
from ndcmh.features.views import built_in, count_rows

LEAST_READABLE_SHARE = 0.5  # below this, the paths or the options are wrong, and not a few files


class Readable(NamedTuple):
    """What `readable_rows` found.

    Attributes:
        rows: The rows whose files can all be read, ascending.
        views: Those rows of each view of files. Training takes them without decoding them again.
        failures: For each file that cannot be read, its name and why.
    """

    rows: Ints
    views: dict[str, ReadItems]
    failures: list[tuple[str, str]]


def readable_rows(
    views: Mapping[str, Any],
    extractors: Mapping[str, Extractor | None] | None = None,
    keys: Sequence[str] = (),
) -> Readable:
    """Read the pictures and sounds of `views`. A video is read as its middle frame.

    Args:
        views: Per modality, a matrix or a list of items.
        extractors: Per modality, the one that training will use, if not the built-in one.
        keys: The name of each row, for the failures of files that have no path.

    Raises:
        InvalidInputError: Fewer than half of the rows can be read. The message lists the failures.
    """
    is_readable = np.ones(count_rows(views, min_views=1), bool)
    read, failures = {}, []
    for name, view in views.items():
        chosen = (extractors or {}).get(name)
        medium = view_medium(view)
        if medium == "vector" or (chosen.medium if chosen else medium) == "text":
            continue
        read[name] = _read(chosen or built_in(medium), list(view))
        for row, reading in enumerate(read[name].readings):
            if isinstance(reading, InvalidInputError):
                item = read[name].items[row]
                key = keys[row] if keys else f"{name} {row}"
                label = item if isinstance(item, str | os.PathLike) else key
                failures.append((str(label), str(reading)))
                is_readable[row] = False
    rows = np.flatnonzero(is_readable)
    if len(rows) < LEAST_READABLE_SHARE * len(is_readable):
        summary = f"only {len(rows):,} of {len(is_readable):,} items can be read; mend or remove:"
        raise InvalidInputError("\n".join([summary, *map(": ".join, failures)]))
    return Readable(rows, {name: view[rows] for name, view in read.items()}, failures)


def _read(extractor: Extractor, items: list[Any]) -> ReadItems:
    """Return the items with their readings, or in a reading's place its error."""
    advance = progress.stage(f"Reading {extractor.medium} items", len(items))
    readings = []
    with closing(extractor.read_each(items)) as outcomes:
        for outcome in outcomes:
            readings.append(outcome)
            advance(1)
    for row, item in enumerate(items):
        has_failed = isinstance(readings[row], InvalidInputError) and extractor.medium == "image"
        if has_failed and isinstance(item, str | os.PathLike) and file_medium(item) == "video":
            from ndcmh.features.video import middle_frame  # loads FFmpeg

            try:
                items[row] = middle_frame(item).jpeg
                readings[row] = extractor.read(items[row])
            except InvalidInputError as error:
                readings[row] = error
    return ReadItems(items, readings, extractor)
