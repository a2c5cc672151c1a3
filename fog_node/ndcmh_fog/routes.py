"""Which model goes with which name, kept up to date with the cloud's catalog."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing
from typing import NamedTuple

from ndcmh.client.cloud import AsyncClient
from ndcmh.errors import FailedPreconditionError, InvalidInputError, NdcmhError, NotFoundError
from ndcmh.hashing.model import HashModel
from ndcmh.records import CollectionInfo, Listing

log = logging.getLogger(__name__)

RECONNECT_S = 0.25
DEFAULT = "default"
FIRST_STEP = "make one with `ndcmh train --publish`, or `ndcmh models publish --collection`"


class Route(NamedTuple):
    """What a caller's name stands for. It is swapped whole, so a request never mixes two."""

    name: str  # as the cloud knows it: the alias, if it is one
    collection: str
    uid: str
    targets: tuple[str, ...]
    model: HashModel


def _find(listing: Listing, name: str) -> tuple[str, CollectionInfo]:
    aliases = {alias: each for each in listing.collections for alias in each.aliases}
    named = {each.name: each for each in listing.collections} | aliases
    if not name and named:
        candidates = [DEFAULT] if DEFAULT in named else list(aliases or named)
        if len(candidates) > 1:
            raise InvalidInputError(f"name a collection; the cloud has {candidates[:10]}")
        name = candidates[0]
    if name not in named:
        found = f"there are {[*named][:10]}" if named else FIRST_STEP
        raise NotFoundError(f"there is no collection {name or DEFAULT!r}; {found}")
    if not named[name].model:
        raise FailedPreconditionError(f"the collection {name!r} has no model to encode items with")
    return name, named[name]


class Routes:
    """Fetches a model when a name is first used, and its successor before switching to that."""

    def __init__(self, cloud: AsyncClient, modalities: Sequence[str]) -> None:
        self._cloud, self._modalities = cloud, modalities
        self._routes: dict[str, Route] = {}
        self._turn = asyncio.Lock()

    async def get(self, name: str) -> Route:
        return self._routes.get(name) or await self.refresh(name, None)

    async def refresh(self, name: str, stale: Route | None) -> Route:
        """Return the route that the cloud has now, unless another caller just replaced `stale`."""
        async with self._turn:
            route = self._routes.get(name)
            if route is None or route is stale:
                route = await self._update(await self._cloud.catalog(), name)
            return route

    async def _update(self, listing: Listing, name: str) -> Route:
        try:
            known_as, collection = _find(listing, name)
        except NdcmhError:
            self._routes.pop(name, None)
            raise
        held = {route.model.version: route.model for route in self._routes.values()}
        model = held.get(collection.model) or await self._fetch(listing, collection.model)
        route = Route(known_as, collection.name, collection.uid, tuple(collection.counts), model)
        if route != self._routes.get(name):
            log.info("%r is %r, with the model %s", known_as, collection.name, model.version)
            self._routes[name] = route
        return self._routes[name]

    async def _fetch(self, listing: Listing, version: str) -> HashModel:
        offered = next(model.modalities for model in listing.models if model.version == version)
        wanted = [name for name in offered if not self._modalities or name in self._modalities]
        if not wanted:
            raise FailedPreconditionError(
                f"this node encodes only {list(self._modalities)}, but the model has {offered}"
            )
        data = await self._cloud.fetch_model_file(version, wanted)
        return await asyncio.to_thread(HashModel.from_bytes, data)

    async def follow(self) -> None:
        """Keep every route in use, and the default one, up to date. It never returns."""
        complaint = ""
        while True:
            try:
                async with aclosing(self._cloud.watch()) as listings:
                    async for _ in listings:
                        complaint = ""
                        await self.update_all()
            except NdcmhError as error:
                if not complaint:
                    log.warning("cannot follow the cloud: %s", complaint := str(error))
            await asyncio.sleep(RECONNECT_S)

    async def update_all(self) -> None:
        async with self._turn:
            listing = await self._cloud.catalog()  # newer than any that a refresh has seen
            for name in {"", *self._routes}:
                try:
                    await self._update(listing, name)
                except (InvalidInputError, NotFoundError, FailedPreconditionError) as error:
                    log.debug("no route for %r: %s", name, error)
