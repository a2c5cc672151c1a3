"""Reading the store as it was at one sequence number."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ndcmh.arrays import Ids, Ints, distinct
from ndcmh.items import NO_PAYLOAD, Items, Payload
from ndcmh_server.catalog import Catalog
from ndcmh_server.shard import Change
from ndcmh_server.state import State, TableHead
from ndcmh_server.store import blobs
from ndcmh_server.store.database import damaged, explained
from ndcmh_server.store.shelf import Shelf

# The ids of the facts that owner 0 has. Each table's head is fact HEAD of the table's own number.
HEAD, CATALOG = 0, 1
REPLAYED_ITEMS = 1 << 20

Details = tuple[list[str] | None, list[Payload] | None]  # keys and payloads


def read_fact(connection: sqlite3.Connection, owner: int, number: int) -> Any:
    found = Shelf(connection, "facts", owner).get([number])
    if not found:
        raise damaged("a row of 'facts' is missing")
    return json.loads(found[number])


class Reader:
    """An open read transaction, which later writes do not disturb."""

    def __init__(
        self, connection: sqlite3.Connection, release: Callable[[sqlite3.Connection], None]
    ) -> None:
        self._connection, self._release = connection, release
        self.n_threads = 0  # those that are using it, as their caller counts them
        with explained():
            connection.execute("BEGIN")
            self._head = read_fact(connection, 0, HEAD)
        self.sequence: int = self._head["sequence"]

    def close(self) -> None:
        self._connection.rollback()
        self._release(self._connection)

    def state(self) -> State:
        """Return the catalog, and each table's head."""
        with explained():
            catalog = Catalog.from_json(read_fact(self._connection, 0, CATALOG))
            heads = {t: TableHead(**read_fact(self._connection, t, HEAD)) for t in catalog.tables}
        return State(self._head["epoch"], self.sequence, catalog, heads)

    def stored_bytes(self, table: int) -> tuple[int, int, int]:
        """Return the bytes of a table's chunks, then the rows and bytes of its log."""
        with explained():
            chunks, log = (Shelf(self._connection, name, table) for name in ("chunks", "log"))
            return chunks.extent()[1], *log.extent()

    def chunks(self, table: int) -> Iterator[Items]:
        """Yield a table's compacted items, in id order."""
        with explained():
            for _, blob in Shelf(self._connection, "chunks", table).scan():
                if isinstance(items := blobs.decode_change(blob), Items):
                    yield items

    def log(self, table: int) -> Iterator[Change]:
        """Yield the changes that bring the chunks up to date. Runs of upserts come joined."""
        run: list[Items] = []
        n_items = 0
        with explained():
            for _, blob in Shelf(self._connection, "log", table).scan():
                change = blobs.decode_change(blob)
                if run and (n_items >= REPLAYED_ITEMS or not isinstance(change, Items)):
                    yield Items.concatenate(run)
                    run, n_items = [], 0
                if isinstance(change, Items):
                    run.append(change)
                    n_items += len(change)
                else:
                    yield change
        if run:
            yield Items.concatenate(run)

    def details(self, table: int, ids: Ids, with_keys: bool, with_payloads: bool) -> Details:
        """Return each id's key or "", and its payload or an empty one, as asked."""

        def each(name: str, decode: Callable[[bytes], Any], absent: Any) -> list[Any]:
            found = self._look_up(name, table, ids, Shelf.get)
            decoded = {number: decode(data) for number, data in found.items()}
            return [decoded.get(n, absent) for n in ids.tolist()] if found else [absent] * len(ids)

        return (
            each("keys", bytes.decode, "") if with_keys else None,
            each("payloads", blobs.decode_payload, NO_PAYLOAD) if with_payloads else None,
        )

    def sizes(self, table: int, ids: Ids, with_keys: bool, with_payloads: bool) -> Ints:
        """Return the bytes that `details` would read for each id."""
        sizes = np.zeros(len(ids), np.int64)
        for name in ["keys"] * with_keys + ["payloads"] * with_payloads:
            if found := self._look_up(name, table, ids, Shelf.sizes):
                sizes += [found.get(number, 0) for number in ids.tolist()]
        return sizes

    def _look_up(
        self, name: str, table: int, ids: Ids, read: Callable[[Shelf, list[int]], dict[int, Any]]
    ) -> dict[int, Any]:
        shelf = Shelf(self._connection, name, table)
        with explained():
            is_bare = len(ids) > 1 and shelf.is_empty()
            return {} if is_bare else read(shelf, distinct(ids).tolist())

    def model_file(self, number: int) -> bytes:
        """Return a published model's file."""
        with explained():
            return b"".join(data for _, data in Shelf(self._connection, "models", number).scan())

    def copy_to(self, target: sqlite3.Connection) -> None:
        """Copy the whole store into an empty database."""
        with explained():
            self._connection.backup(target)
