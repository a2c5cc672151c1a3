"""The calls to the cloud that only a fog node makes. They take and give whole messages."""

from collections.abc import AsyncGenerator, Callable, Hashable
from typing import Any, Protocol

from ndcmh.client.cloud import AsyncClient
from ndcmh.core.arrays import Ids
from ndcmh.core.items import Items
from ndcmh.core.query import Queries
from ndcmh.core.records import SearchOptions
from ndcmh.errors import NotFoundError
from ndcmh.protocol import wire
from ndcmh.runtime.calls import Call
from ndcmh.runtime.streams import REQUEST_COPIES
from ndcmh.v1 import cloud_pb2 as pb
from ndcmh.v1.fog_pb2 import CloudBytes
from ndcmh.v1.types_pb2 import Hits, Receipt
from ndcmh_fog.routes import Route

# What a fog node passes on is in memory four times: as it came, as the message that it goes out
# in, and twice more while protobuf serialises that.
COPIES = 4


class Source(Hashable, Protocol):
    """Where a search's hits come from: the cloud, or a replica's copy. See Uplink's methods."""

    async def search_route(
        self,
        route: Route,
        target: str,
        queries: Queries,
        options: SearchOptions,
        call: Call,
        *,
        left_out: Ids | None = None,
        or_other_if_empty: bool = False,
    ) -> tuple[Hits, CloudBytes]: ...

    async def get_items(
        self, route: Route, modality: str, ids: Ids, call: Call
    ) -> tuple[Items, CloudBytes]: ...


class Uplink(AsyncClient):
    """A fog node's client. The cloud refuses its calls on a route whose model it has replaced."""

    async def search_route(
        self,
        route: Route,
        target: str,
        queries: Queries,
        options: SearchOptions,
        call: Call,
        *,
        left_out: Ids | None = None,
        or_other_if_empty: bool = False,
    ) -> tuple[Hits, CloudBytes]:
        """Search the table `target`. Return the hits, and the sizes of the two messages."""
        request = pb.SearchRequest(
            collection=route.binding.name,
            modality=target,
            codes=queries.codes.tobytes(),
            code_bytes=queries.codes.shape[1],
            weights=wire.pack_weights(queries.weights),
            model=route.model.version,
            current_model=True,
            options=wire.options_message(options),
            left_out=None if left_out is None else left_out.tobytes(),
            or_other_if_empty=or_other_if_empty,
        )
        sizes = CloudBytes(request=request.ByteSize())

        def on_bytes(n_bytes: int) -> None:
            sizes.reply += n_bytes
            call.hold(COPIES * n_bytes)

        return (await self._transport.call("SearchStream", request, on_bytes)).hits, sizes

    async def get_items(
        self, route: Route, modality: str, ids: Ids, call: Call
    ) -> tuple[Items, CloudBytes]:
        """Return those of `ids` that a table holds, in id order, and the messages' sizes."""
        request = pb.GetRequest(collection=route.binding.name, modality=modality, ids=ids.tobytes())
        reply = await self.forward("Get", request, call)
        sizes = CloudBytes(request=request.ByteSize(), reply=reply.ByteSize())
        n_bits = route.model.code_bits
        if not reply.items.ids:
            return Items.empty(n_bits), sizes
        return wire.read_items(reply.items, n_bits).items.sorted(), sizes

    async def forward(self, method: str, request: Any, call: Call) -> Any:
        """Return the cloud's one reply to a caller's request."""
        call.hold((COPIES - REQUEST_COPIES) * call.request_bytes)
        return await self._transport.call(method, request, _holding(call))

    def forward_stream(self, method: str, request: Any, call: Call) -> AsyncGenerator[Any, None]:
        """Yield the cloud's replies to a caller's request."""
        return self._transport.download(method, request, _holding(call))

    async def upsert_route(self, route: Route, request: pb.UpsertRequest) -> Receipt:
        """Address `request` to the route's collection, and send it."""
        request.collection = route.binding.name
        request.model = route.model.version
        request.current_model = True
        receipt: Receipt = await self._transport.call("Upsert", request)
        return receipt

    async def earlier_receipt(self, request_id: str, digest: int) -> Receipt | None:
        """Return the receipt of a device's request, if it was committed. Nothing is written."""
        # It names no collection, so it can succeed only as a repeat.
        request = pb.UpsertRequest(request_id=request_id, origin=pb.Origin(digest=digest))
        try:
            receipt: Receipt = await self._transport.call("Upsert", request)
        except NotFoundError:
            return None
        return receipt


def _holding(call: Call) -> Callable[[int], None]:
    """Return what makes `call` hold the memory of passing on each part of a reply."""
    return lambda n_bytes: call.hold(COPIES * n_bytes)
