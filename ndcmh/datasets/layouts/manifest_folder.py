"""A folder with one manifest, or with one for each side of the split: train.csv and test.csv."""

from dataclasses import replace

from ndcmh.datasets import layouts  # each file in the folder has a layout of its own
from ndcmh.datasets.joining import join_sides, read_together
from ndcmh.datasets.manifest_files import find_manifests
from ndcmh.datasets.roles import parse_name
from ndcmh.datasets.source import Contents, Source
from ndcmh.errors import InvalidInputError


def matches(source: Source) -> bool:
    """Return whether this is a folder with a manifest or a label list directly in it."""
    return source.path.is_dir() and bool(find_manifests(source))


def read(source: Source) -> Contents:
    """Read the one manifest, or join several whose names differ only in their side."""
    paths = find_manifests(source)
    if len(paths) == 1:
        return layouts.read(replace(source, path=paths[0]))
    names = {path: parse_name(path.stem) for path in paths}
    side_of = {path: name.side for path, name in names.items() if name.side is not None}
    if len(side_of) < len(paths) or len({name.stem for name in names.values()}) > 1:
        raise InvalidInputError(
            f"{source.path} holds several manifests, {[path.name for path in paths]}; name one"
        )
    paths.sort(key=lambda path: (side_of[path], path))
    parts = read_together(source, paths, layouts.read)
    return join_sides(source.path, parts, [side_of[path] for path in paths])
