"""Label lists: on each line a path, and then a 0 or 1 per class or one class number."""

import re
from pathlib import Path

from ndcmh.datasets.parquet import PARQUET
from ndcmh.datasets.paths import PathFinder
from ndcmh.datasets.roles import AUDIO, IMAGE, LABELS
from ndcmh.datasets.source import Contents, Source
from ndcmh.datasets.table_items import table_items
from ndcmh.datasets.tables import JSON_LINES, Table
from ndcmh.datasets.text_files import read_start, read_text
from ndcmh.errors import InvalidInputError

_LINE = re.compile(r"\s*\"?(?P<path>.*?\.\w+)\"?(?P<labels>(?:[ \t,;]+-?\d+(?:\.0+)?)+)[\s,;]*")
_NUMBER = re.compile(r"(-?\d+)(?:\.0+)?")


def matches(source: Source) -> bool:
    """Return whether this is a text file that starts with an image or a sound, and numbers."""
    if source.path.is_dir() or source.suffix in (".json", *JSON_LINES, PARQUET):
        return False
    start = read_start(source.path, source.options.encoding)[:100_000]
    match = _LINE.fullmatch(start.lstrip().partition("\n")[0])
    return bool(match and _finder(source).medium([match["path"]]))


def _finder(source: Source) -> PathFinder:
    return PathFinder(Path(source.options.root or source.path.parent))


def read(source: Source) -> Contents:
    """Read the lines as items. Each must have as many labels as the first."""
    paths, labels, line_numbers = [], [], []
    for number, line in enumerate(read_text(source.path, source.options.encoding).split("\n"), 1):
        if match := _LINE.fullmatch(line):
            paths.append(match["path"])
            labels.append(match["labels"])
            line_numbers.append(number)
        elif line.strip(" \t,;"):
            raise InvalidInputError(
                f"{source.path}, line {number}: expected a path, then its labels, not {line[:60]!r}"
            )
    columns = {AUDIO if _finder(source).medium(paths) == "audio" else IMAGE: paths}
    table = Table(source.path, columns, line_numbers)
    width = len(_NUMBER.findall(labels[0]))
    cells = {}
    for written in dict.fromkeys(labels):  # lines repeat a few sets of labels
        values = _NUMBER.findall(written)
        if len(values) != width or (width > 1 and not set(values) <= {"0", "1"}):
            raise table.error(
                labels.index(written), f"expected {width} labels of 0 or 1, as at first"
            )
        cells[written] = " ".join(values)
    columns[LABELS] = [cells[written] for written in labels]
    return table_items(table, source, "label list")
