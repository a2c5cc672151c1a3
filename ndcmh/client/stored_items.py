"""The calls on stored items, which the cloud answers and a fog node passes on to it."""

import secrets
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from ndcmh.client.base import BaseClient
from ndcmh.core import limits
from ndcmh.core.edits import Edit, Tags
from ndcmh.core.fields import Number
from ndcmh.core.items import Payload
from ndcmh.core.names import Names, ids_and_keys
from ndcmh.core.query import Where, as_filter
from ndcmh.core.records import Receipt, Records
from ndcmh.protocol import edits, wire
from ndcmh.v1 import cloud_pb2 as pb


def new_request_id() -> str:
    """Return a random id, by which the cloud knows a repeat of one write."""
    return secrets.token_urlsafe(12)


class StoredItemsClient(BaseClient):
    """The methods that the clients of the cloud and of a fog node have in common.

    At a fog node, the collection "" is the cloud's default one.

    Attributes:
        last_write: The receipt of this client's newest write, if it has made any.
    """

    last_write: Receipt | None = None

    async def edit(
        self,
        collection: str,
        modality: str | None,
        ids: Names | None = None,
        *,
        where: Where = None,
        tags: Tags | None = None,
        add_tags: Tags = (),
        remove_tags: Tags = (),
        fields: Mapping[str, Number | None] | None = None,
        payload: Payload | None = None,
        uri: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        request_id: str | None = None,
    ) -> Receipt:
        """Make one change to each of some items, atomically and durably, without encoding them.

        What is not named stays as it is. The receipt counts the codes that were present.

        Args:
            collection: The collection to write to.
            modality: One table, or None for all.
            ids: The items' ids or keys.
            where: Or else a filter, as in `search`. One without a condition is refused.
            tags: Replace all of each item's tags.
            add_tags: Tags to add.
            remove_tags: Tags to remove.
            fields: Numbers or datetimes to set by name. None removes a field.
            payload: Replaces the whole payload, including a raw item that is kept in it.
            uri: Replaces only the payload's URI.
            metadata: Values to set by name in the payload's metadata. None removes a name.
            request_id: An id that is unique to this write.
        """
        edit = Edit.of(
            tags=tags,
            add_tags=add_tags,
            remove_tags=remove_tags,
            fields=fields,
            payload=payload,
            uri=uri,
            metadata=metadata,
        )
        request = pb.EditRequest(
            collection=collection,
            modality=modality,
            **edits.chosen_fields(ids, where),
            **edits.edit_fields(edit),
        )
        return await self._write("Edit", request, request_id)

    async def delete(
        self,
        collection: str,
        modality: str | None,
        ids: Names | None = None,
        *,
        where: Where = None,
        request_id: str | None = None,
    ) -> Receipt:
        """Remove items atomically, from one table or, if `modality` is None, from all.

        Give their ids or keys, or else a filter `where`. One without a condition is refused.
        """
        chosen = edits.chosen_fields(ids, where)
        request = pb.DeleteRequest(collection=collection, modality=modality, **chosen)
        return await self._write("Delete", request, request_id)

    async def get(
        self, collection: str, modality: str, ids: Names, *, with_payloads: bool = False
    ) -> Records:
        """Return those of the items that are present, once each, in the order asked for."""
        numbers = ids_and_keys(ids)[0]
        limits.GET_ITEMS.check(len(numbers))
        request = pb.GetRequest(collection=collection, modality=modality, ids=numbers.tobytes())
        request.with_payloads = with_payloads
        return _records(await self._transport.call("Get", request), with_payloads)

    async def count(self, collection: str, modality: str, where: Where = None) -> int:
        """Return the number of items that match `where`, which is as in `search`."""
        tags = wire.filter_message(as_filter(where))
        request = pb.CountRequest(collection=collection, modality=modality, filter=tags)
        return int((await self._transport.call("Count", request)).count)

    async def export(
        self, collection: str, modality: str, *, where: Where = None, with_payloads: bool = False
    ) -> AsyncGenerator[Records, None]:
        """Yield a table, or its items that match `where`, as at one moment, in pages by id."""
        request = pb.ExportRequest(
            collection=collection,
            modality=modality,
            with_payloads=with_payloads,
            filter=wire.filter_message(as_filter(where)),
        )
        async with aclosing(self._transport.download("Export", request)) as replies:
            async for reply in replies:
                yield _records(reply, with_payloads)

    async def _write(self, method: str, request: Any, request_id: str | None = None) -> Receipt:
        request.request_id = str(request_id or new_request_id())
        return self._noted(wire.read_receipt(await self._transport.call(method, request)))

    def _noted(self, receipt: Receipt) -> Receipt:
        """Keep a receipt, unless a later write's has overtaken it."""
        last = self.last_write
        if last is None or last.epoch != receipt.epoch or last.sequence < receipt.sequence:
            self.last_write = receipt
        return receipt


def _records(reply: pb.ItemsReply, with_payloads: bool) -> Records:
    read = wire.read_items(reply.items, 8 * reply.items.code_bytes, wire.read_payload)
    payloads = (read.payloads or []) if with_payloads else None
    return Records(read.items, read.keys or [""] * len(read), payloads, read.sources)
