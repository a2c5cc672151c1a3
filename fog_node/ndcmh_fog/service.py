"""The Fog service of proto/ndcmh/v1/fog.proto, and serving it from this process."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, ClassVar

from ndcmh.errors import InvalidInputError, UnavailableError
from ndcmh.runtime.calls import Call
from ndcmh.runtime.endpoints import Rpc, StreamingRpc
from ndcmh.runtime.metrics import Metrics
from ndcmh.runtime.serving import Listener, Server, in_background
from ndcmh.v1 import fog_pb2 as pb
from ndcmh_fog.node import FogNode, FogSettings
from ndcmh_fog.routes import REFUSALS


class FogService:
    """Turns messages into calls of a FogNode."""

    DESCRIPTOR: ClassVar[Any] = pb.DESCRIPTOR.services_by_name["Fog"]

    def __init__(self, node: FogNode) -> None:
        self._node = node

    def rpcs(self) -> dict[str, Rpc | StreamingRpc]:
        node = self._node
        return {
            "Search": Rpc(node.search),
            "SearchStream": Rpc(node.search),
            "Index": Rpc(node.index, writes=True),
            "Describe": Rpc(self.describe),
            "FetchModel": Rpc(node.fetch_model),
            "Get": Rpc(partial(node.forward, "Get")),
            "Count": Rpc(partial(node.forward, "Count")),
            "Export": StreamingRpc(partial(node.forward_stream, "Export")),
            "Delete": Rpc(partial(node.forward_write, "Delete"), writes=True),
            "Edit": Rpc(partial(node.forward_write, "Edit"), writes=True),
        }

    def export_metrics(self, metrics: Metrics) -> None:
        batcher, cache = self._node.searcher.batcher, self._node.cache
        metrics.gauge(
            "search_passes", "Batches sent to the cloud or a replica", lambda: batcher.batches
        )
        metrics.gauge("search_jobs", "Searches that shared those batches", lambda: batcher.jobs)
        metrics.gauge("cache_hits", "Queries answered from the cache", lambda: cache.hits)
        networks = self._node.encoder.networks
        metrics.gauge("network_batches", "Batches run through networks", lambda: networks.batches)
        metrics.gauge("network_items", "Items in those batches", lambda: networks.items)
        if self._node.replicas:
            self._export_replica_metrics(metrics)

    def _export_replica_metrics(self, metrics: Metrics) -> None:
        node = self._node
        followers = [replica.follower for replica in node.replicas]
        metrics.gauge("replica_answers", "Searches answered here", lambda: node.n_replica_answers)
        metrics.gauge(
            "replica_age_seconds",
            "The age of the oldest copy",
            lambda: max((each.confirmed.age_s for each in followers if each.copy), default=0),
        )
        metrics.gauge(
            "replicas_missing",
            "Replicated collections of which there is no copy",
            lambda: sum(each.copy is None for each in followers),
        )
        metrics.gauge(
            "replica_bytes",
            "Memory of the copies' items and keys",
            lambda: sum(each.size_bytes for each in followers),
        )

    async def describe(self, request: pb.DescribeRequest, call: Call) -> pb.Description:
        return await self._node.describe(request.collection, call)


def check_rights(settings: FogSettings, listener: Listener) -> None:
    """Raise if callers would reach the cloud on the strength of this node's own certificate."""
    if settings.credentials.certificate and not listener.guard.identifies_callers:
        raise InvalidInputError(
            "a fog node with a client certificate for the cloud must identify its own callers; "
            "give it tokens, or --client-ca"
        )


@asynccontextmanager
async def serving(
    settings: FogSettings, listener: Listener | None = None, *, is_restart: bool = False
) -> AsyncIterator[Server]:
    """Serve one fog node until the block ends, then drain. The cloud need not be up yet.

    Raises:
        ResourceExhaustedError: A collection is too large to replicate. If this `is_restart` of a
            node that crashed, its searches go to the cloud instead.
    """
    listener = listener or Listener()
    check_rights(settings, listener)
    node = FogNode(settings)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(node.cloud)
        stack.callback(node.routes.close)
        if settings.replicate:
            from ndcmh_fog.replicas.replica import replicating

            replicas = replicating(settings, node.cloud, node.routes, is_restart=is_restart)
            node.replicas = await stack.enter_async_context(replicas)
        if all(replica.follower.is_connected for replica in node.replicas):
            with suppress(UnavailableError, *REFUSALS):
                await node.routes.refresh("")  # so that no first request waits for the model
        await stack.enter_async_context(in_background(node.routes.follow()))
        yield await stack.enter_async_context(Server(FogService(node), listener))
