"""FogNode: reads raw items, encodes those that are waiting together, and calls the cloud."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from ndcmh.client.cloud import AsyncClient
from ndcmh.errors import FailedPreconditionError, InvalidInputError, NdcmhError
from ndcmh.query import Queries
from ndcmh.records import Receipt, Records, SearchOptions
from ndcmh.results import Results
from ndcmh.rpc.batching import Batcher
from ndcmh.rpc.security import Credentials
from ndcmh.threads import thread_count
from ndcmh_fog import encoding
from ndcmh_fog.cache import ResultCache
from ndcmh_fog.encoding import Raw
from ndcmh_fog.routes import Route, Routes

R = TypeVar("R")
Errors = dict[int, NdcmhError]

BATCH_ITEMS = 256
BATCHES_IN_FLIGHT = 16  # so that a long round trip to the cloud seldom makes a query wait
UNBATCHED_IN_FLIGHT = 64
INLINE_ITEMS = 4  # so few are encoded sooner than they are handed to a thread
CLOUD_TIMEOUT_S = 30.0
TRUST_S = 60.0


@dataclass(frozen=True)
class FogSettings:
    """`credentials` serve only to follow the catalog and fetch models. `modalities` limits what
    the node fetches and encodes. With `cache_s`, a result may be reused for that long."""

    cloud: str
    credentials: Credentials = field(default_factory=Credentials)
    modalities: Sequence[str] = ()
    cache_s: float = 0.0
    batching: bool = True


class Ask(NamedTuple):
    """Who asks, and of what. `model` is the one that made any items that are codes."""

    token: str | None
    collection: str
    modality: str
    model: str


class _Batch(NamedTuple):
    """What searches must have in common to travel together."""

    token: str | None
    route: Route
    modality: str
    target: str
    options: SearchOptions
    plain: bool


class FogNode:
    """Runs on one event loop. Every call to the cloud on a caller's behalf bears their token."""

    def __init__(self, settings: FogSettings) -> None:
        replace(settings.credentials, token="a caller's").for_channel(settings.cloud)
        self._settings = settings
        self.cloud = AsyncClient(
            settings.cloud, settings.credentials, timeout_s=CLOUD_TIMEOUT_S, retry_s=0
        )
        self.routes = Routes(self.cloud, settings.modalities)
        self.cache = ResultCache(settings.cache_s)
        self.searches = Batcher(
            self._search_batch, BATCHES_IN_FLIGHT if settings.batching else UNBATCHED_IN_FLIGHT
        )
        self._readers = Batcher(self._read_in_thread, thread_count())
        self._trusted: dict[str | None, float] = {}

    async def route(self, token: str | None, collection: str) -> Route:
        """Return the route, for a caller whom the cloud would show it to."""
        if self._settings.credentials.token and self._trusted.get(token, 0) < time.monotonic():
            await self.cloud.with_token(token).catalog()
            self._trusted[token] = time.monotonic() + TRUST_S
        return await self.routes.get(collection)

    async def _routed(self, ask: Ask, attempt: Callable[[Route], Awaitable[R]]) -> R:
        """Make `attempt`, and again if the cloud has switched models before this node has."""
        self._readers.admit()
        self.searches.admit()
        route = await self.route(ask.token, ask.collection)
        while True:
            try:
                return await attempt(route)
            except FailedPreconditionError:
                stale, route = route, await self.routes.refresh(ask.collection, route)
                if route is stale:
                    raise

    async def _read(
        self, route: Route, ask: Ask, items: Sequence[Raw]
    ) -> tuple[str, list[Raw], Errors]:
        """Return the items' modality, the readings of the good ones, and the errors of the rest."""
        model, errors = route.model, Errors()
        encoding.check_code_model(model, ask.model, items)
        modality = encoding.choose_modality(model, ask.modality, items)
        if modality and modality not in route.targets:
            model.function(modality)
        readings, waiting = dict[int, Raw](), iter(enumerate(items))

        async def read() -> None:  # one item at a time, so that other callers get their turns
            for row, item in waiting:
                try:
                    if item.is_slow_to_read:
                        readings[row] = await self._readers.submit((route, modality), item, 1)
                    else:
                        readings[row] = encoding.read_item(model, modality, item)
                except InvalidInputError as error:
                    errors[row] = error
                if row % 64 == 63:
                    await asyncio.sleep(0)

        if len(items) > 1 and items[0].is_slow_to_read:
            await asyncio.gather(*(read() for _ in range(thread_count())))
        else:
            await read()
        return modality, [readings[row] for row in sorted(readings)], errors

    @staticmethod
    async def _read_in_thread(key: tuple[Route, str], items: list[Raw]) -> list[Raw]:
        return [await asyncio.to_thread(encoding.read_item, key[0].model, key[1], items[0])]

    @staticmethod
    async def _encode(route: Route, modality: str, readings: Sequence[Raw]) -> Queries:
        if len(readings) <= INLINE_ITEMS and all(each.is_quick_to_encode for each in readings):
            return encoding.encode(route.model, modality, readings)
        return await asyncio.to_thread(encoding.encode, route.model, modality, readings)

    async def search(
        self, ask: Ask, items: Sequence[Raw], target: str, options: SearchOptions, plain: bool
    ) -> tuple[Results, Errors]:
        """Return every item's hits, and the errors of those that could not be read."""

        async def attempt(route: Route) -> tuple[Results, Errors]:
            modality, readings, errors = await self._read(route, ask, items)
            if not readings:
                return Results.empty(len(items)), errors
            is_bare = all(each.kind == "code" and each.content.weights is None for each in readings)
            batch = _Batch(
                ask.token,
                route,
                modality,
                _target(route, modality, target),
                options,
                plain or is_bare,
            )
            share = len(readings) / BATCH_ITEMS if self._settings.batching else 1
            results = await self.searches.submit(batch, readings, share)
            if errors:
                results = results.spread(~np.isin(np.arange(len(items)), list(errors)))
            return results, errors

        return await self._routed(ask, attempt)

    async def _search_batch(self, batch: _Batch, requests: list[list[Raw]]) -> list[Results]:
        queries = await self._encode(batch.route, batch.modality, list(chain(*requests)))
        search = self._search_cached if self._settings.cache_s else self._search_cloud
        results = await search(batch, Queries(queries.codes) if batch.plain else queries)
        return results.split(map(len, requests))

    async def _search_cloud(self, batch: _Batch, queries: Queries) -> Results:
        (k, radius, where), with_keys, with_payloads, allow_partial = batch.options
        return await self.cloud.with_token(batch.token).search(
            *(batch.route.name, batch.target, queries, k),
            radius=radius,
            where=where,
            model=batch.route.model.code_space,
            with_keys=with_keys,
            with_payloads=with_payloads,
            allow_partial=allow_partial,
        )

    async def _search_cached(self, batch: _Batch, queries: Queries) -> Results:
        rows = (
            queries.codes
            if queries.weights is None
            else np.hstack([queries.codes, queries.weights])
        )
        # A key must not keep a replaced model alive, and holds all that decides a code's hits.
        shared = batch.token, batch.route.uid, batch.route.model.code_space, batch.target
        keys = [(shared, batch.options, row.tobytes()) for row in rows]
        found = {key: self.cache.get(key) for key in keys}
        missing = {key: row for row, key in enumerate(keys) if found[key] is None}
        if missing:
            asked_at = time.monotonic()
            fresh = await self._search_cloud(batch, queries[np.array([*missing.values()])])
            for key, results in zip(missing, fresh.split([1] * len(missing)), strict=True):
                found[key] = results
                self.cache.put(key, asked_at, results)
        return Results.concatenate([found[key] or Results.empty(1) for key in keys])

    async def index(
        self, ask: Ask, items: Sequence[Raw], records: Records, request_id: str
    ) -> tuple[Receipt, Errors]:
        """Store the readable items under the names, tags and payloads that `records` gives."""

        async def attempt(route: Route) -> tuple[Receipt, Errors]:
            modality, readings, errors = await self._read(route, ask, items)
            if readings and not modality:
                raise InvalidInputError("name the modality that these codes belong to")
            codes = (await self._encode(route, modality, readings)).codes
            good = records.take(np.setdiff1d(np.arange(len(items)), list(errors)))
            coded = replace(good, items=replace(good.items, codes=codes))
            try:
                receipt = await self.cloud.with_token(ask.token).put(
                    *(route.name, modality or route.targets[0], coded),
                    model=route.model.code_space,
                    request_id=request_id,
                )
            finally:
                self.cache.clear()
            return receipt, errors

        return await self._routed(ask, attempt)


def _target(route: Route, modality: str, given: str) -> str:
    others = [name for name in route.targets if name != modality]
    if not given and len(others) != 1:
        raise InvalidInputError(
            f"name the target: the modality to search, among {list(route.targets)}"
        )
    return given or others[0]
