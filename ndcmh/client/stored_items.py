"""The calls on stored items, which the cloud answers and a fog node passes on to it."""

import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ndcmh.client.base import BaseClient
from ndcmh.core import limits
from ndcmh.core.arrays import Ids
from ndcmh.core.codes import as_ids, key_ids
from ndcmh.core.query import Where, as_filter
from ndcmh.core.records import Receipt, Records
from ndcmh.errors import InvalidInputError
from ndcmh.protocol import wire
from ndcmh.v1 import cloud_pb2 as pb

Names = ArrayLike | Sequence[str]  # items' ids, or their keys


def new_request_id() -> str:
    """Return a random id, by which the cloud knows a repeat of one write."""
    return secrets.token_urlsafe(12)


def ids_and_keys(names: Names) -> tuple[Ids, list[str] | None]:
    """Return the ids that `names` are or stand for, and the keys if they are strings."""
    listed: Any = names
    if isinstance(names, str | int | np.integer):
        listed = [names]
    elif isinstance(names, np.ndarray) and names.dtype.kind in "UO":
        listed = names.tolist()
    are_keys = isinstance(listed, list | tuple) and len(listed) > 0 and isinstance(listed[0], str)
    if not are_keys:
        return as_ids(listed), None
    if not all(isinstance(name, str) and name for name in listed):
        raise InvalidInputError("keys must all be strings, and not empty")
    return key_ids(listed), list(listed)


class StoredItemsClient(BaseClient):
    """The methods that the clients of the cloud and of a fog node have in common.

    At a fog node, the collection "" is the cloud's default one.
    """

    async def delete(
        self, collection: str, modality: str | None, ids: Names, *, request_id: str | None = None
    ) -> Receipt:
        """Remove items by id or key, from one table or, if `modality` is None, from all."""
        data = ids_and_keys(ids)[0].tobytes()
        request = pb.DeleteRequest(collection=collection, modality=modality, ids=data)
        return await self._write("Delete", request, request_id)

    async def get(
        self, collection: str, modality: str, ids: Names, *, with_payloads: bool = False
    ) -> Records:
        """Return those of the items that are present, in id order."""
        numbers = ids_and_keys(ids)[0]
        limits.GET_ITEMS.check(len(numbers))
        request = pb.GetRequest(collection=collection, modality=modality, ids=numbers.tobytes())
        request.with_payloads = with_payloads
        return _records(await self._transport.call("Get", request), with_payloads)

    async def count(self, collection: str, modality: str, where: Where = None) -> int:
        """Return the number of items whose tags match `where`."""
        tags = wire.filter_message(as_filter(where))
        request = pb.CountRequest(collection=collection, modality=modality, filter=tags)
        return int((await self._transport.call("Count", request)).count)

    async def export(
        self, collection: str, modality: str, *, with_payloads: bool = False
    ) -> AsyncGenerator[Records, None]:
        """Yield a table as it was at one moment, in pages, in id order."""
        request = pb.ExportRequest(
            collection=collection, modality=modality, with_payloads=with_payloads
        )
        async with aclosing(self._transport.download("Export", request)) as replies:
            async for reply in replies:
                yield _records(reply, with_payloads)

    async def _write(self, method: str, request: Any, request_id: str | None = None) -> Receipt:
        request.request_id = str(request_id or new_request_id())
        return wire.read_receipt(await self._transport.call(method, request))


def _records(reply: pb.ItemsReply, with_payloads: bool) -> Records:
    read = wire.read_items(reply.items, 8 * reply.items.code_bytes, wire.read_payload)
    payloads = (read.payloads or []) if with_payloads else None
    return Records(read.items, read.keys or [""] * len(read), payloads, read.sources)
