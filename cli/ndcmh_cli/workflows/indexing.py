"""Sending many items through a fleet of fog nodes, in batches."""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ndcmh.client.blocking import EdgeClient
from ndcmh.client.edge import Indexed
from ndcmh.core import progress
from ndcmh.core.items import Payload
from ndcmh.core.limits import MIB
from ndcmh.errors import ResourceExhaustedError
from ndcmh.protocol.security import Credentials

BATCH_ITEMS = 1000
FEWEST_ITEMS = 8  # in a batch, which a network still encodes efficiently
BATCH_S = 2.0  # from sending a batch to its receipt, so that progress shows and nothing times out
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
    fields: Mapping[str, float] | None = None


def raw_items(view: Any) -> Iterator[Any]:
    """Yield the items of a view as an EdgeClient takes them."""
    if not hasattr(view, "toarray"):
        yield from view
        return
    for start in range(0, view.shape[0], DENSE_ROWS):
        yield from view[start : start + DENSE_ROWS].toarray()


@dataclass
class IndexingSummary:
    """`added` of the `stored` were new. `failures` holds (modality, name, reason)."""

    stored: int = 0
    added: int = 0
    failures: list[tuple[str, str | int, str]] = field(default_factory=list)

    def count(self, batch: Sequence[Entry], indexed: Indexed) -> None:
        self.stored += len(batch) - len(indexed.errors)
        self.added += indexed.receipt.changed
        for row, error in indexed.errors.items():
            self.failures.append((batch[row].modality, batch[row].name, str(error)))


class _Batcher:
    """Cuts entries into batches, whose size follows the speed of the fog's model."""

    def __init__(self) -> None:
        self._most_items = min(FEWEST_ITEMS, BATCH_ITEMS)

    def batches(self, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
        """Yield batches. Consecutive entries of one item are never parted."""
        batch, n_bytes = list[Entry](), 0
        for entry in entries:
            is_full = len(batch) >= self._most_items or n_bytes >= BATCH_BYTES
            if is_full and entry.name != batch[-1].name:
                yield batch
                batch, n_bytes = [], 0
            n_bytes += _size_bytes(entry.item) + len(entry.payload.data if entry.payload else b"")
            batch.append(entry)
        if batch:
            yield batch

    def adapt(self, n_items: int, took_s: float) -> None:
        """Size the next batches by how long one of `n_items` took."""
        fitting = int(n_items * min(4, BATCH_S / took_s))
        self._most_items = min(max(fitting, FEWEST_ITEMS), BATCH_ITEMS)


def _size_bytes(item: Any) -> int:
    """Return about how many bytes an item weighs."""
    if isinstance(item, Path):
        with suppress(OSError):
            return max(FILE_BYTES, item.stat().st_size)
        return FILE_BYTES
    if isinstance(item, bytes):
        return max(FILE_BYTES, len(item))
    return len(item) if isinstance(item, str) else int(item.nbytes)


def _send(client: EdgeClient, batch: Sequence[Entry], **options: Any) -> Indexed:
    modalities, names, items, tags, payloads, fields = zip(*batch, strict=True)
    options |= {"modality": modalities, "tags": tags, "payloads": payloads}
    options["fields"] = [own or {} for own in fields]
    for attempt in range(BUSY_TRIES):
        with suppress(ResourceExhaustedError):
            return client.index(names, items, **options)
        time.sleep(0.02 * 2**attempt)
    return client.index(names, items, **options)


def connect(addresses: Sequence[str], credentials: Credentials, **options: Any) -> EdgeClient:
    """Return a client that waits as suits a long job. `options` are EdgeClient's."""
    return EdgeClient(
        addresses, credentials, **{"retry_s": RETRY_S, "timeout_s": TIMEOUT_S, **options}
    )


def send_entries(
    addresses: Sequence[str],
    credentials: Credentials,
    collection: str,
    entries: Iterable[Entry],
    *,
    store_items: bool = False,
    **client_options: Any,
) -> Generator[tuple[list[Entry], Indexed], None, None]:
    """Send batches to every fog node at once, and yield each with its outcome.

    If a node fails, the others take its batches. With `store_items` the cloud keeps each raw item.
    """
    batcher = _Batcher()
    pending: dict[Future[Indexed], tuple[EdgeClient, list[Entry], float]] = {}

    def collect() -> tuple[list[Entry], Indexed]:
        """Wait for one batch, which leaves its client free."""
        future = next(as_completed(pending))
        client, batch, sent_at = pending.pop(future)
        batcher.adapt(len(batch), time.perf_counter() - sent_at)
        free.append(client)
        return batch, future.result()

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(IN_FLIGHT * len(addresses)))
        rotations = ([*addresses[first:], *addresses[:first]] for first in range(len(addresses)))
        clients = [connect(each, credentials, **client_options) for each in rotations]
        free = [stack.enter_context(client) for client in clients] * IN_FLIGHT
        for batch in batcher.batches(entries):
            if not free:
                yield collect()
            client = free.pop()
            future = pool.submit(
                _send, client, batch, collection=collection, store_items=store_items
            )
            pending[future] = client, batch, time.perf_counter()
        while pending:
            yield collect()


def index_entries(
    addresses: Sequence[str],
    credentials: Credentials,
    collection: str,
    entries: Iterable[Entry],
    total: int,
    **options: Any,
) -> IndexingSummary:
    """Encode and store every entry, as `send_entries` does. `total` is for the progress bar."""
    summary, advance = IndexingSummary(), progress.stage("Indexing", total)
    outcomes = send_entries(addresses, credentials, collection, entries, **options)
    with closing(outcomes):
        for batch, indexed in outcomes:
            summary.count(batch, indexed)
            advance(len(batch))
    return summary
