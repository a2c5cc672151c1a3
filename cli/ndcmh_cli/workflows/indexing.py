"""Indexing many items through a fleet of fog nodes, with a journal to resume from."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ndcmh.client.blocking import EdgeClient
from ndcmh.client.edge import Indexed
from ndcmh.core import progress
from ndcmh.core.files import user_cache
from ndcmh.core.items import Payload
from ndcmh.core.limits import MIB
from ndcmh.errors import ResourceExhaustedError
from ndcmh.protocol.security import Credentials

if TYPE_CHECKING:
    from ndcmh.datasets.dataset import Subset

BATCH_ITEMS = 1000
BATCH_BYTES = 3 * MIB
FILE_BYTES = 50_000  # a file counts as at least this, since it is slow to read
IN_FLIGHT = 2  # per fog node
RETRY_S = 15.0
TIMEOUT_S = 300.0
BUSY_TRIES = 8  # of a batch that an overloaded server refuses
DENSE_ROWS = 256  # of a sparse matrix, at a time


class Entry(NamedTuple):
    """One item in one modality. `name` is its key or id."""

    modality: str
    name: str | int
    item: Any
    tags: Sequence[str] = ()
    payload: Payload | None = None


def raw_items(view: Any) -> Iterator[Any]:
    """Yield the items of a view as an EdgeClient takes them."""
    if not hasattr(view, "toarray"):
        yield from view
        return
    for start in range(0, view.shape[0], DENSE_ROWS):
        yield from view[start : start + DENSE_ROWS].toarray()


def entries_of(
    items: "Subset", modalities: Iterable[str], classes: Sequence[str], *, with_payloads: bool
) -> Iterator[Entry]:
    """Yield a data set's items, each in all its modalities, and tagged with its classes.

    A payload is a text or a file's URI.
    """
    views = {modality: raw_items(items.views[modality]) for modality in modalities}
    for key, flags, *own in zip(items.keys, items.labels, *views.values(), strict=True):
        tags = [classes[column] for column in flags.nonzero()[0]]
        for modality, item in zip(views, own, strict=True):
            yield Entry(modality, key, item, tags, _payload(item) if with_payloads else None)


def _payload(item: Any) -> Payload | None:
    if isinstance(item, str):
        return Payload(item.encode(errors="replace"))
    return Payload(uri=item.as_uri()) if isinstance(item, Path) else None


@dataclass
class IndexingSummary:
    """`added` of the `stored` were new. `failures` holds (modality, name, reason)."""

    stored: int = 0
    added: int = 0
    resumed: int = 0
    failures: list[tuple[str, str | int, str]] = field(default_factory=list)

    def count(self, batch: Sequence[Entry], indexed: Indexed) -> None:
        self.stored += len(batch) - len(indexed.errors)
        self.added += indexed.receipt.changed
        for row, error in indexed.errors.items():
            self.failures.append((batch[row].modality, batch[row].name, str(error)))


class Journal:
    """The batches that were acknowledged, by a digest of their contents; kept until all are."""

    def __init__(self, *identity: object) -> None:
        name, cache = hashlib.sha256(repr(identity).encode()).hexdigest()[:24], user_cache()
        self._path = cache and cache / "ndcmh" / "indexing" / name
        self.done = set[str]()
        if self._path:
            with suppress(OSError):
                self.done = set(self._path.read_text().split())

    def add(self, digest: str) -> None:
        if self._path:
            with suppress(OSError):  # without it, an interrupted run only starts again
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a") as file:
                    print(digest, file=file)

    def finish(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()


def _size_and_signature(item: Any) -> tuple[int, bytes]:
    """Return about how many bytes an item weighs, and what changes when the item does."""
    if isinstance(item, Path):
        with suppress(OSError):
            stat = item.stat()
            signature = ascii((item, stat.st_size, stat.st_mtime_ns)).encode()
            return max(FILE_BYTES, stat.st_size), signature
        return FILE_BYTES, b"missing"
    if isinstance(item, bytes):
        return max(FILE_BYTES, len(item)), item
    data = item.encode(errors="replace") if isinstance(item, str) else item.tobytes()
    return len(data), data


def _batches(entries: Iterable[Entry]) -> Iterator[tuple[list[Entry], str]]:
    """Yield batches, each with a digest. Consecutive entries of one item are never parted."""
    batch, n_bytes, digest = list[Entry](), 0, hashlib.sha256()
    for entry in entries:
        is_full = len(batch) >= BATCH_ITEMS or n_bytes >= BATCH_BYTES
        if is_full and entry.name != batch[-1].name:
            yield batch, digest.hexdigest()
            batch, n_bytes, digest = [], 0, hashlib.sha256()
        size, signature = _size_and_signature(entry.item)
        digest.update(signature + ascii((entry.modality, entry.name, entry.tags)).encode())
        n_bytes += size + len(entry.payload.data if entry.payload else b"")
        batch.append(entry)
    if batch:
        yield batch, digest.hexdigest()


def _send(client: EdgeClient, batch: Sequence[Entry], **options: Any) -> Indexed:
    modalities, names, items, tags, payloads = zip(*batch, strict=True)
    options |= {"modality": modalities, "tags": tags, "payloads": payloads}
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
) -> IndexingSummary:
    """Send batches to every fog node at once. If one fails, the others take its batches.

    Args:
        addresses: The fog nodes.
        total: The number of entries, for the progress bar.
        store_items: Whether the cloud keeps each raw item.
        journal: Batches that it lists are skipped, and those that are stored are added to it.
    """
    summary, advance = IndexingSummary(), progress.stage("Indexing", total)
    pending: dict[Future[Indexed], tuple[EdgeClient, list[Entry], str]] = {}

    def collect() -> EdgeClient:
        """Wait for one batch, and return the client that it leaves free."""
        future = next(as_completed(pending))
        client, batch, digest = pending.pop(future)
        summary.count(batch, future.result())
        if journal and not future.result().errors:
            journal.add(digest)
        advance(len(batch))
        return client

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(IN_FLIGHT * len(addresses)))
        rotations = ([*addresses[first:], *addresses[:first]] for first in range(len(addresses)))
        free = [
            stack.enter_context(EdgeClient(each, credentials, retry_s=RETRY_S, timeout_s=TIMEOUT_S))
            for each in rotations
        ]
        free *= IN_FLIGHT
        for batch, digest in _batches(entries):
            if journal and digest in journal.done:
                summary.resumed += len(batch)
                advance(len(batch))
                continue
            client = free.pop() if free else collect()
            future = pool.submit(
                _send, client, batch, collection=collection, store_items=store_items
            )
            pending[future] = client, batch, digest
        while pending:
            collect()
    if journal:
        journal.finish()
    return summary
