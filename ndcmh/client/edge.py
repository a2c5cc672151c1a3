"""AsyncEdgeClient: what an edge device asks of a fog node. It needs no model and no Ray."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from ndcmh import limits
from ndcmh.client.cloud import Names, ids_and_keys, new_request_id, version_of
from ndcmh.client.transport import BaseClient
from ndcmh.codes import as_array
from ndcmh.errors import InvalidInputError, NdcmhError
from ndcmh.items import Payload, as_column, check_rows
from ndcmh.query import Queries, Scope, Where, as_tags
from ndcmh.records import Receipt, SearchOptions
from ndcmh.results import Hits, Results
from ndcmh.rpc import wire
from ndcmh.rpc.status import error_from
from ndcmh.tagging import ItemTags
from ndcmh.v1 import fog_pb2 as pb


@dataclass(frozen=True)
class Answers:
    """Each item's hits. Asking for those of an item in `errors` raises its error."""

    results: Results
    errors: Mapping[int, NdcmhError]

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, item: int) -> Hits:
        if error := self.errors.get(range(len(self))[item]):
            raise error
        return self.results[item]

    def __iter__(self) -> Iterator[Hits]:
        return (self[item] for item in range(len(self)))


@dataclass(frozen=True)
class Indexed:
    """The receipt for the items that were stored, and the errors of the rest, by position."""

    receipt: Receipt
    errors: Mapping[int, NdcmhError]


@dataclass(frozen=True)
class Description:
    """What a name stands for at a fog node. `modalities` says what each one takes."""

    collection: str
    model: str
    code_bits: int
    modalities: Mapping[str, str]
    targets: Sequence[str]
    uid: str


def raw_message(item: Any) -> pb.RawItem:
    """Return the message for a text, a Path, a file's bytes, a PIL image, features or a code."""
    if isinstance(item, str):
        try:
            return pb.RawItem(text=item)
        except ValueError:
            raise InvalidInputError("the text is not valid Unicode") from None
    if isinstance(item, PurePath):
        try:
            with open(item, "rb") as file:  # noqa: PTH123 (a PurePath has no open)
                item = file.read(limits.PAYLOAD_BYTES.most + 1)
        except OSError as error:
            raise InvalidInputError(f"cannot read the file: {error.strerror}") from None
    elif hasattr(item, "getbands"):
        item.save(
            buffer := io.BytesIO(),
            "TIFF" if item.mode in ("CMYK", "F") else "PNG",
            exif=item.getexif(),
        )
        item = buffer.getvalue()
    if isinstance(item, bytes | bytearray | memoryview):
        limits.PAYLOAD_BYTES.check(len(item))
        return pb.RawItem(file=bytes(item))
    if isinstance(item, Queries):
        return pb.RawItem(code=item.codes.tobytes() + wire.pack_weights(item.weights))
    vector = as_array(item.toarray() if hasattr(item, "toarray") else item)
    if vector.dtype.kind not in "biuf" or vector.size != max(vector.shape, default=0):
        raise InvalidInputError(
            f"an item is a text, a Path, bytes, a PIL image or a vector, not {vector.dtype} "
            f"{vector.shape}; for an array of pixels, pass PIL.Image.fromarray(pixels)"
        )
    return pb.RawItem(vector=vector.astype("<f4").tobytes())


def _is_one_item(items: Any) -> bool:
    if isinstance(items, np.ndarray):
        return items.ndim == 1 and items.dtype.kind in "biuf"
    return isinstance(items, str | bytes | bytearray | memoryview) or not isinstance(
        items, Iterable
    )


def _raw_messages(items: Any) -> tuple[list[pb.RawItem], dict[int, NdcmhError]]:
    """Convert one item or several. One that cannot be read goes empty, and its error is kept."""
    if isinstance(items, Queries):
        items = [items[row : row + 1] for row in range(len(items))]
    elif _is_one_item(items):
        items = [items]
    messages, errors = [], dict[int, NdcmhError]()
    for position, item in enumerate(items):
        limits.RAW_ITEMS.check(position + 1)
        try:
            messages.append(raw_message(item))
        except InvalidInputError as error:
            messages.append(pb.RawItem())
            errors[position] = error
    return messages, errors


def _errors(reply: Any, local: Mapping[int, NdcmhError]) -> dict[int, NdcmhError]:
    remote = {position: error_from(e.code, e.message) for position, e in reply.item_errors.items()}
    return dict(sorted({**remote, **local}.items()))


class AsyncEdgeClient(BaseClient):
    """A fog node's client for asyncio. `EdgeClient` has the same methods, blocking.

    An item is a text (str), an image or sound (Path, bytes or a PIL image), a vector of features,
    or Queries that the device made with `model`. `collection` may be left out if the cloud has only
    one alias or collection, and `modality` if only one takes such items.
    """

    SERVICE = pb.DESCRIPTOR.services_by_name["Fog"]

    async def search(
        self,
        items: Any,
        k: int | None = None,
        *,
        collection: str = "",
        modality: str = "",
        target: str = "",
        radius: int | None = None,
        where: Where = None,
        plain: bool = False,
        model: Any = None,
        with_keys: bool = True,
        with_payloads: bool = False,
        allow_partial: bool = False,
    ) -> Answers:
        """Find the items of the modality `target` (by default the other one) that match each item.

        Bits are weighted by how sure the model is of them, unless `plain`.
        """
        options = SearchOptions(Scope.of(k, radius, where), with_keys, with_payloads, allow_partial)
        messages, errors = _raw_messages(items)
        request = pb.FogSearchRequest(
            collection=collection,
            modality=modality,
            target=target,
            items=messages,
            options=wire.options_message(options),
            plain=plain,
            model=version_of(model),
        )
        reply = await self._transport.call("SearchStream", request)
        return Answers(wire.read_hits(reply.hits, options), _errors(reply, errors))

    async def index(
        self,
        ids: Names,
        items: Any,
        *,
        collection: str = "",
        modality: str = "",
        tags: ItemTags | None = None,
        payloads: Sequence[Payload | None] | None = None,
        store_items: bool = False,
        model: Any = None,
        request_id: str | None = None,
    ) -> Indexed:
        """Encode items and store their codes under `ids`, which are integers or string keys.

        With `store_items`, the cloud also keeps each raw item as its payload's data.
        """
        numbers, keys = ids_and_keys(ids)
        messages, errors = _raw_messages(items)
        check_rows("items", len(messages), len(numbers))
        if tags is not None:
            tags = as_column("sets of tags", tags, len(numbers))
        if payloads is not None:
            payloads = as_column("payloads", payloads, len(numbers))
        request = pb.IndexRequest(collection=collection, modality=modality, store_items=store_items)
        request.model, request.request_id = version_of(model), str(request_id or new_request_id())
        for row, (number, raw) in enumerate(zip(numbers.tolist(), messages, strict=True)):
            request.items.add(
                key=keys and keys[row],
                id=None if keys else number,
                raw=raw,
                tags=None if tags is None else as_tags(tags[row]),
                payload=wire.payload_message(payloads[row]) if payloads else None,
            )
        reply = await self._transport.call("Index", request)
        return Indexed(wire.read_receipt(reply.receipt), _errors(reply, errors))

    async def describe(self, collection: str = "") -> Description:
        """Return the collection and model that the node uses for this name."""
        reply = await self._transport.call("Describe", pb.DescribeRequest(collection=collection))
        modalities = dict(sorted(reply.modalities.items()))
        return Description(
            reply.collection, reply.model, reply.code_bits, modalities, reply.targets[:], reply.uid
        )
