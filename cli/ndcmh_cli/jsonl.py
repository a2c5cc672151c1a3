"""The cloud's items as JSON Lines: what `ndcmh items export` prints and `upsert` reads."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from ndcmh.core.arrays import Bytes
from ndcmh.core.codes import as_ids, key_ids
from ndcmh.core.items import Items, Payload
from ndcmh.core.records import Records
from ndcmh.core.sources import UNKNOWN
from ndcmh.errors import InvalidInputError
from ndcmh.protocol import wire

BATCH_CHARACTERS = 1 << 20
PAYLOAD_FIELDS = frozenset({"text", "base64", "uri", "metadata"})
FIELDS = PAYLOAD_FIELDS | {"key", "id", "code", "source", "tags", "fields"}


def payload_fields(payload: Payload) -> dict[str, Any]:
    """Return a payload as JSON fields. Its data is `text` if it is that, or else `base64`."""
    if not (payload.data or payload.uri or payload.metadata):
        return {}
    try:
        data = {"text": payload.data.decode()}
    except UnicodeDecodeError:
        data = {"base64": base64.b64encode(payload.data).decode()}
    fields = {**data, "uri": payload.uri, "metadata": payload.metadata}
    return {name: value for name, value in fields.items() if value}


def lines_of(records: Records) -> Iterator[str]:
    """Yield a line for each of `records`, which were read with their keys and payloads."""
    codes = records.codes.tobytes().hex(" ", records.codes.shape[1]).split()
    sources = [UNKNOWN] * len(records) if records.sources is None else records.sources.tolist()
    names = zip(records.ids.tolist(), records.keys or (), strict=True)
    columns = names, codes, sources, records.tags, records.fields, records.payloads or ()
    for (number, key), code, source, tags, fields, payload in zip(*columns, strict=True):
        # Spelled out, since a call of json.dumps for each line would dominate a bare export.
        name = f'"key": {json.dumps(key)}' if key else f'"id": {number}'
        rest: dict[str, Any] = {"tags": tags} if tags else {}
        if fields:
            rest["fields"] = fields
        rest |= payload_fields(payload)
        made_from = f', "source": "{source:016x}"' if source else ""
        ending = f", {json.dumps(rest)[1:]}" if rest else "}"
        yield f'{{{name}, "code": "{code}"{made_from}{ending}\n'


def codes_of(hexadecimal: Sequence[str]) -> Bytes:
    """Return the (n, n_bytes) codes that one or more strings spell."""
    try:
        codes = list(map(bytes.fromhex, hexadecimal))
    except (ValueError, TypeError):
        codes = []
    if len(set(map(len, codes))) != 1 or not codes[0]:
        raise InvalidInputError(
            f"codes must be hexadecimal bytes, all of one length, not {hexadecimal[:3]!r:.80}"
        )
    return np.frombuffer(b"".join(codes), np.uint8).reshape(len(codes), -1)


def read_batches(file: IO[str], n_bits: int) -> Iterator[Records]:
    """Yield a file's items, checked as the cloud will check them. An error names its line."""
    first = 1
    while lines := file.readlines(BATCH_CHARACTERS):
        if any(map(str.strip, lines)):
            yield _located(lines, n_bits, first)
        first += len(lines)


def _located(lines: list[str], n_bits: int, first: int) -> Records:
    """Parse lines as columns, which is quick. Only if that fails, look for the one to blame."""
    try:
        return _records([json.loads(line) for line in lines if line.strip()], n_bits)
    except (InvalidInputError, TypeError, ValueError, AttributeError, RecursionError) as error:
        reason = f"bad JSON: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
    if len(lines) > 1:
        for number, line in enumerate(lines, first):
            if line.strip():
                _located([line], n_bits, number)
    raise InvalidInputError(f"line {first}: {reason}")


def _records(rows: list[Any], n_bits: int) -> Records:
    if set(map(type, rows)) != {dict}:
        raise InvalidInputError('expected an object, such as {"key": "a", "code": "00ff"}')
    given = set[str]().union(*rows)
    if unknown := given - FIELDS:
        raise InvalidInputError(f"{min(unknown)!r} is not one of the fields {sorted(FIELDS)}")
    keys = [row.get("key") or "" for row in rows]
    if odd := [key for key in keys if not isinstance(key, str)]:
        raise InvalidInputError(f'a "key" is a string, not {odd[0]!r}; a number is an "id"')
    ids = as_ids([0 if key else _id(row.get("id")) for key, row in zip(keys, rows, strict=True)])
    if any(keys):
        ids = np.where(list(map(bool, keys)), key_ids(keys), ids)
    codes = codes_of([row.get("code") for row in rows])
    tags = [row.get("tags") or () for row in rows] if "tags" in given else None
    fields = [row.get("fields") or {} for row in rows] if "fields" in given else None
    payloads = list(map(_payload, rows)) if given & PAYLOAD_FIELDS else None
    sources = np.array(list(map(_source, rows)), np.uint64) if "source" in given else None
    records = Records(Items.of(ids, codes, tags, None, fields), keys, payloads, sources)
    return wire.read_items(wire.items_message(records), n_bits)


def _id(value: Any) -> int:
    """An id may be a string of digits, since JavaScript's numbers cannot hold them all."""
    if type(value) is int or (isinstance(value, str) and value.isdecimal()):
        return int(value)
    raise InvalidInputError(f'an item needs a "key", or a whole number as its "id", not {value!r}')


def _source(row: dict[str, Any]) -> int:
    source = row.get("source") or "0"
    if not isinstance(source, str) or not re.fullmatch("[0-9a-fA-F]{1,16}", source):
        raise InvalidInputError(f'a "source" is 16 hexadecimal digits, not {source!r}')
    return int(source, 16)


def _payload(row: dict[str, Any]) -> Payload:
    data, text = base64.b64decode(row.get("base64") or "", validate=True), row.get("text") or ""
    if data and text:
        raise InvalidInputError('an item has one payload; give "text" or "base64", not both')
    return Payload(data or text.encode(), row.get("uri") or "", row.get("metadata") or {})
