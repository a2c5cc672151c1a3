"""Reading the store as it was at one sequence number."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core.arrays import Ids, distinct
from ndcmh.core.items import Items
from ndcmh_server.shards.shard import Change
from ndcmh_server.state import State
from ndcmh_server.store import blobs, database, metadata
from ndcmh_server.store.bucket import Bucket, DamagedRowError
from ndcmh_server.store.database import explained

REPLAYED_ITEMS = 1 << 20


class StoredBytes(NamedTuple):
    chunk_bytes: int
    log_rows: int
    log_bytes: int


class Reader:
    """An open read transaction, which later writes do not disturb."""

    def __init__(
        self, connection: sqlite3.Connection, release: Callable[[sqlite3.Connection], None]
    ) -> None:
        self._connection, self._release = connection, release
        with explained():
            connection.execute("BEGIN")
            self.sequence: int = metadata.read(connection, 0, metadata.HEAD)["sequence"]

    def close(self) -> None:
        self._connection.rollback()
        self._release(self._connection)

    def state(self) -> State:
        """Return the catalog, and each table's head."""
        with explained():
            return metadata.read_state(self._connection)

    def stored_bytes(self, table: int) -> StoredBytes:
        """Return the size of a table's chunks and of its log."""
        with explained():
            chunks, log = (Bucket(self._connection, name, table) for name in ("chunks", "log"))
            return StoredBytes(chunks.extent()[1], *log.extent())

    def chunks(self, table: int) -> Iterator[Items]:
        """Yield a table's compacted items, in id order."""
        with explained():
            for _, blob in Bucket(self._connection, "chunks", table).scan():
                if isinstance(items := blobs.decode_change(blob), Items):
                    yield items

    def log(self, table: int) -> Iterator[Change]:
        """Yield the changes that bring the chunks up to date. Runs of upserts come joined."""
        run: list[Items] = []
        n_items = 0
        with explained():
            for _, blob in Bucket(self._connection, "log", table).scan():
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

    def change_from(self, bucket: str, table: int, first: int) -> tuple[int, Change] | None:
        """Return the first chunk, or row of the log, whose id is at least `first`, and that id."""
        with explained():
            row = Bucket(self._connection, bucket, table).first_from(first)
        return None if row is None else (row[0], blobs.decode_change(row[1]))

    def rows(self, bucket: str, owner: int, ids: Ids) -> dict[int, bytes]:
        """Return the row of each of `ids` that has one."""
        try:
            return self._look_up(bucket, owner, ids, Bucket.get)
        except DamagedRowError as error:
            if bucket == "payloads" and error.number is not None:
                keys = self.rows("keys", owner, np.array([error.number], np.uint64))
                error.key = keys.get(error.number, b"").decode()
            raise

    def sizes(self, bucket: str, owner: int, ids: Ids) -> dict[int, int]:
        """Return the bytes that `rows` would read for each id."""
        return self._look_up(bucket, owner, ids, Bucket.sizes)

    def _look_up(
        self, name: str, table: int, ids: Ids, read: Callable[[Bucket, list[int]], dict[int, Any]]
    ) -> dict[int, Any]:
        bucket = Bucket(self._connection, name, table)
        with explained():
            is_bare = len(ids) > 1 and bucket.is_empty()
            return {} if is_bare else read(bucket, distinct(ids).tolist())

    def model_file(self, number: int) -> bytes:
        """Return a published model's file."""
        with explained():
            return b"".join(data for _, data in Bucket(self._connection, "models", number).scan())

    def having_rows(self, buckets: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
        """Return those of the (bucket, owner) pairs that are not empty."""
        with explained():
            return [pair for pair in buckets if not Bucket(self._connection, *pair).is_empty()]

    def receipts(
        self, position: int, most: int, sequence: int
    ) -> tuple[dict[int, bytes], int | None]:
        """Return a page of `Bucket.added_after`, of the requests that came by `sequence`."""
        with explained():
            rows, last = Bucket(self._connection, "requests").added_after(position, most)
        earlier = {number: row for number, row in rows.items() if json.loads(row)[2] <= sequence}
        return earlier, last if len(earlier) == len(rows) else None

    def check_tallies(self) -> None:
        """Raise if any row has gone missing."""
        with explained():
            database.check_tallies(self._connection)
