"""The ways in which a data set's files may be laid out, a module for each.

To add a layout, write a module with the two functions of `Layout`, and put it into `LAYOUTS` ahead
of any that would also match. Most layouts gather a `Table` and hand it to `table_items`, which
reads the paths, captions, labels and split; `karpathy` is the shortest example. A new format of
table needs only a branch in `tables.read_table`.
"""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from ndcmh.datasets.layouts import (
    coco,
    feature_set,
    karpathy,
    label_list,
    manifest,
    manifest_folder,
    media_folder,
)
from ndcmh.datasets.source import Contents, Source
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
        """Yield the items of `read` in parts, none of them empty and all with the same views."""


# The first that matches is used. media_folder takes any other folder, and manifest any other file.
LAYOUTS: tuple[Layout, ...] = (
    feature_set,
    manifest_folder,
    media_folder,
    coco,
    karpathy,
    label_list,
    manifest,
)


def read(source: Source) -> Contents:
    """Read a file or a folder in the first layout that matches it."""
    return _layout_of(source).read(source)


def read_parts(source: Source) -> Iterator[Contents] | None:
    """Return a file's or a folder's items in parts, or None if its layout is read only whole."""
    layout = _layout_of(source)
    return layout.parts(source) if isinstance(layout, StreamedLayout) else None


def _layout_of(source: Source) -> Layout:
    path = source.path
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if not path.is_dir():
        check_format(path)
    return next(layout for layout in LAYOUTS if layout.matches(source))
