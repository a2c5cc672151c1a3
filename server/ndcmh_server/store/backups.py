"""The form of a backup, and making a data folder of one.

A backup is MAGIC, then batches of the store's live rows, then the SHA-256 of all that. A batch is
a header, its rows' ids and sizes, and their data.
"""

import shutil
import sqlite3
import struct
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from ndcmh.core.files import DIGEST_BYTES, ends_in_its_digest, replacing
from ndcmh.errors import DataLossError, FailedPreconditionError
from ndcmh_server.store import database, metadata, opening
from ndcmh_server.store.acknowledged import AcknowledgedFile
from ndcmh_server.store.bucket import Bucket

MAGIC = b"ndcmh backup %d\n" % database.FORMAT

_HEADER = struct.Struct("<BQI")  # the position in database.BUCKETS, the owner, the number of rows
_SQLITE_MAGIC = b"SQLite format 3\0"


def encode_rows(bucket: str, owner: int, rows: Mapping[int, bytes]) -> bytes:
    """Return one batch of a backup."""
    header = _HEADER.pack(database.BUCKETS.index(bucket), owner, len(rows))
    ids = np.fromiter(rows, "<u8", len(rows))
    sizes = np.fromiter(map(len, rows.values()), "<u4", len(rows))
    return b"".join((header, ids.tobytes(), sizes.tobytes(), *rows.values()))


def restore(backup: Path, folder: Path) -> int:
    """Make `folder`, which must hold no store, a copy of `backup`. Return its sequence number."""
    with backup.open("rb") as file:
        start = file.read(64)
    if not start.startswith((MAGIC, _SQLITE_MAGIC)):
        if start.startswith(MAGIC.rstrip(b"0123456789\n")):
            raise FailedPreconditionError(f"{backup} is of a newer format; upgrade ndcmh")
        raise DataLossError(f"{backup} is not a file that `ndcmh backup` wrote")
    with database.locked(folder), database.explained():
        if any(folder.glob(f"{database.FILE_NAME}*")):
            raise FailedPreconditionError(
                f"{folder} already holds a store; restore to a new folder"
            )
        load = _load if start.startswith(MAGIC) else _copy_format_1
        sequence = load(backup, folder / database.FILE_NAME)
        AcknowledgedFile(folder, sequence).close()
    return sequence


def _renew_epoch(connection: sqlite3.Connection) -> int:
    sequence = metadata.read_state(connection).sequence
    metadata.begin_epoch(connection, sequence)
    return sequence


def _load(backup: Path, target: Path) -> int:
    if not ends_in_its_digest(backup):
        raise DataLossError(f"{backup} is damaged or cut short; use another backup")
    with database.creating(target) as connection:
        for bucket, owner, rows in _batches(backup):
            Bucket(connection, bucket, owner).put(rows)
        return _renew_epoch(connection)


def _batches(backup: Path) -> Iterator[tuple[str, int, list[tuple[int, bytes]]]]:
    end = backup.stat().st_size - DIGEST_BYTES
    with backup.open("rb") as file:
        file.seek(len(MAGIC))
        while file.tell() < end:
            bucket, owner, n_rows = _HEADER.unpack(file.read(_HEADER.size))
            ids = np.frombuffer(file.read(8 * n_rows), "<u8").tolist()
            sizes = np.frombuffer(file.read(4 * n_rows), "<u4").tolist()
            rows = list(zip(ids, map(file.read, sizes), strict=True))
            yield database.BUCKETS[bucket], owner, rows


def _copy_format_1(backup: Path, target: Path) -> int:
    """A backup of format 1 is a copy of the store's file."""
    if backup.with_name(f"{backup.name}-wal").exists():
        raise FailedPreconditionError(f"{backup} is a live store, not a backup; use `ndcmh backup`")
    with replacing(target) as temporary:
        temporary.touch(0o600)
        shutil.copyfile(backup, temporary)
        with closing(database.connect(temporary)) as connection:
            database.verify(connection, temporary)
            for _ in _every_row(connection):
                pass
            if database.format_of(connection) == 1:
                opening.upgrade_format_1(connection)
            return _renew_epoch(connection)


def _every_row(connection: sqlite3.Connection) -> Iterator[object]:
    for name in database.BUCKETS:
        for (owner,) in connection.execute(f"SELECT DISTINCT owner FROM {name}").fetchall():
            yield from Bucket(connection, name, owner).scan()
