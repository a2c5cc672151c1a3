"""The cloud's reads: searches that share passes over a table, pages, keys and payloads."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ndcmh import limits
from ndcmh.arrays import Ids, Ints
from ndcmh.items import Items
from ndcmh.query import Queries, Scope
from ndcmh.records import Records, SearchOptions
from ndcmh.results import Results
from ndcmh.rpc.batching import Batcher
from ndcmh.rpc.calls import Call
from ndcmh.rpc.wire import HIT_BYTES
from ndcmh.search.table import Page
from ndcmh_server.cloud import View
from ndcmh_server.shards import INLINE_IDS, Shards
from ndcmh_server.state import State
from ndcmh_server.store.reader import Details, Reader

R = TypeVar("R")

# A pass compares about this many code bytes, some 30 ms, so that a cancelled search soon stops.
PASS_WORK = 1_500_000_000
PASS_QUERIES = (32, 2048)
PASS_HITS = 2_000_000
INLINE_BYTES = 200_000  # details that are read sooner than they are handed to a thread
TAG_BYTES = 48  # counted for each tag of an exported item, so that a page is within BATCH_TAGS
PAGE_BYTES = 2 * limits.MIB


class _Pass(NamedTuple):
    """What searches must have in common to share a pass."""

    sequence: int
    table: int
    scope: Scope
    is_weighted: bool
    allow_partial: bool


class Searcher:
    """Searches the shards for many callers."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self.batcher = Batcher(self._run, shards.lanes)

    async def _run(self, key: _Pass, parts: list[Queries]) -> list[Results]:
        queries = Queries.concatenate(parts)
        found = await self._shards.search(
            key.sequence, key.table, queries, key.scope, key.allow_partial
        )
        return found.split(map(len, parts))

    async def search(
        self, view: View, table: int, queries: Queries, options: SearchOptions, call: Call
    ) -> Results:
        """Return the hits of checked queries, with the details that `options` asks for."""
        self.batcher.admit()
        n_items, scope = view.state.count(table), options.scope
        limits.QUERIES.check(len(queries))
        if scope.k is None:
            scope = scope._replace(k=limits.RADIUS_HITS.most + 1)
        most_hits = max(1, min(scope.k or 0, n_items))
        if scope.radius is None:
            limits.HITS.check(len(queries) * most_hits)
            call.hold(len(queries) * most_hits * HIT_BYTES)
        size = max(PASS_QUERIES[0], PASS_WORK // max(1, n_items * queries.codes.shape[1]))
        size = min(size, PASS_QUERIES[1], PASS_HITS // most_hits)
        key = _Pass(
            view.state.sequence, table, scope, queries.weights is not None, options.allow_partial
        )
        parts, n_hits = [], 0
        for start in range(0, len(queries), size):
            part = queries if len(queries) <= size else queries[start : start + size]
            parts.append(found := await self.batcher.submit(key, part, len(part) / size))
            if scope.radius is not None:
                limits.RADIUS_HITS.check(int(found.counts.max()))
                limits.HITS.check(n_hits := n_hits + len(found.ids))
                call.hold(len(found.ids) * HIT_BYTES)
        results = Results.concatenate(parts) if parts else Results.empty(0)
        if view.reader is None:
            return results
        keys, payloads = await read_details(
            view.reader, table, results.ids, options.with_keys, options.with_payloads, call
        )
        return replace(results, keys=keys, payloads=payloads)


async def finished(function: Callable[..., R], *arguments: Any) -> R:
    """Run `function` in a thread. If cancelled, wait for it: it uses what the caller will close."""
    task = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.wait([task])
            task.exception()


async def read(
    reader: Reader, method: Callable[..., R], *arguments: Any, is_quick: bool = False
) -> R:
    """Call a method of `reader`: at once if it is quick, and would not wait for another thread."""
    if is_quick and not reader.n_threads:
        return method(reader, *arguments)
    reader.n_threads += 1
    try:
        return await finished(method, reader, *arguments)
    finally:
        reader.n_threads -= 1


async def _details(
    reader: Reader, table: int, ids: Ids, wanted: tuple[bool, bool], n_bytes: int, call: Call
) -> Details:
    limits.MESSAGE_BYTES.check(n_bytes)
    call.hold(3 * n_bytes + 100 * len(ids))
    is_quick = len(ids) <= INLINE_IDS and n_bytes <= INLINE_BYTES
    return await read(reader, Reader.details, table, ids, *wanted, is_quick=is_quick)


async def read_details(
    reader: Reader, table: int, ids: Ids, with_keys: bool, with_payloads: bool, call: Call
) -> Details:
    """Return the keys and the payloads of `ids`, as asked, unless they would be too large."""
    limits.DETAILED_HITS.check(len(ids))
    is_few, n_bytes = len(ids) <= INLINE_IDS, 0
    if with_payloads or not is_few:
        counted = with_keys and not is_few, with_payloads  # a few keys are small
        sizes = await read(reader, Reader.sizes, table, ids, *counted, is_quick=is_few)
        n_bytes = int(sizes.sum())
    return await _details(reader, table, ids, (with_keys, with_payloads), n_bytes, call)


async def read_page(shards: Shards, state: State, table: int, first: int, n_bits: int) -> Page:
    """Return a table's items from the id `first` on, about PAGE_BYTES of them, and the next id."""
    most = max(1, PAGE_BYTES // (8 + n_bits // 8) // shards.n_shards)
    pages = await shards.ask("page", state.sequence, table, first, most, n_bits)
    if len(pages) == 1:
        return Page(*pages[0])
    stop = min((page.stop for page in pages if page.stop is not None), default=None)

    def joined() -> Items:
        items = Items.concatenate([page.items for page in pages]).sorted()
        return items if stop is None else items.take((items.ids < stop).nonzero()[0])

    return Page(await asyncio.to_thread(joined), stop)


async def export(
    shards: Shards, view: View, table: int, n_bits: int, with_payloads: bool, call: Call
) -> AsyncIterator[Records]:
    """Yield a table's items in id order, in parts that each fit a reply."""
    assert view.reader is not None
    first: int | None = 0
    while first is not None:
        items, first = await read_page(shards, view.state, table, first, n_bits)
        sizes = await read(view.reader, Reader.sizes, table, items.ids, True, with_payloads)
        sizes += TAG_BYTES * items.tagging.counts(len(items)).astype(np.int64)
        for rows in _runs(sizes, 4 * PAGE_BYTES):
            part = items if len(rows) == len(items) else await finished(items.take, rows)
            wanted, n_bytes = (True, with_payloads), int(sizes[rows].sum())
            yield Records(
                part, *await _details(view.reader, table, part.ids, wanted, n_bytes, call)
            )


def _runs(sizes: Ints, most: int) -> Iterator[Ints]:
    """Yield consecutive rows whose sizes add up to about `most`."""
    run = np.cumsum(sizes) // most
    for rows in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(run)) + 1):
        if len(rows):
            yield rows
