"""The Fog service of proto/ndcmh/v1/fog.proto, and serving it from this process."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ndcmh import limits
from ndcmh.codes import key_ids
from ndcmh.errors import InvalidInputError, UnavailableError
from ndcmh.items import NO_PAYLOAD, Items
from ndcmh.records import Records
from ndcmh.rpc import wire
from ndcmh.rpc.calls import Call
from ndcmh.rpc.metrics import Metrics
from ndcmh.rpc.serving import Listener, Server, in_background
from ndcmh.rpc.status import error_message
from ndcmh.v1 import fog_pb2 as pb
from ndcmh_fog.encoding import Raw
from ndcmh_fog.node import Ask, Errors, FogNode, FogSettings

ITEM_BYTES = 8000  # what an item's reading and features may take


class FogService:
    """Turns messages into calls of a FogNode."""

    DESCRIPTOR: ClassVar[Any] = pb.DESCRIPTOR.services_by_name["Fog"]
    WRITES: ClassVar = frozenset({"Index"})

    def __init__(self, node: FogNode) -> None:
        self._node = node

    def export_metrics(self, metrics: Metrics) -> None:
        node = self._node
        metrics.gauge("search_passes", "Batches sent to the cloud", lambda: node.searches.batches)
        metrics.gauge(
            "search_jobs", "Searches that shared those batches", lambda: node.searches.jobs
        )
        metrics.gauge("cache_hits", "Queries answered from the cache", lambda: node.cache.hits)

    async def search(self, request: pb.FogSearchRequest, call: Call) -> pb.FogSearchReply:
        options, items = wire.read_options(request.options), _raw_items(request.items, call)
        call.hold(min(len(items) * (options.scope.k or 1), limits.HITS.most) * wire.HIT_BYTES)
        ask = Ask(call.token, request.collection, request.modality, request.model)
        results, errors = await self._node.search(
            ask, items, request.target, options, request.plain
        )
        call.hold(3 * sum(len(payload.data) for payload in results.payloads or ()))
        return pb.FogSearchReply(hits=wire.hits_message(results), item_errors=_messages(errors))

    search_stream = search

    async def index(self, request: pb.IndexRequest, call: Call) -> pb.IndexReply:
        items = _raw_items([item.raw for item in request.items], call)
        ask = Ask(call.token, request.collection, request.modality, request.model)
        records = _records(request, items)
        receipt, errors = await self._node.index(ask, items, records, request.request_id)
        return pb.IndexReply(receipt=wire.receipt_message(receipt), item_errors=_messages(errors))

    async def describe(self, request: pb.DescribeRequest, call: Call) -> pb.Description:
        route = await self._node.route(call.token, request.collection)
        return pb.Description(
            collection=route.collection,
            model=route.model.version,
            code_bits=route.model.code_bits,
            modalities=route.model.modalities,
            targets=route.targets,
            uid=route.uid,
        )


def _raw_items(messages: Sequence[pb.RawItem], call: Call) -> list[Raw]:
    limits.RAW_ITEMS.check(len(messages))
    call.hold(len(messages) * ITEM_BYTES)
    kinds = [message.WhichOneof("content") or "" for message in messages]
    return [Raw(kind, kind and getattr(m, kind)) for kind, m in zip(kinds, messages, strict=True)]


def _messages(errors: Errors) -> dict[int, Any]:
    return {row: error_message(error) for row, error in errors.items()}


def _records(request: pb.IndexRequest, items: Sequence[Raw]) -> Records:
    """Return all that is to be stored of the items, but for their codes."""
    if not all(item.key or item.HasField("id") for item in request.items):
        raise InvalidInputError("every item needs a key or an id")
    keys = [item.key for item in request.items]
    numbers = np.array([item.id for item in request.items], np.uint64)
    ids = np.where(np.array(keys, object) != "", key_ids(keys), numbers)
    tags = [item.tags for item in request.items]
    payloads = [wire.read_payload(item.payload) for item in request.items]
    if request.store_items:
        stored = (
            raw.content.encode() if raw.kind == "text" else raw.content or b"" for raw in items
        )
        payloads = [replace(p, data=data) for p, data in zip(payloads, stored, strict=True)]
    has_payloads = any(payload != NO_PAYLOAD for payload in payloads)
    uncoded = Items.of(ids, np.zeros((len(ids), 1), np.uint8), tags, None)
    return Records(uncoded, keys, payloads if has_payloads else None)


def check_rights(settings: FogSettings, listener: Listener) -> None:
    """Raise if callers would reach the cloud on the strength of this node's own certificate."""
    if settings.credentials.certificate and not listener.guard.identifies_callers:
        raise InvalidInputError(
            "a fog node with a client certificate for the cloud must identify its own callers; "
            "give it tokens, or --client-ca"
        )


@asynccontextmanager
async def serving(settings: FogSettings, listener: Listener | None = None) -> AsyncIterator[Server]:
    """Serve one fog node until the block ends, then drain. The cloud need not be up yet."""
    listener = listener or Listener()
    check_rights(settings, listener)
    node = FogNode(settings)
    async with node.cloud:
        with suppress(UnavailableError):
            await node.routes.update_all()  # so that no first request waits for the model
        async with (
            in_background(node.routes.follow()),
            Server(FogService(node), listener) as server,
        ):
            yield server
