"""Removing what is no longer needed, in steps that each take little time and little room.

Each function makes one step, in a transaction of its own, and returns whether it did anything.
"""

import json
import sqlite3
import time
from collections.abc import Iterator

import numpy as np

from ndcmh.core.arrays import distinct
from ndcmh_server.store import blobs, database, facts
from ndcmh_server.store.shelf import Shelf, owners_with

REMEMBERED_S = 24 * 3600
REMEMBERED_REQUESTS = 1_000_000


def dropped_owners(connection: sqlite3.Connection) -> list[int]:
    """Return the dropped tables and models that still have rows."""
    return owners_with(connection, "facts", facts.DROPPED)


def remove_dropped(connection: sqlite3.Connection, owner: int, most_rows: int) -> bool:
    """Remove some rows of a dropped table or model. The fact that says so goes last."""
    with database.transaction(connection):
        for name in reversed(database.SHELVES):
            most = most_rows if name in database.DETAILS else 4  # the others' rows are large
            if Shelf(connection, name, owner).remove_range(most=most):
                return True
    return False


def finish_deletes(connection: sqlite3.Connection, most_rows: int) -> Iterator[None]:
    """Remove the keys and payloads that deletes left behind, yielding after each step."""
    for table in owners_with(connection, "facts", facts.DELETED):
        sequences = facts.read_fact(connection, table, facts.DELETED)
        for blob in Shelf(connection, "log", table).get(sequences).values():
            ids = distinct(np.asarray(blobs.decode_change(blob)))
            for start in range(0, len(ids), most_rows):
                with database.transaction(connection):
                    for name in database.DETAILS:
                        Shelf(connection, name, table).remove(ids[start : start + most_rows])
                yield
        with database.transaction(connection):
            Shelf(connection, "facts", table).remove_range(facts.DELETED, facts.DELETED)


def forget_requests(connection: sqlite3.Connection) -> bool:
    """Forget the oldest 256 request ids, if none of them need be remembered."""
    (newest,) = connection.execute("SELECT max(rowid) FROM requests").fetchone()
    oldest = "SELECT rowid, data FROM requests ORDER BY rowid LIMIT 1 OFFSET 255"
    for rowid, data in connection.execute(oldest).fetchall():
        if rowid < newest - REMEMBERED_REQUESTS or json.loads(data)[0] < time.time() - REMEMBERED_S:
            with database.transaction(connection):
                connection.execute("DELETE FROM requests WHERE rowid <= ?", (rowid,))
            return True
    return False


def return_pages(connection: sqlite3.Connection, most_pages: int, *, keep_some: bool) -> bool:
    """Give free pages back to the file system. `keep_some` leaves a few for the next writes."""
    (pages,) = connection.execute("PRAGMA page_count").fetchone()
    (free,) = connection.execute("PRAGMA freelist_count").fetchone()
    if free <= (max(8, pages // 16) if keep_some else 0):
        return False
    connection.executescript(f"PRAGMA incremental_vacuum({most_pages})")
    return True
