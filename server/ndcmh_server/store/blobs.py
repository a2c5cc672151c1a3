"""The stored form of changes and payloads: a length, a JSON header, then raw arrays."""

import json
from typing import Any

import numpy as np

from ndcmh.items import Items, Payload
from ndcmh.tagging import Tagging
from ndcmh_server.shard import Change


def _framed(header: Any, *parts: bytes) -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 4) % 8)  # so that the arrays are aligned
    return b"".join((len(text).to_bytes(4, "little"), text, *parts))


def _unframed(blob: bytes) -> tuple[Any, int]:
    start = 4 + int.from_bytes(blob[:4], "little")
    return json.loads(blob[4:start]), start


def encode_change(change: Change) -> bytes:
    """Return an upsert, as ids, each tag's rows and codes, or a delete, as ids alone."""
    if not isinstance(change, Items):
        return _framed({"deleted": len(change)}, change.tobytes())
    names, offsets, rows = change.tagging.postings()
    tags = dict(zip(names, (offsets[1:] - offsets[:-1]).tolist(), strict=True))
    header = {"items": len(change), "code_bytes": change.codes.shape[1], "tags": tags}
    return _framed(header, change.ids.tobytes(), rows.tobytes(), change.codes.tobytes())


def decode_change(blob: bytes) -> Change:
    header, at = _unframed(blob)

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
    return Items(ids, take("u1", n * width).reshape(n, width), tagging)


def encode_payload(payload: Payload) -> bytes:
    return _framed({"uri": payload.uri, "metadata": payload.metadata}, payload.data)


def decode_payload(blob: bytes) -> Payload:
    header, start = _unframed(blob)
    return Payload(blob[start:], header["uri"], header["metadata"])
