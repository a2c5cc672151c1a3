"""The caption files of Flickr8k and Flickr30k: a picture, a number and a caption on each line."""

import re
from pathlib import Path

from ndcmh.datasets.roles import IMAGE, SPLIT, TEXT
from ndcmh.datasets.source import Contents, Source
from ndcmh.datasets.table_items import table_items
from ndcmh.datasets.tables import Table
from ndcmh.datasets.text_files import read_start, read_text
from ndcmh.errors import InvalidInputError

_TOKEN_LINE = re.compile(r"\s*([^\t]+?\.\w+)#\d+(?:\s+([^\t]*)\s*)?")
# Flickr30k's results.csv quotes nothing, and one of its lines lacks the second bar.
_RESULTS_HEADER = re.compile(r"\s*image_name\s*\|\s*comment_number\s*\|\s*comment\s*", re.I)
_RESULTS_LINE = re.compile(r"\s*([^|]+?)\s*\|\s*\d+\s*\|?(.*)")
_SPLIT_LISTS = {side: f"Flickr_8k.{side}Images.txt" for side in ("train", "dev", "test")}


def matches(source: Source) -> bool:
    """Return whether this is a file that starts as `1.jpg#0 caption` or as results.csv does."""
    if source.path.is_dir():
        return False
    first = read_start(source.path, source.options.encoding).lstrip().partition("\n")[0]
    return bool(_TOKEN_LINE.fullmatch(first) or _RESULTS_HEADER.fullmatch(first))


def read(source: Source) -> Contents:
    """Read the captions, and Flickr8k's lists of the split if they lie beside them."""
    lines = enumerate(read_text(source.path, source.options.encoding).split("\n"), 1)
    filled = {number: line for number, line in lines if line.strip(" \t|")}
    pattern = _TOKEN_LINE
    if _RESULTS_HEADER.fullmatch(filled[min(filled)]):
        pattern = _RESULTS_LINE
        del filled[min(filled)]
    columns: dict[str, list[str | None]] = {IMAGE: [], TEXT: []}
    for number, line in filled.items():
        match = pattern.fullmatch(line)
        if not match:
            raise InvalidInputError(
                f"{source.path}, line {number}: expected a picture's name, a number and a caption, "
                f"not {line[:60]!r}"
            )
        columns[IMAGE].append(match[1])
        columns[TEXT].append((match[2] or "").strip() or None)
    notes = []
    if side_of := _listed_sides(source):
        columns[SPLIT] = [side_of.get(str(name), "train") for name in columns[IMAGE]]
        if unlisted := set(columns[IMAGE]) - side_of.keys():
            notes.append(f"{len(unlisted):,} pictures in no list of the split are training items")
    contents = table_items(Table(source.path, columns, [*filled]), source, "Flickr caption file")
    contents.notes += notes
    return contents


def _listed_sides(source: Source) -> dict[str, str]:
    paths = {side: Path(source.path.parent, name) for side, name in _SPLIT_LISTS.items()}
    if not (paths["train"].exists() and paths["test"].exists()):
        return {}
    source.mark_read(*paths.values())
    lists = {side: read_text(path).split() for side, path in paths.items() if path.exists()}
    return {name: side for side, names in lists.items() for name in names}
