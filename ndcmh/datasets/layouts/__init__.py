"""The ways in which a data set's files may be laid out, a module for each.

To add a layout, write a module with the two functions of `Layout`, and put it into `LAYOUTS` ahead
of any that would also match. Most layouts gather a `Table` and hand it to `table_items`, which
reads the paths, captions, labels and split; `karpathy` is the shortest example. A new format of
table needs only a branch in `tables.read_table`.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Protocol, runtime_checkable

from ndcmh.datasets.layouts import (
    coco,
    embedding_shards,
    feature_set,
    flickr,
    hub_folder,
    karpathy,
    label_list,
    manifest,
    manifest_folder,
    media_folder,
    parquet_shards,
    web_dataset,
)
from ndcmh.datasets.source import Contents, Source
from ndcmh.datasets.unused_files import unused_files
from ndcmh.datasets.variables import check_format
from ndcmh.errors import InvalidInputError


class Layout(Protocol):
    """What each module of this package has."""

    def matches(self, source: Source) -> bool:
        """Return whether the file or folder is in this layout."""

    def read(self, source: Source) -> Contents:
        """Return its items, or raise an InvalidInputError that names the place and the remedy."""


@runtime_checkable
class StreamedLayout(Protocol):
    """What a layout also has if it can be read a little at a time."""

    def parts(self, source: Source) -> Iterator[Contents]:
        """Yield the items of `read` in parts, none of them empty and all with the same views.

        By the first, every file that will be read has been given to `Source.mark_read`.
        """


# The first that matches is used. media_folder takes any other folder, and manifest any other file.
LAYOUTS: tuple[Layout, ...] = (
    embedding_shards,
    feature_set,
    web_dataset,
    parquet_shards,
    manifest_folder,
    hub_folder,
    media_folder,
    coco,
    karpathy,
    flickr,
    label_list,
    manifest,
)


def read(source: Source) -> Contents:
    """Read a file or a folder in the first layout that matches it."""
    layout = _layout_of(source)
    return _with_unused_files(source, layout, layout.read(source))


def read_parts(source: Source) -> Iterator[Contents] | None:
    """Return a file's or a folder's items in parts, or None if its layout is read only whole."""
    layout = _layout_of(source)
    if not isinstance(layout, StreamedLayout):
        return None
    parts = layout.parts(source)
    return chain([_with_unused_files(source, layout, next(parts))], parts)


def _with_unused_files(source: Source, layout: object, contents: Contents) -> Contents:
    if not source.path.is_dir():
        source.mark_read(source.path)
    elif layout is not media_folder:  # which names them as it walks
        contents.skipped += unused_files(source, contents)
    return contents


def _layout_of(source: Source) -> Layout:
    path = source.path
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if not path.is_dir():
        check_format(path)
    return next(layout for layout in LAYOUTS if layout.matches(source))
