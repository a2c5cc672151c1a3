"""The rows of JSON that describe the store and each of its tables."""

import json
import secrets
import sqlite3
from collections.abc import Iterator
from typing import Any

from ndcmh_server.catalog import Catalog
from ndcmh_server.state import State, TableHead
from ndcmh_server.store.bucket import Bucket
from ndcmh_server.store.database import damaged

# The ids of the rows in the bucket "facts". The store itself is the owner 0.
HEAD = 0  # the store's epoch, sequence number and commit id, or a table's TableHead
CATALOG = 1
DROPPED = 2  # the owner's rows are still to be removed
DELETED = 3  # the deletes in a table's log whose keys and payloads are still to be removed


def read(connection: sqlite3.Connection, owner: int, number: int) -> Any:
    found = Bucket(connection, "facts", owner).get([number])
    if not found:
        raise damaged("a row of 'facts' is missing")
    return json.loads(found[number])


def write(connection: sqlite3.Connection, owner: int, number: int, value: Any) -> None:
    Bucket(connection, "facts", owner).put([(number, json.dumps(value).encode())])


def read_state(connection: sqlite3.Connection) -> State:
    head = read(connection, 0, HEAD)
    catalog = Catalog.from_json(read(connection, 0, CATALOG))
    heads = {table: TableHead(**read(connection, table, HEAD)) for table in catalog.tables}
    return State(head["epoch"], head["sequence"], catalog, heads, head.get("commit", head["epoch"]))


def differences(before: State | None, after: State) -> Iterator[tuple[int, int, Any]]:
    """Yield the owner, id and value of each row of `after` that `before` lacks."""
    yield 0, HEAD, {"epoch": after.epoch, "sequence": after.sequence, "commit": after.commit_id}
    if before is None or after.catalog is not before.catalog:
        yield 0, CATALOG, after.catalog.to_json()
    for table, head in after.heads.items():
        if before is None or head is not before.heads.get(table):
            yield table, HEAD, head._asdict()


def begin_epoch(connection: sqlite3.Connection, sequence: int, commit_id: str = "") -> None:
    """Give the store a new epoch. Shards of its last commit stay valid only if that is named."""
    epoch = secrets.token_hex(4)
    head = {"epoch": epoch, "sequence": sequence, "commit": commit_id or secrets.token_hex(8)}
    write(connection, 0, HEAD, head)
