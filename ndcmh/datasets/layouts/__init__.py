"""The ways in which a data set's files may be laid out, a module for each.

To add a layout, write a module with the two functions of `Layout`, and put it into `LAYOUTS` ahead
of any that would also match. Most layouts gather a `Table` and hand it to `table_items`, which
reads the paths, captions, labels and split; `karpathy` is the shortest example. A new format of
table needs only a branch in `tables.read_table`.
"""

from typing import Protocol

from ndcmh.core.media import file_medium
from ndcmh.datasets.layouts import (
    class_folders,
    coco,
    feature_set,
    karpathy,
    label_list,
    manifest,
    manifest_folder,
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


# The first that matches is used. The last two take any other folder, and any other file.
LAYOUTS: tuple[Layout, ...] = (
    feature_set,
    manifest_folder,
    coco,
    karpathy,
    label_list,
    class_folders,
    manifest,
)


def read(source: Source) -> Contents:
    """Read a file or a folder in the first layout that matches it."""
    path = source.path
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if not path.is_dir():
        check_format(path)
        if file_medium(path):
            raise InvalidInputError(f"{path} is a single item; give its folder, or a manifest")
    layout = next(layout for layout in LAYOUTS if layout.matches(source))
    return layout.read(source)
