"""The SQLite file: creating it, connecting to it, and saying what its failures mean."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ndcmh.core.files import replacing
from ndcmh.errors import (
    DataLossError,
    FailedPreconditionError,
    ResourceExhaustedError,
    UnavailableError,
)

FILE_NAME = "store.sqlite"
FORMAT = 2
APPLICATION_ID = 0x4E44434D  # "NDCM"
# A backup names a bucket by its position here.
BUCKETS = ("facts", "log", "chunks", "keys", "payloads", "models", "requests")
DETAILS = ("keys", "payloads")  # the buckets that have a row for each item
PAGE_BYTES = 8192
WAL_BYTES = 1 << 20  # what the write-ahead log shrinks to
FULLY_CHECKED = 1_000_000  # rows, or pages, up to which SQLite's own check is quick enough

# Every bucket has one shape. A row's checksum finds a changed row, and the tally a missing one.
_BUCKET = """
CREATE TABLE {0} (
    owner INTEGER NOT NULL, id INTEGER NOT NULL, checksum INTEGER NOT NULL, data BLOB NOT NULL,
    UNIQUE (owner, id)
);
INSERT INTO tallies VALUES ('{0}', 0);
CREATE TRIGGER {0}_added AFTER INSERT ON {0} BEGIN
    UPDATE tallies SET total = total + {1} WHERE shelf = '{0}'; END;
CREATE TRIGGER {0}_removed AFTER DELETE ON {0} BEGIN
    UPDATE tallies SET total = total - {2} WHERE shelf = '{0}'; END;
"""
_FOLD = (
    "(1 + {0}.owner + ({0}.id & 0x1FFFFF) + ({0}.id >> 21 & 0x1FFFFF) + ({0}.id >> 42 & 0x3FFFFF))"
)


def damaged(what: str) -> DataLossError:
    return DataLossError(f"the store is damaged: {what}; restore a backup with `ndcmh restore`")


def full(cause: object = "only its reserve is left") -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"the server's disk is full or failing, so nothing was changed ({cause}); "
        "free some room, drop a collection, or delete items in smaller batches"
    )


def in_doubt(cause: object) -> UnavailableError:
    return UnavailableError(
        "the server's disk failed during a commit, so the write may or may not have been made; "
        f"repeat it with the same request id ({cause})"
    )


@contextmanager
def explained() -> Iterator[None]:
    """Turn SQLite's errors into ones that say what to do."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")):
            raise full(error) from None
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise FailedPreconditionError("another program has locked the store's file") from None
        raise damaged(str(error)) from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep the folder for this process alone. The system releases it if the process dies.

    The lock is on the folder itself, since a lock file could be removed while it is held.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open((folder / FILE_NAME).resolve().parent, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FailedPreconditionError(f"another server is using {folder}") from None
        yield
    finally:
        os.close(descriptor)


def connect(path: Path, *, shared: bool = False) -> sqlite3.Connection:
    """Return a connection whose commits reach the disk. Threads take turns, unless `shared`."""
    # Threads share a reader, and from Python 3.12 on they would share its cached statements too.
    connection = sqlite3.connect(
        path, isolation_level=None, check_same_thread=False, cached_statements=0 if shared else 128
    )
    try:
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = OFF;"
            f"PRAGMA journal_size_limit = {WAL_BYTES}; PRAGMA cell_size_check = ON;"
        )
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """Commit the block's writes together, or none of them.

    Raises UnavailableError if the commit may have reached the disk, though it failed.
    """
    with explained():
        connection.execute("BEGIN IMMEDIATE")
        try:
            yield connection
            _commit(connection)
        finally:
            connection.rollback()


def _commit(connection: sqlite3.Connection) -> None:
    try:
        connection.commit()
    except sqlite3.DatabaseError as error:
        # The record that decides a commit is written last, so a failed write means no commit.
        if error.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            raise
        raise in_doubt(error) from None


@contextmanager
def creating(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield an empty store, which appears at `path` only when complete."""
    with replacing(path) as temporary, explained():
        temporary.touch(0o600)
        with closing(connect(temporary)) as connection:
            connection.executescript(
                f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; BEGIN;"
                f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                "CREATE TABLE tallies (shelf TEXT PRIMARY KEY, total INTEGER) WITHOUT ROWID;"
                + "".join(
                    _BUCKET.format(s, _FOLD.format("new"), _FOLD.format("old")) for s in BUCKETS
                )
            )
            yield connection
            connection.commit()


def _one(connection: sqlite3.Connection, query: str) -> object:
    return (connection.execute(query).fetchone() or [None])[0]


def format_of(connection: sqlite3.Connection) -> object:
    return _one(connection, "PRAGMA user_version")


def check_tallies(connection: sqlite3.Connection) -> int:
    """Raise if any row has gone missing. Return the number of rows."""
    rows = 0
    for bucket in BUCKETS:
        tally = f"SELECT count(*), coalesce(sum({_FOLD.format(bucket)}), 0) FROM {bucket}"
        count, total = connection.execute(tally).fetchone()
        rows += count
        if total != _one(connection, f"SELECT total FROM tallies WHERE shelf = '{bucket}'"):
            raise damaged(f"rows are missing from {bucket!r}")
    return rows


def verify(connection: sqlite3.Connection, path: Path) -> None:
    """Raise unless this is a whole store of a known format. Rows are checked when they are read."""
    if _one(connection, "PRAGMA application_id") != APPLICATION_ID:
        raise damaged(f"{path} is empty, or is not an ndcmh store")
    if (found := format_of(connection)) not in range(1, FORMAT + 1):
        raise FailedPreconditionError(
            f"{path} has format {found}, but this release reads up to {FORMAT}; upgrade ndcmh"
        )
    is_small = max(check_tallies(connection), path.stat().st_size // 2048) <= FULLY_CHECKED
    if is_small and (verdict := _one(connection, "PRAGMA integrity_check(1)")) != "ok":
        raise damaged(f"{path}: {' '.join(str(verdict).split())}")
