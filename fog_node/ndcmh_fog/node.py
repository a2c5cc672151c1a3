"""FogNode: reads raw items, encodes those that are waiting together, and calls the cloud."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ndcmh.core import limits
from ndcmh.core.records import SearchOptions
from ndcmh.errors import DeadlineExceededError, InvalidInputError, UnavailableError
from ndcmh.hashing.model import HashModel
from ndcmh.protocol import pacing, wire
from ndcmh.protocol.security import Credentials
from ndcmh.runtime.calls import Call
from ndcmh.v1 import fog_pb2 as pb
from ndcmh.v1.cloud_pb2 import FetchModelRequest, FileReply
from ndcmh_fog import indexing
from ndcmh_fog.cache import ResultCache
from ndcmh_fog.encoder import Encoder
from ndcmh_fog.index_checks import check_request
from ndcmh_fog.routes import REFUSALS, Route, Routes
from ndcmh_fog.searching import Searcher
from ndcmh_fog.uplink import COPIES, Uplink

if TYPE_CHECKING:  # it brings numba, which other nodes never need
    from ndcmh_fog.replicas.replica import Replica

CLOUD_TIMEOUT_S = 30.0
TOKEN_RECHECK_S = 60.0  # how long a token that the cloud accepted is taken to be valid
AWAY = (UnavailableError, DeadlineExceededError)


@dataclass(frozen=True)
class FogSettings:
    """How a fog node reaches the cloud, and what it serves.

    Attributes:
        cloud: The cloud's HOST:PORT.
        credentials: The TLS settings for the cloud. The token serves only to follow the catalog
            and to fetch models.
        modalities: The only ones to fetch and encode; by default all.
        cache_s: How long a search's result may be reused; 0 for no cache.
        batching: Whether searches that are waiting go to the cloud together.
        replicate: The collections or aliases whose searches the node answers from its own copy.
        replica_dir: Where it stores the copies; by default in the user's cache folder.
        replica_bytes: The most memory for the items and keys of all the copies.
        max_age_s: How long a copy goes on answering after it last heard from the cloud.
        link: How to wait for the cloud: any of a client's `timeout_s`, `patience_s` and
            `keepalive_s`.
    """

    cloud: str
    credentials: Credentials = field(default_factory=Credentials)
    modalities: Sequence[str] = ()
    cache_s: float = 0.0
    batching: bool = True
    replicate: Sequence[str] = ()
    replica_dir: Path | None = None
    replica_bytes: int = pacing.REPLICA_BYTES
    max_age_s: float = pacing.REPLICA_AGE_S
    link: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.replicate, str) or not all(self.replicate):
            raise InvalidInputError(
                f"replicate takes a list of collections' names, not {self.replicate!r}"
            )
        if not self.max_age_s >= 0:
            raise InvalidInputError(f"max_age_s must be 0 or more, not {self.max_age_s!r}")


class FogNode:
    """Runs on one event loop. Every call to the cloud on a caller's behalf bears their token.

    No answer comes from a model that the cloud has replaced. The cloud checks the model of every
    search and write, and the node reads the catalog before it gives any answer of its own. The
    exceptions are its `replicas`, whose answers say which state they come from.
    """

    def __init__(self, settings: FogSettings) -> None:
        # Callers' tokens go on to the cloud, so refuse now a link that would expose them.
        replace(settings.credentials, token="a caller's").for_channel(settings.cloud)
        self._settings = settings
        link = {"timeout_s": CLOUD_TIMEOUT_S, **settings.link}
        self.cloud = Uplink(settings.cloud, settings.credentials, retry_s=0, **link)
        self.routes = Routes(self.cloud, settings.modalities, settings.replicate)
        self.replicas: Sequence[Replica] = ()
        self.n_replica_answers = 0
        self.cache = ResultCache(settings.cache_s)
        self.encoder = Encoder()
        if settings.batching:
            batch_items, lanes = pacing.FOG_BATCH_ITEMS, pacing.FOG_BATCHES_IN_FLIGHT
        else:
            batch_items, lanes = 1, pacing.FOG_UNBATCHED_IN_FLIGHT
        self.searcher = Searcher(
            self.cloud,
            self.routes,
            self.encoder,
            self.cache if settings.cache_s else None,
            batch_items=batch_items,
            lanes=lanes,
        )
        self._token_valid_until: dict[str | None, float] = {}

    async def describe(self, collection: str, call: Call) -> pb.Description:
        """Return the collection and model that the cloud has now, or a replica's if it is away."""
        replica = self._replica_of(collection)
        copy = None
        if replica is not None and not replica.follower.is_connected:
            copy = await replica.describable(call.token)
        if copy is None:
            try:
                await self._check_token(call.token)
                route = await self.routes.refresh(collection)
                cloud = self.cloud.with_token(call.token)
                counts = (await cloud.describe_collection(route.binding.name)).counts
            except AWAY:
                if replica is None or (copy := await replica.describable(call.token)) is None:
                    raise
        if copy is not None:
            route, counts = copy.route, copy.counts
        binding, model = route.binding, route.model
        return pb.Description(
            collection=binding.collection,
            model=model.version,
            code_bits=model.code_bits,
            modalities=model.modalities,
            targets=binding.targets,
            uid=binding.uid,
            counts=counts,
            refit_advice=model.refit_advice(counts),
            replica=replica.status() if replica else "",
            vector_features=route.intake.vector_features,
            weak_scores={
                modality: score
                for modality in model.modalities
                if (score := model.weak_score(modality)) is not None
            },
        )

    async def fetch_model(self, request: FetchModelRequest, call: Call) -> FileReply:
        """Return a model's file: from memory if this node has what is asked for."""
        model, wanted = await self._held_model(request.name, call.token), set(request.modalities)
        if model is None or not wanted or not wanted <= model.functions.keys():
            cloud = self.cloud.with_token(call.token)
            reply: FileReply = await cloud.forward("FetchModel", request, call)
            return reply
        file = model.file.only(sorted(wanted))
        call.hold(COPIES * sum(array.nbytes for array in file.arrays.values()))
        return FileReply(data=await asyncio.to_thread(file.to_bytes))

    async def _held_model(self, version: str, token: str | None) -> HashModel | None:
        """Return a model that this node has, or raise. A replica's needs no cloud."""
        for replica in self.replicas:
            copy = replica.follower.copy
            if copy and copy.route.model.version == version and await replica.describable(token):
                return copy.route.model
        await self.cloud.with_token(token).catalog()  # its tokens may have changed since the fetch
        return self.routes.model_in_use(version)

    async def search(self, request: pb.FogSearchRequest, call: Call) -> pb.FogSearchReply:
        """Return every item's hits, and the errors of those that could not be encoded."""
        options = wire.read_options(request.options)
        self._admit(len(request.items))
        replica = self._replica_of(request.collection)
        if replica is not None or request.HasField("max_age_s"):
            options = options._replace(with_state=True)
        if replica is None:
            return await self._search_cloud(request, options, call)
        return await self._search_replica(replica, request, options, call)

    async def _search_replica(
        self, replica: "Replica", request: pb.FogSearchRequest, options: SearchOptions, call: Call
    ) -> pb.FogSearchReply:
        answerer = await replica.answerer(request, call.token)
        if isinstance(answerer, str):
            try:
                return await self._search_cloud(request, options, call)
            except UnavailableError as error:
                raise UnavailableError(
                    f"this search needs the cloud, as {answerer}: {error}"
                ) from None
        (copy, state), held_before = answerer, call.held_bytes
        try:
            reply = await self.searcher.search(copy.route, request, options, call, copy)
        except REFUSALS:
            if replica.follower.is_connected:  # the caller may know of a newer model
                call.release(down_to=held_before)
                with suppress(*AWAY):
                    return await self._search_cloud(request, options, call)
            raise
        reply.hits.state.CopyFrom(state)
        self.n_replica_answers += 1
        return reply

    async def _search_cloud(
        self, request: pb.FogSearchRequest, options: SearchOptions, call: Call
    ) -> pb.FogSearchReply:
        await self._check_token(call.token)
        held_before = call.held_bytes

        async def attempt(route: Route) -> pb.FogSearchReply:
            call.release(down_to=held_before)
            return await self.searcher.search(route, request, options, call)

        return await self.routes.attempt(request.collection, attempt)

    async def index(self, request: pb.IndexRequest, call: Call) -> pb.IndexReply:
        """Store the good items. A repeat is answered as the first attempt was."""
        self._admit(len(request.items))
        await self._check_token(call.token)
        cloud = self.cloud.with_token(call.token)
        checked = await check_request(request, call)
        held_before = call.held_bytes

        async def attempt(route: Route) -> pb.IndexReply:
            call.release(down_to=held_before)
            return await indexing.store(checked, route, self.encoder, cloud, call)

        try:
            return await self.routes.attempt(request.collection, attempt)
        except REFUSALS:  # by today's model, which may not be the one that stored it
            if not request.request_id:
                raise
            receipt = await cloud.earlier_receipt(request.request_id, checked.digest)
            if receipt is None:
                raise
            return indexing.reply(receipt, checked.errors)
        finally:
            self.cache.clear()

    async def forward(self, method: str, request: Any, call: Call) -> Any:
        """Return the cloud's reply to a request of its own service."""
        await self._name_collection(request, call)
        return await self.cloud.with_token(call.token).forward(method, request, call)

    async def forward_write(self, method: str, request: Any, call: Call) -> Any:
        """Forward a write, after which no search is answered from before it."""
        try:
            return await self.forward(method, request, call)
        finally:
            self.cache.clear()

    async def forward_stream(
        self, method: str, request: Any, call: Call
    ) -> AsyncGenerator[Any, None]:
        """Yield the cloud's replies to a request of its own service."""
        await self._name_collection(request, call)
        replies = self.cloud.with_token(call.token).forward_stream(method, request, call)
        async with aclosing(replies):
            async for reply in replies:
                yield reply

    async def _name_collection(self, request: Any, call: Call) -> None:
        """Put the cloud's default collection into a request that names none."""
        if not request.collection:
            await self._check_token(call.token)
            request.collection = (await self.routes.refresh("")).binding.name

    def _replica_of(self, name: str) -> "Replica | None":
        for replica in self.replicas:
            if name in replica.follower.names:
                return replica
        return None

    def _admit(self, n_items: int) -> None:
        limits.RAW_ITEMS.check(n_items)
        self.encoder.readers.admit()
        self.searcher.batcher.admit()

    async def _check_token(self, token: str | None) -> None:
        """Raise unless the cloud accepts the caller's token.

        Otherwise a caller could learn of the catalog and models that the node's own token fetched.
        """
        if not self._settings.credentials.token:
            return
        if self._token_valid_until.get(token, 0) < time.monotonic():
            await self.cloud.with_token(token).catalog()
            self._token_valid_until[token] = time.monotonic() + TOKEN_RECHECK_S
