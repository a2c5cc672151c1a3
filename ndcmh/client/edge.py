"""AsyncEdgeClient: what an edge device asks of a fog node. It needs no model and no Ray."""

import io
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from ndcmh.client.base import BaseClient
from ndcmh.client.cloud import Names, ids_and_keys, new_request_id, version_of
from ndcmh.core import limits
from ndcmh.core.codes import as_array
from ndcmh.core.items import Payload, as_column, check_rows
from ndcmh.core.query import Queries, Scope, Where, as_tags
from ndcmh.core.records import Receipt, SearchOptions
from ndcmh.core.results import Hits, Results
from ndcmh.core.tagging import ItemTags
from ndcmh.errors import InvalidInputError, NdcmhError
from ndcmh.protocol import wire
from ndcmh.protocol.status import error_from
from ndcmh.v1 import fog_pb2 as pb

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
TIFF_MODES = ("CMYK", "F", "I")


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
        limits.TEXT_CHARACTERS.check(len(item))
        try:
            return pb.RawItem(text=item)
        except ValueError:
            raise InvalidInputError("the text is not valid Unicode") from None
    if isinstance(item, PurePath):
        item = _read_file(item)
    elif hasattr(item, "getbands"):
        item = _image_file(item)
    if isinstance(item, bytes | bytearray | memoryview):
        limits.PAYLOAD_BYTES.check(len(item))
        return pb.RawItem(file=bytes(item))
    if isinstance(item, Queries):
        if len(item) != 1:
            raise InvalidInputError(f"an item is one code, not {len(item)}; pass Queries unlisted")
        return pb.RawItem(code=item.codes.tobytes() + wire.pack_weights(item.weights))
    return pb.RawItem(vector=_vector_bytes(item))


def _read_file(path: PurePath) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a PurePath has no open)
            return file.read(limits.PAYLOAD_BYTES.most + 1)
    except (OSError, ValueError) as error:  # the second for a name that no file can have
        reason = getattr(error, "strerror", error)
        raise InvalidInputError(f"cannot read the file: {reason}") from None


def _image_file(image: Any) -> bytes:
    """Return a PIL image as a file that keeps its pixels, or else their colours."""
    try:
        exif = image.getexif()
        if image.mode not in PNG_MODES and image.mode not in TIFF_MODES:
            image = _converted(image)
        image.save(buffer := io.BytesIO(), "PNG" if image.mode in PNG_MODES else "TIFF", exif=exif)
    except Exception as error:  # a picture is decoded only now, and each decoder has its own errors
        raise InvalidInputError(f"cannot read the image: {error}") from None
    return buffer.getvalue()


def _converted(image: Any) -> Any:
    from PIL import Image

    if image.mode.startswith("I;16"):  # in another byte order, which `convert` would clip
        return Image.fromarray(np.asarray(image).astype("<u2"))
    if image.mode == "La":  # which converts to nothing else
        return image.convert("LA")
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _vector_bytes(item: Any) -> bytes:
    vector = as_array(item.toarray() if hasattr(item, "toarray") else item)
    if vector.dtype.kind not in "biuf" or vector.size != max(vector.shape, default=0):
        raise InvalidInputError(
            f"an item is a text, a Path, bytes, a PIL image or a vector, not {vector.dtype} "
            f"{vector.shape}; for an array of pixels, pass PIL.Image.fromarray(pixels)"
        )
    limits.PAYLOAD_BYTES.check(4 * vector.size)
    with np.errstate(over="ignore"):  # the fog refuses what becomes infinite
        return vector.astype("<f4").tobytes()


def _names(ids: Names) -> list[Any]:
    """Return each item's key or id. Those in a list are checked later, one by one."""
    if isinstance(ids, np.ndarray) and ids.ndim == 1:
        return list(ids.tolist())
    if isinstance(ids, list | tuple):
        return list(ids)
    numbers, keys = ids_and_keys(ids)
    return list(keys or numbers.tolist())


def _fill(item: pb.IndexItem, name: Any, tags: Any, payload: Payload | None) -> None:
    """Give `item` its name and then the rest, or raise InvalidInputError."""
    try:
        if isinstance(name, str):
            item.key = name
        else:
            item.id = operator.index(name)
    except (TypeError, ValueError):
        raise InvalidInputError(
            f"a key is valid Unicode, and ids are whole numbers from 0 to 2**64 - 1; not {name!r}"
        ) from None
    try:
        item.tags.extend(as_tags(tags))
    except UnicodeError:
        raise InvalidInputError(f"the tags {tags!r} are not valid Unicode") from None
    if payload is None:
        return
    try:
        message = wire.payload_message(payload)
    except RecursionError:
        most = limits.METADATA_DEPTH.most
        raise InvalidInputError(f"the metadata is nested more than {most} levels deep") from None
    limits.PAYLOAD_BYTES.check(len(message.data))
    limits.METADATA_BYTES.check(len(message.uri) + len(message.metadata_json))
    item.payload.CopyFrom(message)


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
    or Queries that the device made with `model`. `collection` may be left out if the cloud has a
    default, and `modality` if only one takes such items.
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
        modality: str | Sequence[str] = "",
        tags: ItemTags | None = None,
        payloads: Sequence[Payload | None] | None = None,
        store_items: bool = False,
        model: Any = None,
        request_id: str | None = None,
    ) -> Indexed:
        """Encode items and store their codes under `ids`, which are integers or string keys.

        With `store_items`, the cloud also keeps each raw item as its payload's data, so a payload
        must have no other. Given a `modality` for each item, those that share an id change
        together: if one fails and the cloud holds an older one of its modality, all fail.
        """
        names = _names(ids)
        messages, errors = _raw_messages(items)
        check_rows("items", len(messages), len(names))
        all_tags = (
            [()] * len(names) if tags is None else as_column("sets of tags", tags, len(names))
        )
        if payloads is not None:
            payloads = as_column("payloads", payloads, len(names))
        request = pb.IndexRequest(collection=collection, store_items=store_items)
        request.model, request.request_id = version_of(model), str(request_id or new_request_id())
        if isinstance(modality, str):
            request.modality, modalities = modality, [""] * len(names)
        else:
            modalities = as_column("modalities", modality, len(names))
        for row, name in enumerate(names):
            item = request.items.add(modality=modalities[row])
            try:
                _fill(item, name, all_tags[row], payloads[row] if payloads else None)
                item.raw.CopyFrom(messages[row])
            except InvalidInputError as error:
                errors[row] = error  # it goes empty, so that the others keep their positions
        reply = await self._transport.call("Index", request)
        return Indexed(wire.read_receipt(reply.receipt), _errors(reply, errors))

    async def describe(self, collection: str = "") -> Description:
        """Return the collection and model that the node uses for this name."""
        reply = await self._transport.call("Describe", pb.DescribeRequest(collection=collection))
        modalities = dict(sorted(reply.modalities.items()))
        return Description(
            reply.collection, reply.model, reply.code_bits, modalities, reply.targets[:], reply.uid
        )
