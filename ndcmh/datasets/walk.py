"""Walking a folder: every file below it, with what it holds or the reason to leave it out."""

import os
import stat
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from ndcmh.core.media import file_medium, named_medium
from ndcmh.datasets.leftovers import is_leftover_file, is_leftover_folder
from ndcmh.datasets.paths import folder_prefix
from ndcmh.datasets.roles import AUDIO, IMAGE, TEXT
from ndcmh.datasets.skipped import LEFT_BY_A_PROGRAM, NOT_MEDIA, UNUSED_CAPTIONS, unreadable

CAPTION_SUFFIXES = (".txt", ".caption")
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".token", ".cls")

Identity = tuple[int, int]  # a folder's device and inode


class Found(NamedTuple):
    """A path below the walked folder. Unless `reason` says why to skip it, it is a plain file."""

    path: str
    reason: str = ""


class _Folder(NamedTuple):
    path: str
    above: frozenset[Identity]
    n_links: int  # among the folders that lead to it, itself included


def walk(root: Path) -> Iterator[Found]:
    """Yield every file below `root`, and every folder that is not entered, in no set order.

    Paths are relative to `root`, and a folder's ends with a slash. Links are followed. No folder's
    list of files is ever held in memory.

    Raises:
        OSError: `root` itself cannot be read.
    """
    prefix = folder_prefix(root)
    pending = [_Folder("", frozenset(map(_identity, root.resolve().parents)), 0)]
    linked: set[Identity] = set()
    while pending:
        folder = pending.pop()
        subfolders = []
        try:
            identity = _identity(prefix + folder.path)
            # Folders that all link to each other would be walked in every possible order.
            if identity in folder.above or (folder.n_links > 1 and identity in linked):
                yield Found(folder.path, "a link to a folder that is read already")
                continue
            if folder.n_links:
                linked.add(identity)
            for entry in _entries(prefix, folder.path):
                if isinstance(entry, Found):
                    yield entry
                else:
                    subfolders.append((f"{folder.path}{entry.name}/", entry.is_symlink()))
        except OSError as error:
            if not folder.path:
                raise
            yield Found(folder.path, unreadable(error))
            continue
        above = folder.above | {identity}
        for path, is_link in sorted(subfolders, reverse=True):
            pending.append(_Folder(path, above, folder.n_links + is_link))


def files_in(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files with one of `suffixes` that lie directly in `folder`, in no set order."""
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.lower().endswith(suffixes) and not is_leftover_file(name) and entry.is_file():
                yield folder / name


def folders_in(folder: Path, names: Container[str] | None = None) -> list[Path]:
    """Return the subfolders that can be read: all, or those with one of `names`, in any case."""
    with os.scandir(folder) as entries:
        wanted = (entry.name for entry in entries if names is None or entry.name.lower() in names)
        found = [folder / name for name in wanted if not is_leftover_folder(name, folder.name)]
    return sorted(path for path in found if path.is_dir() and os.access(path, os.R_OK | os.X_OK))


def _identity(path: str | Path) -> Identity:
    status = os.stat(path)  # noqa: PTH116
    return status.st_dev, status.st_ino


def _entries(prefix: str, folder: str) -> Iterator[Found | os.DirEntry[str]]:
    """Yield a folder's files, and the entry of each subfolder that is worth entering."""
    folder_name = Path(prefix, folder).name
    with os.scandir(prefix + folder) as entries:
        for entry in entries:
            path = folder + entry.name
            try:
                if not entry.is_dir():
                    yield Found(path, _reason_to_skip(entry))
                elif is_leftover_folder(entry.name, folder_name):
                    yield Found(f"{path}/", LEFT_BY_A_PROGRAM)
                else:
                    yield entry
            except OSError as error:  # such as a link to a disk that is not mounted
                yield Found(path, unreadable(error))


def _reason_to_skip(file: os.DirEntry[str]) -> str:
    if is_leftover_file(file.name):
        return LEFT_BY_A_PROGRAM
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        return NOT_MEDIA  # and opening a pipe would never return
    if not status.st_size and not file.name.lower().endswith(CAPTION_SUFFIXES):
        # A marker such as done.flag is meant to be empty, and must not count as a failure.
        should_hold_items = named_medium(file.name) or _is_named_as_a_table(file.name)
        return unreadable("the file is empty") if should_hold_items else NOT_MEDIA
    return ""


def _is_named_as_a_table(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)


def role_or_reason(path: str) -> str:
    """Return a plain file's role in an item, IMAGE, AUDIO or TEXT, or else why it has none."""
    if path.lower().endswith(CAPTION_SUFFIXES):
        return TEXT
    if _is_named_as_a_table(path):
        return UNUSED_CAPTIONS
    if not os.access(path, os.R_OK):
        return unreadable("Permission denied")
    medium = file_medium(path)
    if medium is None:
        return NOT_MEDIA
    return AUDIO if medium == "audio" else IMAGE  # a video is searched by its frames
