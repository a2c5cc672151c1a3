"""Finding again the very items that a collection's codes were made from."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np

from ndcmh.client.blocking import Client
from ndcmh.client.edge import raw_message
from ndcmh.core.arrays import Bytes
from ndcmh.core.items import Payload
from ndcmh.core.records import CollectionInfo, code_space_of
from ndcmh.core.sources import UNKNOWN, source_of
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.hashing.model import HashModel
from ndcmh_cli.workflows.bulk import Entry

Data = Mapping[str, Mapping[str, Any]]  # for each modality, the raw item of each key
Content = str | bytes  # a raw item as it travels to the fog

KINDS = {"text": "text", "image": "file", "audio": "file", "vector": "vector"}
FILES_AT_ONCE, OTHERS_AT_ONCE = 16, 1000
ROUNDING = 1e-4  # a margin this near zero may have had the other sign in another batch


class Missing(NamedTuple):
    """An item that cannot be encoded again. `name` is its key or id."""

    modality: str
    name: str | int
    reason: str


class _Stored(NamedTuple):
    """One item as the cloud holds it."""

    name: str | int
    code: Bytes
    source: int
    tags: Sequence[str]
    payload: Payload


class Originals:
    """Looks for each item in its payload, at its `file:` URI, and in `data`.

    What is found must have the digest that was stored with the code. Where none was stored, it
    must give that same code under a published version of the collection's model. With
    `trust_data`, an item in `data` is taken unchecked.

    Attributes:
        missing: The items that `entries` has had to leave out so far.
    """

    def __init__(
        self,
        cloud: Client,
        collection: CollectionInfo,
        new_model: HashModel,
        data: Data,
        trust_data: bool,
    ) -> None:
        self._cloud, self._collection, self._new_model = cloud, collection, new_model
        self._data, self._trust_data = data, trust_data
        code_space = code_space_of(collection.model)
        published = [each.version for each in reversed(cloud.list_models())]
        self._versions = [each for each in published if code_space_of(each) == code_space]
        self._old_models: dict[tuple[str, str], HashModel] = {}
        self._data_agrees = Counter[tuple[str, bool]]()  # per modality of vectors
        self.missing: list[Missing] = []

    def entries(self) -> Iterator[Entry]:
        """Yield every item that can be had, with its name, tags and payload."""
        for modality, n_items in self._collection.counts.items():
            if n_items:
                yield from self._entries_of(modality)

    def _entries_of(self, modality: str) -> Iterator[Entry]:
        kind = KINDS[self._new_model.modalities[modality]]
        step = FILES_AT_ONCE if kind == "file" else OTHERS_AT_ONCE
        for page in self._cloud.export(self._collection.name, modality, with_payloads=True):
            ids = page.ids.tolist()
            names = [key or number for number, key in zip(ids, page.keys or (), strict=True)]
            sources = [UNKNOWN] * len(page) if page.sources is None else page.sources.tolist()
            payloads = page.payloads or [Payload()] * len(page)
            items = list(map(_Stored, names, page.codes, sources, page.tags, payloads))
            items.sort(key=lambda item: isinstance(item.name, str))  # a batch has keys or ids
            for start in range(0, len(items), step):
                yield from self._find(modality, kind, items[start : start + step])
        if self._data_agrees[modality, False] and not self._data_agrees[modality, True]:
            raise FailedPreconditionError(
                f"none of the {modality!r} vectors in --data is one that was indexed; if they are "
                "new features of the same items, add --trust-data"
            )

    def _find(self, modality: str, kind: str, items: Sequence[_Stored]) -> Iterator[Entry]:
        if kind == "vector" and self._versions and self._old_kind(modality) != "vector":
            kind_held = ""  # any stored vectors are features by the old model's own extractor
        else:
            kind_held = kind
        given = [_content(self._data.get(modality, {}).get(item.name), kind) for item in items]  # type: ignore[arg-type]
        candidates = [
            {} if self._trust_data and own is not None else _candidates(item, kind_held, own)
            for item, own in zip(items, given, strict=True)
        ]
        matches = self._matches(modality, kind, items, candidates)
        for item, own, places, found in zip(items, given, candidates, matches, strict=True):
            if self._trust_data and own is not None:
                found = [own]
            if kind == "vector" and own is not None and found:
                self._data_agrees[modality, own in found] += 1
            if len(found) == 1:
                yield Entry(modality, item.name, _item(found[0], kind), item.tags, item.payload)
            else:
                self.missing.append(Missing(modality, item.name, _reason(item, places, found)))

    def _matches(
        self,
        modality: str,
        kind: str,
        items: Sequence[_Stored],
        candidates: Sequence[Mapping[Content, str]],
    ) -> list[list[Content]]:
        """Return, for each item, those of its candidates that its code was made from."""
        matches: list[list[Content]] = [[] for _ in items]
        undecided: list[tuple[int, Content]] = []
        for row, (item, own) in enumerate(zip(items, candidates, strict=True)):
            if item.source == UNKNOWN:
                undecided += [(row, content) for content in own]
            else:
                matches[row] = [each for each in own if source_of(kind, each) == item.source]
        if undecided and (not self._versions or self._old_kind(modality) != kind):
            return matches
        for version in self._versions:
            if not undecided:
                break
            tried, undecided = undecided, []
            raw = [_item(content, kind) for _, content in tried]
            codes = [items[row].code for row, _ in tried]
            agrees = _give_codes(self._old_model(version, modality), modality, raw, codes)
            for (row, content), is_match in zip(tried, agrees, strict=True):
                if is_match:
                    matches[row].append(content)
                else:
                    undecided.append((row, content))
        return matches

    def _old_model(self, version: str, modality: str) -> HashModel:
        if (version, modality) not in self._old_models:
            self._old_models[version, modality] = self._cloud.fetch_model(version, [modality])
        return self._old_models[version, modality]

    def _old_kind(self, modality: str) -> str:
        return KINDS[self._old_model(self._collection.model, modality).modalities[modality]]


def _candidates(item: _Stored, kind: str, given: Content | None) -> dict[Content, str]:
    """Return the different things of this kind that may be the item, and where each is."""
    found: dict[Content | None, str] = {given: "--data"} if kind else {}
    payload = item.payload
    if payload.data and kind == "text":
        with suppress(UnicodeDecodeError):
            found[payload.data.decode()] = "its payload"
    elif payload.data and (kind == "file" or (kind == "vector" and len(payload.data) % 4 == 0)):
        found[payload.data] = "its payload"
    is_found = any(each is not None and source_of(kind, each) == item.source for each in found)
    if kind == "file" and not is_found:
        found[_content(_local_file(payload.uri), kind)] = payload.uri
    return {content: place for content, place in found.items() if content is not None}


def _local_file(uri: str) -> Path | None:
    """Return the regular file on this machine that a URI names, if there is one."""
    with suppress(ValueError, OSError):
        scheme, host, path, *_ = urlsplit(uri)
        file = Path(unquote(path, errors="surrogateescape"))
        if scheme == "file" and host in ("", "localhost") and file.is_file():
            return file
    return None


def _content(item: Any, kind: str) -> Content | None:
    """Return an item as it would travel, if it can be read and is of this kind."""
    if item is not None:
        with suppress(InvalidInputError):
            message = raw_message(item)
            if message.WhichOneof("content") == kind:
                content: Content = getattr(message, kind)
                return content
    return None


def _item(content: Content, kind: str) -> Any:
    is_vector = kind == "vector" and isinstance(content, bytes)
    return np.frombuffer(content, "<f4") if is_vector else content  # type: ignore[arg-type]


def _give_codes(
    model: HashModel, modality: str, items: Sequence[Any], codes: Sequence[Bytes]
) -> list[bool]:
    """Return whether `model` gives each item its code. One that it cannot encode has none."""
    try:
        margins = model.margins(modality, list(items), checked=True)
    except InvalidInputError:
        if len(items) == 1:
            return [False]
        half = len(items) // 2
        first = _give_codes(model, modality, items[:half], codes[:half])
        return first + _give_codes(model, modality, items[half:], codes[half:])
    bits = np.unpackbits(np.array(codes), axis=1, count=model.code_bits)
    agrees = ((margins > 0) == bits) | (np.abs(margins) < ROUNDING)
    return [bool(each) for each in agrees.all(axis=1)]


def _reason(item: _Stored, places: Mapping[Content, str], found: Sequence[Content]) -> str:
    if found:
        differing = " and ".join(places[content] for content in found)
        return f"{differing} differ, and either may be what was indexed"
    if places:
        return f"what was indexed is not what is now in {' or '.join(places.values())}"
    at_uri = f", and cannot be read at {item.payload.uri}" if item.payload.uri else ""
    return f"it is not in the cloud or in --data{at_uri}"
