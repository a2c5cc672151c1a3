"""The files of a walked folder, sorted on disk so that memory does not grow with their number."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from ndcmh.datasets.paths import as_key


class File(NamedTuple):
    """A relative path, and what `walk.role_or_reason` says of it."""

    path: str
    role: str


def group_name(name: str) -> str:
    """Return what the files of one item, such as 1.JPG, 1.wav and 1.jpg.txt, have in common."""
    return as_key(name).partition(".")[0].lower()


class FileList:
    """Files in a temporary SQLite database, which is deleted when it is closed."""

    def __init__(self, files: Iterable[File]) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE files (folder, name, path, role)")
        self._database.executemany("INSERT INTO files VALUES (?, ?, ?, ?)", map(_row, files))

    def close(self) -> None:
        self._database.close()

    def count(self, role: str) -> int:
        """Return the number of files with a role."""
        found = self._database.execute("SELECT count(*) FROM files WHERE role = ?", [role])
        return int(found.fetchone()[0])

    def folders(self, role: str) -> list[str]:
        """Return the folders that hold files with a role, spelled as keys are."""
        found = self._database.execute("SELECT DISTINCT folder FROM files WHERE role = ?", [role])
        return [folder for (folder,) in found]

    def groups(self) -> Iterator[tuple[str, list[File]]]:
        """Yield the files that share a folder and a `group_name`, with that folder, in order."""
        rows = self._database.execute("SELECT * FROM files ORDER BY folder, name, path")
        for (folder, _), group in groupby(rows, key=lambda row: row[:2]):
            yield folder, [File(os.fsdecode(path), role) for _, _, path, role in group]


def _row(file: File) -> tuple[str, str, bytes, str]:
    folder, slash, name = file.path.rpartition("/")
    return as_key(folder + slash), group_name(name), os.fsencode(file.path), file.role
