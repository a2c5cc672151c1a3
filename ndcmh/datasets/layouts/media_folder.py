"""Pictures, videos or sounds in a folder, nested in any way, or one such file.

The folders are the classes and the split: [split/][class/]name.jpg. The same item's captions are in
name.txt, and its sound in name.wav.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

from ndcmh.datasets.dataset import Files
from ndcmh.datasets.file_list import File, FileList
from ndcmh.datasets.folder_names import meanings
from ndcmh.datasets.live_photos import LIVE_CLIP, is_live_clip
from ndcmh.datasets.paths import as_key, folder_prefix
from ndcmh.datasets.roles import AUDIO, IMAGE, SPLIT, TEXT
from ndcmh.datasets.skipped import LEFT_BY_A_PROGRAM, UNUSED_CAPTIONS, Skipped, unreadable
from ndcmh.datasets.source import PART_ITEMS, Contents, Source
from ndcmh.datasets.table_items import table_items
from ndcmh.datasets.tables import Table, plain_name
from ndcmh.datasets.text_files import read_start, read_text
from ndcmh.datasets.walk import CAPTION_SUFFIXES, role_or_reason, walk
from ndcmh.errors import InvalidInputError

PAIRED_SHARE = 0.9  # of pictures with a sound of their name, from which on sound is a second view

_BOXES = re.compile(r"\d+( -?[\d.e-]+){4,}\s*$", re.MULTILINE)  # a line of YOLO's labels
_OTHER_MEDIUM = {
    AUDIO: "a sound among pictures; index the sounds as a folder or manifest of their own",
    IMAGE: "a picture among sounds; index the pictures as a folder or manifest of their own",
}


@dataclass
class _Item:
    """An item's folder, and the relative path of its file in each role."""

    folder: str
    files: dict[str, str]


def matches(source: Source) -> bool:
    """Return whether this is a folder, or a picture, video or sound."""
    return source.path.is_dir() or role_or_reason(str(source.path)) in (IMAGE, AUDIO)


def read(source: Source) -> Contents:
    """Read every item below the folder, labelled by the folders that it lies in."""
    (contents,) = parts(source, math.inf)
    return contents


def parts(source: Source, most_items: float = PART_ITEMS) -> Iterator[Contents]:
    """Yield the items in parts. The folder is walked first, so that all have the same views."""
    with closing(FileList(_files(source.path))) as files:
        library = _Library(source, files)
        items: list[_Item] = []
        skipped: list[Skipped] = []
        for found in library.items():
            if isinstance(found, Skipped):
                skipped.append(found)
                continue
            if len(items) >= most_items:
                yield library.contents(items, skipped)
                items, skipped = [], []
            items.append(found)
        yield library.contents(items, skipped)


def _files(path: Path) -> Iterator[File]:
    """Yield the files below a folder, or one file and the captions that may be its own."""
    if path.is_dir():
        prefix = folder_prefix(path)
        for found in walk(path):
            file = prefix + found.path
            reason = found.reason or (LIVE_CLIP if is_live_clip(file) else "")
            yield File(found.path, reason or role_or_reason(file))
        return
    yield File(path.name, role_or_reason(str(path)))
    for start in (path.name, path.stem):
        for suffix in CAPTION_SUFFIXES:
            if name := _stored_name(path.parent, start, suffix):
                yield File(name, TEXT)


def _stored_name(folder: Path, start: str, suffix: str) -> str | None:
    """Try a file's likely spellings. Listing the folder would be slow for each of many files."""
    starts = (start, start.lower(), normalize("NFC", start), normalize("NFD", start))
    names = dict.fromkeys(each + ending for each in starts for ending in (suffix, suffix.upper()))
    return next((name for name in names if os.path.isfile(f"{folder}/{name}")), None)  # noqa: PTH113


def _caption_names(path: str) -> list[str]:
    """Return the files that may have the captions of 1.jpg, such as 1.jpg.txt, in lower case."""
    name = as_key(path).lower()
    return [start + suffix for start in (name, _stem(name)) for suffix in CAPTION_SUFFIXES]


def _stem(path: str) -> str:
    return as_key(os.path.splitext(path)[0])  # noqa: PTH122


