"""Indexing many items through a fleet of fog nodes, with a journal to resume from."""

import hashlib
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ndcmh import progress
from ndcmh.client.blocking import EdgeClient
from ndcmh.client.edge import Indexed
from ndcmh.errors import ResourceExhaustedError
from ndcmh.items import Payload
from ndcmh.limits import MIB
from ndcmh.rpc.security import Credentials

BATCH_ITEMS, BATCH_BYTES = 1000, 3 * MIB
FILE_BYTES = 50_000  # a file counts as at least this, since it is slow to read
IN_FLIGHT = 2  # per fog node
RETRY_S, BUSY_TRIES = 15.0, 8


class Entry(NamedTuple):
    """One item in one modality. `name` is its key or id."""

    modality: str
    name: str | int
    item: Any
    tags: Sequence[str] = ()
    payload: Payload | None = None


@dataclass
class Tally:
    """`added` of the `stored` were new. `failures` holds (modality, name, reason)."""

    stored: int = 0
    added: int = 0
    resumed: int = 0
    failures: list[tuple[str, str | int, str]] = field(default_factory=list)


class Journal:
    """The batches that were acknowledged, by a digest of their contents; kept until all are."""

    def __init__(self, *identity: object) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        name = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        self._path = cache / "ndcmh" / "indexing" / name
        self.done = set(self._path.read_text().split()) if self._path.exists() else set()

    def add(self, digest: str) -> None:
        with suppress(OSError):  # without it, an interrupted run only starts again
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                print(digest, file=file)

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)


def _stamp(item: Any) -> tuple[int, bytes]:
    """Return about how many bytes an item weighs, and what changes when the item does."""
    if isinstance(item, Path):
        with suppress(OSError):
            stat = item.stat()
            return max(
                FILE_BYTES, stat.st_size
            ), f"{item} {stat.st_size} {stat.st_mtime_ns}".encode(errors="replace")
        return FILE_BYTES, b"missing"
    if isinstance(item, bytes):
        return max(FILE_BYTES, len(item)), item
    data = item.encode(errors="replace") if isinstance(item, str) else item.tobytes()
    return len(data), data


def _batches(entries: Iterable[Entry]) -> Iterator[tuple[list[Entry], str]]:
    """Yield runs of one modality and one kind of name, each with a digest."""
    batch: list[Entry] = []
    n_bytes, digest = 0, hashlib.sha256()
    for entry in entries:
        is_unlike = batch and (batch[0].modality, type(batch[0].name)) != (
            entry.modality,
            type(entry.name),
        )
        if is_unlike or len(batch) == BATCH_ITEMS or n_bytes >= BATCH_BYTES:
            yield batch, digest.hexdigest()
            batch, n_bytes, digest = [], 0, hashlib.sha256()
        size, stamp = _stamp(entry.item)
        digest.update(stamp + ascii((entry.modality, entry.name, entry.tags)).encode())
        n_bytes += size + len(entry.payload.data if entry.payload else b"")
        batch.append(entry)
    if batch:
        yield batch, digest.hexdigest()


def _send(client: EdgeClient, batch: Sequence[Entry], **options: Any) -> Indexed:
    modalities, names, items, tags, payloads = zip(*batch, strict=True)
    options |= {"modality": modalities[0], "tags": tags, "payloads": payloads}
    for attempt in range(BUSY_TRIES):
        with suppress(ResourceExhaustedError):
            return client.index(names, items, **options)
        time.sleep(0.02 * 2**attempt)
    return client.index(names, items, **options)


def index_entries(
    addresses: Sequence[str],
    credentials: Credentials,
    collection: str,
    entries: Iterable[Entry],
    total: int,
    *,
    store_items: bool = False,
    journal: Journal | None = None,
) -> Tally:
    """Send batches to every fog node at once. If one fails, the others take its batches."""
    tally, advance = Tally(), progress.stage("Indexing", total)
    pending: deque[tuple[Future[Indexed], EdgeClient, list[Entry], str]] = deque()

    def collect() -> EdgeClient:
        wait([future for future, *_ in pending], return_when=FIRST_COMPLETED)
        future, client, batch, digest = finished = next(each for each in pending if each[0].done())
        pending.remove(finished)
        receipt, errors = future.result().receipt, future.result().errors
        tally.stored, tally.added = (
            tally.stored + len(batch) - len(errors),
            tally.added + receipt.changed,
        )
        tally.failures += [(*batch[row][:2], str(error)) for row, error in errors.items()]
        if journal and not errors:
            journal.add(digest)
        advance(len(batch))
        return client

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(IN_FLIGHT * len(addresses)))
        rotations = ([*addresses[first:], *addresses[:first]] for first in range(len(addresses)))
        free = [
            stack.enter_context(EdgeClient(each, credentials, retry_s=RETRY_S, timeout_s=300))
            for each in rotations
        ]
        free *= IN_FLIGHT
        for batch, digest in _batches(entries):
            if journal and digest in journal.done:
                tally.resumed += len(batch)
                advance(len(batch))
                continue
            client = free.pop() if free else collect()
            future = pool.submit(
                _send, client, batch, collection=collection, store_items=store_items
            )
            pending.append((future, client, batch, digest))
        while pending:
            collect()
    if journal:
        journal.finish()
    return tally
