"""A backup is a copy of the store's file. Restoring checks all of it, and begins a new epoch."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO

from ndcmh.errors import FailedPreconditionError
from ndcmh.files import replacing
from ndcmh_server.store import database
from ndcmh_server.store.reader import HEAD, read_fact
from ndcmh_server.store.shelf import Shelf
from ndcmh_server.store.store import Store, begin_epoch


def take_backup(store: Store) -> BinaryIO:
    """Return an open copy of the store as it is now, which vanishes when it is closed."""
    store.scratch.mkdir(0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.scratch) as folder, database.explained():
        path = Path(folder, database.FILE_NAME)
        with closing(store.reader()) as reader, closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            reader.copy_to(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        return path.open("rb")


def restore(backup: Path, folder: Path) -> int:
    """Make `folder`, which must hold no store, a copy of `backup`. Return its sequence number."""
    target = folder / database.FILE_NAME
    with ExitStack() as stack, database.explained():
        stack.callback(database.lock_folder(folder).release)
        if any(folder.glob(f"{database.FILE_NAME}*")):
            raise FailedPreconditionError(
                f"{folder} already holds a store; restore to a new folder"
            )
        if backup.with_name(f"{backup.name}-wal").exists():
            raise FailedPreconditionError(
                f"{backup} is a live store, not a backup; use `ndcmh backup`"
            )
        temporary = stack.enter_context(replacing(target))
        temporary.touch(0o600)
        shutil.copyfile(backup, temporary)
        connection = stack.enter_context(closing(database.connect(temporary)))
        database.verify(connection, temporary)
        for _ in _every_row(connection):
            pass
        sequence: int = read_fact(connection, 0, HEAD)["sequence"]
        begin_epoch(connection, sequence)
    return sequence


def _every_row(connection: sqlite3.Connection) -> Iterator[object]:
    for name in database.SHELVES:
        for (owner,) in connection.execute(f"SELECT DISTINCT owner FROM {name}").fetchall():
            yield from Shelf(connection, name, owner).scan()
