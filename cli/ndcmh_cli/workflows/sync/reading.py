"""The paths that `index` is given, as data sets of items."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ndcmh.core.codes import key_ids
from ndcmh.datasets.dataset import Dataset, Files, Subset
from ndcmh.datasets.paths import as_key, folder_prefix
from ndcmh.datasets.roles import AUDIO, IMAGE, TAGS
from ndcmh.datasets.skipped import Skipped
from ndcmh.datasets.walk import CAPTION_SUFFIXES, role_or_reason
from ndcmh.errors import InvalidInputError
from ndcmh_cli.workflows.indexing import raw_items
from ndcmh_cli.workflows.sync.options import SyncOptions
from ndcmh_cli.workflows.sync.seen import Seen
from ndcmh_cli.workflows.sync.summary import SyncSummary

FOLDER_LAYOUTS = ("folder", "folder per class", "single file")
SHARD_LAYOUTS = ("WebDataset", "set of Parquet shards")


class Origin(NamedTuple):
    """The data set that an item comes from.

    Attributes:
        mark: A digest of its path, for the rows that came from it. Single files have "".
        is_listed: Whether a manifest or the like names its items, and not a folder's files.
        folder: What the paths of the files beside and below it start with.
        row_prefix: If the keys are those of the rows of one file, what they start with.
    """

    mark: str = ""
    is_listed: bool = False
    folder: str = ""
    row_prefix: str = ""


class Item(NamedTuple):
    """An item, in the modalities that are to be indexed.

    Attributes:
        key: Its name in the cloud.
        files: By modality, the path of a picture, video or sound.
        values: By modality, a text, a vector, or the bytes of a file in an archive.
        tags: Its tags in the data.
        has_all_tags: Whether the data's tags replace those in the cloud, or are added to them.
        origin: Where it comes from.
        time: When it was taken, if that is known and its files are left out.
    """

    key: str
    files: dict[str, str]
    values: dict[str, Any]
    tags: Sequence[str]
    has_all_tags: bool
    origin: Origin
    time: float | None = None


@dataclass
class DataSet:
    """A folder, a file that lists items, or all the single files of a run.

    Attributes:
        parts: What is still to be read of it.
        n_items: The number of items, or 0 if that is not known yet.
        origin: What its items say of it.
        is_folder: Whether it is all of `origin.folder`.
        numbered_prefixes: Those of its `Dataset`.
        unreadable: What could not be read so far.
    """

    parts: Iterator[Dataset]
    n_items: int
    origin: Origin = field(default_factory=Origin)
    is_folder: bool = False
    numbered_prefixes: Sequence[str] = ()
    unreadable: list[Skipped] = field(default_factory=list)


class Reader:
    """Reads data sets for a fog that takes these media, and reports what it leaves out."""

    def __init__(self, media: Mapping[str, str], options: SyncOptions, summary: SyncSummary):
        self._media, self._options, self._summary = media, options, summary

    def data_sets(self, paths: Sequence[Path]) -> Iterator[DataSet]:
        """Yield the data sets. Of several paths, one that cannot be read fails alone."""
        paths = list(dict.fromkeys(paths))
        if len(paths) == 1:
            yield self._open(paths[0], is_single=_is_media_file(paths[0]))
            return
        singles = dict.fromkeys(filter(_is_media_file, paths))
        captioned = {name for path in singles for name in (path, path.with_suffix(""))}
        for path in paths:
            is_caption = (
                path.suffix.lower() in CAPTION_SUFFIXES and path.with_suffix("") in captioned
            )
            if path not in singles and not is_caption:
                yield from self._open_or_fail(path, is_single=False)
        if singles:
            opened = (self._open_or_fail(path, is_single=True) for path in singles)
            parts = (part for each in chain.from_iterable(opened) for part in each.parts)
            yield DataSet(parts, len(singles))

    def _open_or_fail(self, path: Path, is_single: bool) -> list[DataSet]:
        try:
            return [self._open(path, is_single)]
        except (InvalidInputError, OSError) as error:
            self._summary.failures.append(("", str(path), str(error)))
            return []

    def _open(self, path: Path, is_single: bool) -> DataSet:
        first, rest = self._first_part(path)
        is_listed = first.layout not in FOLDER_LAYOUTS
        if not is_listed and IMAGE in self._media and not first.items.views.keys() & self._media:
            # The sounds outnumber the pictures, but only the pictures can be encoded.
            with suppress(InvalidInputError):
                first, rest = self._first_part(path, {IMAGE: IMAGE})
        self._modalities(first)
        parts = chain([first], rest)
        if is_single:
            return DataSet(parts, 1)
        path = path.resolve()
        # In a folder of shards, the first part's keys say nothing of the other shards'.
        is_sharded = path.is_dir() and first.layout in SHARD_LAYOUTS
        has_row_keys = is_listed and not is_sharded and first.key_prefix.endswith("#")
        origin = Origin(
            mark=f"{key_ids([as_key(str(path))])[0]:016x}",
            is_listed=is_listed,
            folder=as_key(folder_prefix(path if path.is_dir() else path.parent)),
            row_prefix=first.key_prefix if has_row_keys else "",
        )
        n_items = first.n_whole if self._options.rows == "all" else None
        return DataSet(parts, n_items or 0, origin, path.is_dir(), first.numbered_prefixes)

    def _first_part(
        self, path: Path, view: dict[str, str] | None = None
    ) -> tuple[Dataset, Iterator[Dataset]]:
        reading = replace(self._options.reading, view=self._options.reading.view or view)
        is_split = self._options.rows != "all"
        parts = iter([reading.load(path)]) if is_split else reading.stream(path)
        return next(parts), parts

    def _modalities(self, part: Dataset) -> list[str]:
        """Return the views to index, or raise if the fog does not encode one of them."""
        views = list(part.items.views)
        wanted = list(dict.fromkeys(self._options.modalities)) or views
        # Tags that the fog does not encode are still stored, for filtering.
        if not self._options.modalities and TAGS in views[1:] and TAGS not in self._media:
            wanted = [name for name in views if name != TAGS]
        # Captions and sounds may merely happen to lie beside the pictures of a folder.
        if not self._options.modalities and part.layout in FOLDER_LAYOUTS:
            wanted = views[:1] + [name for name in views[1:] if name in self._media]
            for name in sorted({*views} - {*wanted}):
                note = f"The {name} beside the files is left out, since the fog does not encode it."
                if note not in self._summary.notes:
                    self._summary.notes.append(note)
        for name in wanted:
            if name not in views or name not in self._media:
                raise InvalidInputError(
                    f"cannot index {name!r}: the data has {views} and the fog encodes "
                    f"{[*self._media]}; choose with --modality, or rename with --view"
                )
        return wanted

    def items(self, data: DataSet, seen: Seen) -> Iterator[Item]:
        """Yield the items to index. The keys of those in other splits go straight to `seen`."""
        for part in data.parts:
            for skipped in part.skipped:
                if skipped.is_unreadable:
                    data.unreadable.append(skipped)
                    self._summary.failures.append(("", *skipped))
                else:
                    self._summary.skipped.append(skipped)
            chosen, modalities = part.items, self._modalities(part)
            if self._options.rows != "all":
                chosen = getattr(part, self._options.rows)
                for modality in modalities:
                    seen.rows[modality].update(part.items.keys)
            # A folder's name says something of a file, but not all that there is to say.
            has_all_tags = data.origin.is_listed and any(part.items.tags)
            yield from _items(chosen, modalities, has_all_tags, data.origin)


def _is_media_file(path: Path) -> bool:
    return os.path.isfile(path) and role_or_reason(str(path)) in (IMAGE, AUDIO)  # noqa: PTH113


def _items(
    subset: Subset, modalities: Sequence[str], has_all_tags: bool, origin: Origin
) -> Iterator[Item]:
    """Yield the items of a subset. One without a caption has no text."""
    views = {name: subset.views[name] for name in modalities}
    paths = {name: view.paths for name, view in views.items() if isinstance(view, Files)}
    others = {name: raw_items(view) for name, view in views.items() if name not in paths}
    for row, (key, tags) in enumerate(zip(subset.keys, subset.tags, strict=True)):
        files = {name: own[row] for name, own in paths.items()}
        values = {name: next(own) for name, own in others.items()}
        present = {name: value for name, value in values.items() if not _is_blank(value)}
        yield Item(key, files, present if files or present else values, tags, has_all_tags, origin)


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()
