"""A folder per class: [split/][class/]name.jpg, with captions in name.txt and sound in name.wav."""

import os
from pathlib import Path
from typing import Any

from ndcmh.core.media import file_medium
from ndcmh.datasets.roles import SIDE_WORDS, SPLIT, TEXT
from ndcmh.datasets.source import Contents, Source
from ndcmh.datasets.table_items import table_items
from ndcmh.datasets.tables import from_records, read_text
from ndcmh.errors import InvalidInputError

CAPTION_SUFFIXES = (".txt", ".caption")


def matches(source: Source) -> bool:
    """Return whether this is a folder."""
    return source.path.is_dir()


def read(source: Source) -> Contents:
    """Read every picture and sound below the folder, labelled by the folders that it lies in."""
    folder = source.path
    items = _find_items(folder, source.options.encoding)
    if not items:
        raise InvalidInputError(f"{folder} holds no images, sounds, manifest or feature files")
    parents_of_items = [name.split("/")[:-1] for name in items]
    # "train" beside "car" and "bus" is a class.
    has_split = all(parents and parents[0].lower() in SIDE_WORDS for parents in parents_of_items)
    for item, parents in zip(items.values(), parents_of_items, strict=True):
        if has_split:
            item[SPLIT] = parents.pop(0)
        if parents:
            item["label"] = ["/".join(parents)]
    table = from_records(folder, list(items.values()), list(items), "item")
    return table_items(table, source, "folder per class", root=folder)


def _find_items(folder: Path, encoding: str | None) -> dict[str, dict[str, Any]]:
    """Return the files and captions of each item, under its relative path less the suffix."""
    items: dict[str, dict[str, Any]] = {}
    for parent, children, names in os.walk(folder, onerror=_raise, followlinks=True):
        if Path(parent).resolve() in map(Path.resolve, Path(parent).parents):
            children.clear()  # a link back to a folder above
            continue
        children[:] = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        by_lower_case = {name.lower(): name for name in names}
        for name in sorted(names):
            medium = file_medium(name)
            if medium is None or name.startswith("."):
                continue
            key = prefix + name.rpartition(".")[0]
            if medium in items.get(key, ()):  # 1.jpg and 1.png are two items
                key = prefix + name
            item = items.setdefault(key, {})
            item[medium] = prefix + name
            if caption_file := _caption_file(name, by_lower_case):
                item[TEXT] = read_text(Path(parent, caption_file), encoding).splitlines()
    return items


def _caption_file(name: str, by_lower_case: dict[str, str]) -> str | None:
    """Return the file beside 1.jpg that has its captions, such as 1.jpg.txt or 1.txt."""
    for start in (name.lower(), name.lower().rpartition(".")[0]):
        for suffix in CAPTION_SUFFIXES:
            if start + suffix in by_lower_case:
                return by_lower_case[start + suffix]
    return None


def _raise(error: OSError) -> None:
    raise error