class _Library:
    """The items among a folder's files, and the views that they have."""

    def __init__(self, source: Source, files: FileList) -> None:
        self._source, self._files = source, files
        root = source.path if source.path.is_dir() else source.path.parent
        self._prefix = folder_prefix(root)
        counts = {role: files.count(role) for role in (IMAGE, AUDIO, TEXT)}
        self._medium = self._main_medium(counts)
        self._n_items = counts[self._medium]
        if not self._n_items:
            raise self._nothing_found()
        self._views = [self._medium]
        if sum(map(bool, counts.values())) > 1:
            self._add_further_views()
        self._meanings = meanings(Path(self._prefix), files.folders(self._medium))
        self._has_labels = any(meaning.label for meaning in self._meanings.values())

    def _main_medium(self, counts: dict[str, int]) -> str:
        """Return the medium that the options name, or else the one with the most files."""
        named = set(map(plain_name, (self._source.options.view or {}).values())) & {IMAGE, AUDIO}
        if len(named) == 1:
            return named.pop()
        return IMAGE if counts[IMAGE] >= PAIRED_SHARE * counts[AUDIO] else AUDIO

    def _nothing_found(self) -> InvalidInputError:
        reasons = Counter(file.role for _, group in self._files.groups() for file in group)
        reasons[UNUSED_CAPTIONS] += reasons.pop(TEXT, 0)
        found = "".join(f"\n  {n:,}: {reason}" for reason, n in reasons.most_common(5) if n)
        return InvalidInputError(
            f"{self._source.path} holds no pictures, videos, sounds, manifest or feature files"
            + (f". It has only these:{found}" if found else "")
        )

    def _add_further_views(self) -> None:
        counts: Counter[str] = Counter()
        first_caption = ""
        for folder, group in self._files.groups():
            for item in self._items_in(folder, group):
                counts.update(item.files.keys())
                if TEXT in item.files and not first_caption:
                    first_caption = read_start(Path(self._prefix + item.files[TEXT]))
        if self._medium == IMAGE and counts[AUDIO] >= PAIRED_SHARE * self._n_items:
            self._views.append(AUDIO)
            self._n_items = counts[AUDIO]
        if counts[TEXT] and not _BOXES.match(first_caption):
            self._views.append(TEXT)

    def _items_in(self, folder: str, group: list[File]) -> list[_Item]:
        """Return an item for each file of the main medium, with the files that go with it."""
        if len(group) == 1:
            (file,) = group
            return [_Item(folder, {file.role: file.path})] if file.role == self._medium else []
        captions = {as_key(file.path).lower(): file.path for file in group if file.role == TEXT}
        sounds = {_stem(file.path): file.path for file in group if file.role == AUDIO}
        # Of two names that differ only in their Unicode form, the composed one sorts last.
        by_key = {as_key(file.path): file.path for file in group if file.role == self._medium}
        items = []
        for path in by_key.values():
            files = {self._medium: path}
            if _stem(path) in sounds:
                files.setdefault(AUDIO, sounds[_stem(path)])
            for name in _caption_names(path):
                if name in captions:
                    files.setdefault(TEXT, captions[name])
            items.append(_Item(folder, files))
        return items

    def items(self) -> Iterator[_Item | Skipped]:
        """Yield each item, and each file or folder that is part of none."""
        for folder, group in self._files.groups():
            items = self._items_in(folder, group)
            if AUDIO in self._views:
                items = [item for item in items if AUDIO in item.files]
            yield from items
            used = {item.files.get(role) for item in items for role in self._views}
            is_captioned = any(TEXT in item.files for item in items)
            for file in group:
                if file.path not in used:
                    reason = self._reason(file, is_captioned)
                    yield Skipped(as_key(self._prefix + file.path), reason)

    def _reason(self, file: File, is_captioned: bool) -> str:
        if file.role == TEXT:
            return UNUSED_CAPTIONS
        if file.role == UNUSED_CAPTIONS and is_captioned and file.path.endswith(".json"):
            return LEFT_BY_A_PROGRAM  # a downloader's record of the item
        if file.role not in (IMAGE, AUDIO):
            return file.role
        if file.role not in self._views:
            return _OTHER_MEDIUM[file.role]
        if {IMAGE, AUDIO} <= set(self._views):
            return "not one of a picture and a sound of the same name, as the other items are"
        return "its name is another file's, in another Unicode form"

    def contents(self, items: list[_Item], skipped: list[Skipped]) -> Contents:
        """Return some of the items, with what was skipped among them."""
        columns: dict[str, Any] = {}
        for role in self._views:
            if role == TEXT:
                columns[role] = [self._captions(item.files.get(TEXT), skipped) for item in items]
            else:
                columns[role] = Files([self._prefix + item.files[role] for item in items])
        found = [self._meanings[item.folder] for item in items]
        if found[0].side:
            columns[SPLIT] = [meaning.side for meaning in found]
        if self._has_labels:
            columns["label"] = [[meaning.label] for meaning in found]
        path = self._source.path
        table = Table(path, columns, [item.files[self._medium] for item in items], "item")
        layout = "folder per class" if self._has_labels else "folder"
        contents = table_items(table, self._source, layout, root=Path(self._prefix))
        contents.skipped, contents.n_whole = skipped, self._n_items
        if not path.is_dir():
            contents.layout, contents.key_prefix = "single file", contents.keys[0]
        return contents

    def _captions(self, path: str | None, skipped: list[Skipped]) -> list[str] | None:
        if path is None:
            return None
        try:
            return read_text(Path(self._prefix + path), self._source.options.encoding).splitlines()
        except InvalidInputError:
            encoding = self._source.options.encoding or "UTF-8"
            reason = unreadable(f"the captions are not {encoding} text")
        except OSError as error:
            reason = unreadable(error)
        skipped.append(Skipped(as_key(self._prefix + path), reason))
        return None
