"""The size of each message, taken from the protocol's own classes with blank contents."""

from dataclasses import dataclass
from typing import Any

from ndcmh.client.cloud import new_request_id
from ndcmh.codes import code_bytes
from ndcmh.query import Scope
from ndcmh.records import SearchOptions
from ndcmh.rpc import wire
from ndcmh.v1 import cloud_pb2, fog_pb2, types_pb2
from ndcmh_sim.workload import query_bytes

COLLECTION = "items"
HIT_BYTES = 10  # an id and a distance
ID_BYTES = 8

_CODE_SPACE = "0" * 12
_RECEIPT = types_pb2.Receipt(sequence=100, epoch="0" * 8, changed=1)
# From here to 2 MiB a length takes three bytes, so longer contents need not be made.
_LONG = 1 << 14


def _blank(size: int) -> bytes:
    return bytes(min(size, _LONG))


def _size(message: Any, *contents: int) -> int:
    return int(message.ByteSize()) + sum(max(0, size - _LONG) for size in contents)


@dataclass(frozen=True)
class Messages:
    """The messages about items of one modality. A search can hold `n` such items."""

    modality: str
    target: str
    code_bits: int
    k: int
    plain: bool
    with_payloads: bool
    sends_codes: bool

    def item_search(self, item_bytes: int, n: int = 1) -> int:
        """A search with items, to a fog node or to one that is placed in the cloud."""
        request = fog_pb2.FogSearchRequest(
            collection=COLLECTION,
            modality=self.modality,
            target=self.target,
            items=[fog_pb2.RawItem(file=_blank(item_bytes))] * n,
            options=self._options(),
            plain=self.plain,
            model=_CODE_SPACE * self.sends_codes,
        )
        return _size(request, *[item_bytes] * n)

    def code_search(self, n: int = 1) -> int:
        """A search with codes, from a fog node to the cloud."""
        width = code_bytes(self.code_bits)
        request = cloud_pb2.SearchRequest(
            collection=COLLECTION,
            modality=self.target,
            codes=bytes(n * width),
            code_bytes=width,
            weights=bytes(n * (query_bytes(self.code_bits, plain=self.plain) - width)),
            model=_CODE_SPACE,
            options=self._options(),
        )
        return _size(request)

    def hits(self, hit_bytes: tuple[int, ...], n: int = 1) -> int:
        """The reply to either kind of search."""
        n_hits, payloads = n * len(hit_bytes), hit_bytes * n * self.with_payloads
        hits = types_pb2.Hits(
            counts=bytes(4 * n),
            ids=bytes(ID_BYTES * n_hits),
            distances=bytes((HIT_BYTES - ID_BYTES) * n_hits),
            payloads=[types_pb2.Payload(data=_blank(size)) for size in payloads],
        )
        return _size(cloud_pb2.SearchReply(hits=hits), *payloads)

    def item_upload(self, item_bytes: int, payload_bytes: int) -> int:
        """An item to index. With payloads, it is kept itself unless another is sent with it."""
        request = fog_pb2.IndexRequest(
            collection=COLLECTION,
            modality=self.modality,
            store_items=self.with_payloads and not payload_bytes,
            model=_CODE_SPACE * self.sends_codes,
            request_id=new_request_id(),
        )
        payload = types_pb2.Payload(data=_blank(payload_bytes)) if payload_bytes else None
        request.items.add(id=1, raw=fog_pb2.RawItem(file=_blank(item_bytes)), payload=payload)
        return _size(request, item_bytes, payload_bytes)

    def code_upload(self, payload_bytes: int) -> int:
        """An item's code, from a fog node to the cloud."""
        width = code_bytes(self.code_bits)
        items = cloud_pb2.Items(ids=bytes(ID_BYTES), codes=bytes(width), code_bytes=width)
        if payload_bytes:
            items.payloads.add(data=_blank(payload_bytes))
        request = cloud_pb2.UpsertRequest(
            collection=COLLECTION,
            modality=self.modality,
            items=items,
            model=_CODE_SPACE,
            request_id=new_request_id(),
        )
        return _size(request, payload_bytes)

    @staticmethod
    def receipt(*, from_fog: bool) -> int:
        """The reply to an upload."""
        return _size(fog_pb2.IndexReply(receipt=_RECEIPT) if from_fog else _RECEIPT)

    def _options(self) -> types_pb2.SearchOptions:
        return wire.options_message(SearchOptions(Scope(self.k), False, self.with_payloads, False))
