"""Removing what is no longer needed, in steps that each take little time and little room.

Each step is a transaction of its own, which changes about `most_pages` pages at most.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ndcmh.core.arrays import Ids, distinct
from ndcmh_server.store import blobs, database, metadata
from ndcmh_server.store.bucket import Bucket, owners_with

REMEMBERED_S = 24 * 3600
REMEMBERED_REQUESTS = 1_000_000
ITEM_PAGES = 4  # that removing one item's key and payload may change
LARGE_ROWS = 4  # chunks, rows of the log or pieces of a model that are removed at once
REQUESTS_AT_ONCE = 256

Step = Callable[[], object]


def dropped_owners(connection: sqlite3.Connection) -> list[int]:
    """Return the dropped tables and models that still have rows."""
    return owners_with(connection, "facts", metadata.DROPPED)


def remove_dropped(connection: sqlite3.Connection, owner: int, most_pages: int) -> None:
    """Remove some rows of a dropped table or model. The row that says so goes last."""
    with database.transaction(connection):
        for name in (*database.DETAILS, "models", "chunks", "log", "facts"):
            most = most_pages // 2 if name in database.DETAILS else LARGE_ROWS
            if Bucket(connection, name, owner).remove_range(most=most):
                return


def steps_to_finish_deletes(connection: sqlite3.Connection, most_pages: int) -> Iterator[Step]:
    """Yield the steps that remove the keys and payloads which deletes left behind."""

    def remove_details(table: int, ids: Ids) -> None:
        with database.transaction(connection):
            for name in database.DETAILS:
                Bucket(connection, name, table).remove(ids)

    def mark_finished(table: int) -> None:
        with database.transaction(connection):
            Bucket(connection, "facts", table).remove_range(metadata.DELETED, metadata.DELETED)

    n_items = most_pages // ITEM_PAGES
    for table in owners_with(connection, "facts", metadata.DELETED):
        buckets = [Bucket(connection, name, table) for name in database.DETAILS]
        sequences = metadata.read(connection, table, metadata.DELETED)
        for blob in Bucket(connection, "log", table).get(sequences).values():
            ids = distinct(np.asarray(blobs.decode_change(blob)))
            for start in range(0, len(ids), n_items):
                part = ids[start : start + n_items]
                if any(bucket.sizes(part.tolist()) for bucket in buckets):
                    yield partial(remove_details, table, part)
        yield partial(mark_finished, table)


def step_to_forget_requests(connection: sqlite3.Connection) -> Step | None:
    """Return the step that forgets the oldest request ids, if none of them need be remembered."""
    (newest,) = connection.execute("SELECT max(rowid) FROM requests").fetchone()
    query = "SELECT rowid, data FROM requests ORDER BY rowid LIMIT 1 OFFSET ?"
    for rowid, data in connection.execute(query, (REQUESTS_AT_ONCE - 1,)).fetchall():
        if rowid < newest - REMEMBERED_REQUESTS or _age_s(data) > REMEMBERED_S:
            return partial(connection.execute, "DELETE FROM requests WHERE rowid <= ?", (rowid,))
    return None


def _age_s(receipt: bytes) -> float:
    """Return a stored receipt's age. A damaged one counts as new, and goes with later ones."""
    try:
        return time.time() - float(json.loads(receipt)[0])
    except (ValueError, TypeError, LookupError):
        return 0.0


def step_to_return_pages(
    connection: sqlite3.Connection, most_pages: int, keep_some: bool
) -> Step | None:
    """Return the step that gives free pages back to the file system, if there are any.

    `keep_some` leaves a few for the next writes.
    """
    (pages,) = connection.execute("PRAGMA page_count").fetchone()
    (free,) = connection.execute("PRAGMA freelist_count").fetchone()
    if free <= (max(8, pages // 16) if keep_some else 0):
        return None
    return partial(connection.executescript, f"PRAGMA incremental_vacuum({most_pages // 2})")
