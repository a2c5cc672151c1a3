"""What a layout's reader is given, and what it returns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ndcmh.core.arrays import Ints
from ndcmh.core.labels import Labels
from ndcmh.datasets.options import DataOptions
from ndcmh.datasets.tables import parse_json, read_text


@dataclass(frozen=True)
class Source:
    """A file or folder to read, with the options and `known_classes` of `load_dataset`."""

    path: Path
    options: DataOptions
    known_classes: tuple[str, ...] = ()

    @property
    def suffix(self) -> str:
        """The file's suffix in lower case, or "" for a folder."""
        return "" if self.path.is_dir() else self.path.suffix.lower()

    @cached_property
    def json_document(self) -> Any:
        """What a .json file holds, parsed once for all layouts. None for any other source."""
        if self.suffix != ".json":
            return None
        text = read_text(self.path, self.options.encoding).strip()
        is_json_lines = re.match(r"\{.*\}\s*\n\s*\{", text)
        return None if is_json_lines else parse_json(text, self.path)


@dataclass
class Contents:
    """The items that a layout's files hold, before a split is settled.

    Attributes:
        layout: The layout's name, as `ndcmh inspect` prints it.
        views: Per modality, a matrix with a row per item, a list of texts, or Files.
        labels: A row per item, and no classes if the data has no labels.
        keys: What names each item in the cloud.
        key_prefix: The start of the keys that depends on where the data lies.
        sides: (n,) TRAIN, QUERY or DATABASE for each item, if the data has a split.
        groups: A name per item. A made split keeps equal ones on one side.
        notes: Lines for `ndcmh inspect`, such as `usage_notes`.
    """

    layout: str
    views: dict[str, Any]
    labels: Labels
    keys: list[str]
    key_prefix: str = ""
    sides: Ints | None = None
    groups: list[str] | None = None
    notes: list[str] = field(default_factory=list)


def usage_notes(used: Mapping[str, list[str]], names: Iterable[str], kind: str) -> list[str]:
    """Say which columns or variables each role was read from, and which `names` were left."""
    notes = ["; ".join(f"{role} from {_abridged(own)}" for role, own in used.items())]
    taken = {name for own in used.values() for name in own}
    unused = [name for name in names if name not in taken]
    if unused:
        notes.append(f"{kind} not used: {_abridged(unused)}")
    return notes


def _abridged(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 10 else [*names[:8], "...", names[-1]])
