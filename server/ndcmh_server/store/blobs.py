"""The stored form of changes and payloads: a length, a JSON header, then raw arrays."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ndcmh.core.fields import EVERY_ROW, Column, Fields
from ndcmh.core.items import Items, JsonText, Payload
from ndcmh.core.sources import UNKNOWN
from ndcmh.core.tagging import Tagging
from ndcmh.protocol.wire import metadata_text
from ndcmh_server.shards.shard import Change

_METADATA = b',"metadata":'  # no JSON string can hold this, since its quotes would be escaped


def _framed(text: bytes, *parts: bytes | memoryview) -> bytes:
    padding = b" " * (-(len(text) + 4) % 8)  # so that the arrays are aligned
    return b"".join(((len(text) + len(padding)).to_bytes(4, "little"), text, padding, *parts))


def _unframed(blob: bytes) -> tuple[bytes, int]:
    start = 4 + int.from_bytes(blob[:4], "little")
    return blob[4:start], start


def encode_change(change: Change) -> bytes:
    """Return an upsert, as ids, each tag's rows, codes and fields, or a delete, as ids alone."""
    if not isinstance(change, Items):
        return _framed(b'{"deleted":%d}' % len(change), change.tobytes())
    names, offsets, rows = change.tagging.postings()
    tags = dict(zip(names, (offsets[1:] - offsets[:-1]).tolist(), strict=True))
    header = {"items": len(change), "code_bytes": change.codes.shape[1], "tags": tags}
    arrays: list[Any] = [change.ids, rows, change.codes]
    if columns := change.field_values.columns():
        header["fields"] = {column.name: len(column.values) for column in columns}
        arrays += [array for column in columns for array in (column.rows, column.values)]
    text = json.dumps(header, separators=(",", ":")).encode()
    return _framed(text, *(np.ascontiguousarray(array).data for array in arrays))


def decode_change(blob: bytes) -> Change:
    text, at = _unframed(blob)
    header = json.loads(text)

    def take(dtype: str, count: int) -> Any:
        nonlocal at
        array = np.frombuffer(blob, dtype, count, at)
        at += array.nbytes
        return array

    if "deleted" in header:
        return np.asarray(take("<u8", header["deleted"]))
    n, width = header["items"], header["code_bytes"]
    ids, sizes = take("<u8", n), np.array([*header["tags"].values()], np.int64)
    tagging = Tagging.from_postings([*header["tags"]], sizes, take("<u4", int(sizes.sum())), n)
    codes = take("u1", n * width).reshape(n, width)
    columns = [
        Column(name, take("<u4", size) if size < n else EVERY_ROW, take("<f8", size))
        for name, size in header.get("fields", {}).items()
    ]
    return Items(ids, codes, tagging, Fields.from_columns(columns, n))


def encode_payload(payload: Payload, source: int) -> bytes:
    """Return an item's payload, and what its code was made from. The metadata comes last."""
    uri = json.dumps(payload.uri).encode() if payload.uri else b'""'
    recorded = b',"source":%d' % source if source else b""
    metadata = _METADATA + metadata_text(payload.metadata) if payload.metadata else b""
    return _framed(b'{"uri":%s%s%s}' % (uri, recorded, metadata), payload.data)


def decode_payload(blob: bytes) -> tuple[Payload, int]:
    """Return a payload, whose metadata is not parsed, and its item's source."""
    text, start = _unframed(blob)
    before, _, metadata = text.rstrip()[:-1].partition(_METADATA)
    header = json.loads(before.decode() + "}")
    unparsed: Mapping[str, Any] = JsonText(metadata) if metadata not in (b"", b"{}") else {}
    return Payload(blob[start:], header["uri"], unparsed), header.get("source", UNKNOWN)
