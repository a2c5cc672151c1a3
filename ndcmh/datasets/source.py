"""What a layout's reader is given, and what it returns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ndcmh.core.arrays import Ints
from ndcmh.core.labels import Labels
from ndcmh.datasets.dataset import Tags
from ndcmh.datasets.options import DataOptions
from ndcmh.datasets.paths import folder_prefix
from ndcmh.datasets.roles import AUDIO, IMAGE
from ndcmh.datasets.skipped import Skipped
from ndcmh.datasets.text_files import format_suffix, parse_json, read_text
from ndcmh.datasets.walk import role_or_reason, walk

PART_ITEMS = 2000  # in a part of a streamed folder


@dataclass(frozen=True)
class Source:
    """A file or folder to read, with the options and `known_classes` of `load_dataset`.

    `files_read` has the full paths of the files that were read, so that a folder's other files can
    be named.
    """

    path: Path
    options: DataOptions
    known_classes: tuple[str, ...] = ()
    files_read: set[str] = field(default_factory=set)

    @property
    def suffix(self) -> str:
        """The file's suffix in lower case, or the one before .gz, or "" for a folder."""
        return "" if self.path.is_dir() else format_suffix(self.path)

    def mark_read(self, *paths: Path) -> None:
        """Note that files were read."""
        self.files_read.update(folder_prefix(path.parent) + path.name for path in paths)

    @cached_property
    def holds_media(self) -> bool:
        """Whether there is a picture, video or sound anywhere below the folder."""
        prefix = folder_prefix(self.path)
        files = (prefix + found.path for found in walk(self.path) if not found.reason)
        return any(role_or_reason(file) in (IMAGE, AUDIO) for file in files)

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
        views: Per modality, a matrix with a row per item, a list of texts, Files or PackedFiles.
        labels: A row per item, and no classes if the data has no labels.
        keys: What names each item in the cloud.
        key_prefix: The start of the keys that depends on where the data lies.
        sides: (n,) TRAIN, QUERY or DATABASE for each item, if the data has a split.
        groups: A name per item. A made split keeps equal ones on one side.
        notes: Lines for `ndcmh inspect`, such as `usage_notes`.
        tags: What a `tags` column lists for each item, if the data has one.
        skipped: What was left out.
        numbered_prefixes: See `Dataset`.
        n_whole: If these are one part of the items, the number in all parts together, if known.
    """

    layout: str
    views: dict[str, Any]
    labels: Labels
    keys: list[str]
    key_prefix: str = ""
    sides: Ints | None = None
    groups: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    tags: list[Tags] | None = None
    skipped: list[Skipped] = field(default_factory=list)
    numbered_prefixes: list[str] = field(default_factory=list)
    n_whole: int | None = None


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
