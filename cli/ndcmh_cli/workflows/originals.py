"""Finding again the very items that a collection's codes were made from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from ndcmh.client.blocking import Client
from ndcmh.client.raw_items import raw_message
from ndcmh.core.arrays import Bytes, Floats, Ids
from ndcmh.core.items import Payload
from ndcmh.core.names import ids_and_keys
from ndcmh.core.records import CollectionInfo, Records, code_space_of
from ndcmh.core.sources import UNKNOWN, source_of
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.hashing.model import HashModel
from ndcmh_cli.linked_files import linked_file
from ndcmh_cli.workflows.indexing import Entry

Data = Mapping[str, Mapping[str, Any]]  # for each modality, the raw item of each key
Selector = Callable[[str, Records], Records]
Content = str | bytes  # a raw item as it travels to the fog

KINDS = {"text": "text", "image": "file", "audio": "file", "vector": "vector"}
FILES_AT_ONCE, OTHERS_AT_ONCE = 16, 1000
DATA, PAYLOAD, URI = "--data", "its payload", "the file at its URI"
LEAST_WRONG = 5  # fewer wrong items say little about a place


class Missing(NamedTuple):
    """An item that cannot be encoded again. `name` is its key or id."""

    modality: str
    name: str | int
    reason: str


@dataclass
class _Item:
    """One item as the cloud holds it, and the search for what it was made from."""

    number: int
    name: str | int
    code: Bytes
    source: int
    tags: Sequence[str]
    payload: Payload
    fields: Mapping[str, float]
    given: Content | None = None  # what `data` has under its key
    candidates: dict[Content, list[str]] = field(default_factory=dict)  # and the places of each
    matches: list[Content] = field(default_factory=list)

    def add_candidate(self, content: Content | None, place: str) -> None:
        if content is not None:
            self.candidates.setdefault(content, []).append(place)

    def reason(self) -> str:
        """Say why it has no match, or several."""
        if self.matches:
            differing = " and ".join(self.candidates[content][0] for content in self.matches)
            return f"{differing} differ, and either may be what was indexed"
        places = " or ".join(chain(*self.candidates.values()))
        if places and self.source == UNKNOWN:
            return f"no published version of the old model gives its code to what is in {places}"
        if places:
            return f"what was indexed is not what is now in {places}"
        at_uri = f", and cannot be read at {self.payload.uri}" if self.payload.uri else ""
        return f"it is not in the cloud or in --data{at_uri}"


@dataclass
class _Findings:
    """What has been found of one modality's items, by id, and how often each place was right."""

    missing: dict[int, Missing] = field(default_factory=dict)
    matched_by_code: dict[int, tuple[str | int, list[str]]] = field(default_factory=dict)
    trusted: set[int] = field(default_factory=set)
    agreement: Counter[tuple[str, bool]] = field(default_factory=Counter)

    def is_mostly_wrong(self, place: str) -> bool:
        n_wrong = self.agreement[place, False]
        return n_wrong >= LEAST_WRONG and n_wrong > self.agreement[place, True]


class Originals:
    """Looks for each item in its payload, at its `file:` URI, and in `data`.

    What is found must have the digest that was stored with the code. Where none was stored, it
    must give that same code under a published version of the collection's model. With
    `trust_data`, an item that would be missing is taken from `data` unchecked. So is every vector,
    since those may be new features.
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
        self._findings = defaultdict[str, _Findings](_Findings)  # by modality
        self._data_by_source: dict[str, dict[int, Any]] = {}

    @property
    def missing(self) -> list[Missing]:
        """The items that have had to be left out so far."""
        return [each for own in self._findings.values() for each in own.missing.values()]

    @property
    def doubted(self) -> list[Missing]:
        """Items that were yielded, but must be left out too.

        They matched by their code alone, from a place where most others did not, so they may have
        matched by chance.
        """
        reason = "its code fits {}, but most other items' codes do not fit theirs"
        return [
            Missing(modality, name, reason.format(places[0]))
            for modality, own in self._findings.items()
            for name, places in own.matched_by_code.values()
            if all(map(own.is_mostly_wrong, places))
        ]

    @property
    def n_matched_by_code(self) -> int:
        """How many items had no source, and were recognised by their code."""
        return sum(len(own.matched_by_code) for own in self._findings.values())

    @property
    def n_trusted(self) -> int:
        """How many items were taken unchecked."""
        return sum(len(own.trusted) for own in self._findings.values())

    def entries(self, select: Selector) -> Iterator[Entry]:
        """Yield every item that can be had, with its name, tags, payload and fields.

        `select` is given each modality's records, a page at a time, and returns those to look for.
        """
        for modality, n_items in self._collection.counts.items():
            if not n_items:
                continue
            for page in self._cloud.export(self._collection.name, modality, with_payloads=True):
                yield from self.entries_in(modality, select(modality, page))
            agreement = self._findings[modality].agreement
            is_vector = self._new_model.modalities.get(modality) == "vector"
            if is_vector and agreement[DATA, False] and not agreement[DATA, True]:
                raise FailedPreconditionError(
                    f"none of the {modality!r} vectors in --data is one that was indexed; if they "
                    "are new features of the same items, add --trust-data"
                )

    def entries_in(self, modality: str, page: Records) -> Iterator[Entry]:
        """Yield those of some records, which have their payloads, that can be had."""
        ids = page.ids.tolist()
        names = [key or number for number, key in zip(ids, page.keys or (), strict=True)]
        if modality not in self._new_model.modalities:
            for name in names:
                self.note_missing(Missing(modality, name, "the new model lacks that modality"))
            return
        kind = KINDS[self._new_model.modalities[modality]]
        step = FILES_AT_ONCE if kind == "file" else OTHERS_AT_ONCE
        sources = [UNKNOWN] * len(page) if page.sources is None else page.sources.tolist()
        payloads = page.payloads or [Payload()] * len(page)
        rows = zip(ids, names, page.codes, sources, page.tags, payloads, page.fields, strict=True)
        while items := [_Item(*row) for row in islice(rows, step)]:
            yield from self._find(modality, kind, items)

    def note_missing(self, item: Missing) -> None:
        """Record that an item cannot be encoded."""
        (number,) = ids_and_keys(item.name)[0].tolist()
        self._findings[item.modality].missing[number] = item

    def forget(self, modality: str, ids: Ids) -> None:
        """Forget what was found of items that have since been written."""
        findings = self._findings[modality]
        for number in ids.tolist():
            findings.missing.pop(number, None)
            findings.matched_by_code.pop(number, None)
            findings.trusted.discard(number)

    def forget_all(self) -> None:
        """Forget what was found of every item."""
        self._findings.clear()

    def _find(self, modality: str, kind: str, items: Sequence[_Item]) -> Iterator[Entry]:
        data = self._data.get(modality, {})
        # Otherwise a stored vector would be features by the old model's own extractor.
        is_same_kind = not self._versions or self._old_kind(modality) == kind
        for item in items:
            if isinstance(item.name, str):
                item.given = _content(data.get(item.name), kind)
            is_new_vector = self._trust_data and kind == "vector" and item.given is not None
            if is_same_kind and not is_new_vector:
                item.add_candidate(item.given, DATA)
                _match_by_source(item, kind)
                if data and item.source != UNKNOWN and not item.matches:
                    self._match_under_another_key(item, modality, kind)
        self._match_by_code(modality, kind, [item for item in items if item.source == UNKNOWN])
        for item in items:
            content = self._decide(item, modality, kind)
            if content is not None:
                raw = _raw_item(content, kind)
                yield Entry(modality, item.name, raw, item.tags, item.payload, item.fields)

    def _decide(self, item: _Item, modality: str, kind: str) -> Content | None:
        """Return what to encode the item from, or record that it is missing."""
        findings = self._findings[modality]
        for content, places in item.candidates.items():
            findings.agreement.update((place, content in item.matches) for place in places)
        if len(item.matches) == 1:
            (content,) = item.matches
            if item.source == UNKNOWN and not (self._trust_data and content == item.given):
                findings.matched_by_code[item.number] = item.name, item.candidates[content]
            return content
        if not self._trust_data or item.given is None:
            findings.missing[item.number] = Missing(modality, item.name, item.reason())
            return None
        findings.trusted.add(item.number)
        if isinstance(item.given, bytes) and source_of(kind, item.payload.data) == item.source:
            item.payload = replace(item.payload, data=item.given)  # it held the old item
        return item.given

    def _match_under_another_key(self, item: _Item, modality: str, kind: str) -> None:
        """Look for the item's source in all of the data, whose files may have moved."""
        if modality not in self._data_by_source:
            self._data_by_source[modality] = {
                source_of(kind, content): each
                for each in self._data[modality].values()
                if (content := _content(each, kind)) is not None
            }
        content = _content(self._data_by_source[modality].get(item.source), kind)
        if content is not None and source_of(kind, content) == item.source:
            item.add_candidate(content, DATA)
            item.matches = [content]

    def _match_by_code(self, modality: str, kind: str, items: Sequence[_Item]) -> None:
        """Find the candidates that give their item's code under any version of the old model."""
        undecided = [(item, content) for item in items for content in item.candidates]
        for version in self._versions:
            if not undecided:
                return
            tried, undecided = undecided, []
            raw = [_raw_item(content, kind) for _, content in tried]
            codes = [item.code for item, _ in tried]
            agrees = _give_codes(self._old_model(version, modality), modality, raw, codes)
            for (item, content), is_match in zip(tried, agrees, strict=True):
                if is_match:
                    item.matches.append(content)
                else:
                    undecided.append((item, content))

    def _old_model(self, version: str, modality: str) -> HashModel:
        if (version, modality) not in self._old_models:
            self._old_models[version, modality] = self._cloud.fetch_model(version, [modality])
        return self._old_models[version, modality]

    def _old_kind(self, modality: str) -> str:
        return KINDS[self._old_model(self._collection.model, modality).modalities[modality]]


def split_cached(model: HashModel, modality: str, page: Records) -> tuple[Records, Floats, Records]:
    """Return the records whose features this machine has cached, the features, and the rest."""
    function = model.function(modality)
    readings: Sequence[Any] = [None] * len(page)
    if function.extractor is not None and page.sources is not None:
        readings = function.extractor.cached(page.sources.tolist())
    is_cached = np.array([reading is not None for reading in readings], bool)
    features = np.array([reading for reading in readings if reading is not None], np.float32)
    return (
        page.take(np.flatnonzero(is_cached)),
        features.reshape(-1, function.n_features),
        page.take(np.flatnonzero(~is_cached)),
    )


def _match_by_source(item: _Item, kind: str) -> None:
    """Add the candidates that the item's payload leads to, and keep any that has its source."""
    data = item.payload.data
    if data and kind == "text":
        with suppress(UnicodeDecodeError):
            item.add_candidate(data.decode(), PAYLOAD)
    elif data and (kind == "file" or len(data) % 4 == 0):
        item.add_candidate(data, PAYLOAD)
    item.matches = [each for each in item.candidates if source_of(kind, each) == item.source]
    if kind == "file" and not item.matches:
        linked = linked_file(item.payload.uri)
        item.add_candidate(linked, URI)
        if linked is not None and source_of(kind, linked) == item.source:
            item.matches = [linked]


def _content(item: Any, kind: str) -> Content | None:
    """Return an item as it would travel, if it can be read and is of this kind."""
    if item is not None:
        with suppress(InvalidInputError):
            message = raw_message(item)
            if message.WhichOneof("content") == kind:
                content: Content = getattr(message, kind)
                return content
    return None


def _raw_item(content: Content, kind: str) -> Any:
    if kind == "vector" and isinstance(content, bytes):
        return np.frombuffer(content, "<f4")
    return content


def _give_codes(
    model: HashModel, modality: str, items: Sequence[Any], codes: Sequence[Bytes]
) -> list[bool]:
    """Return whether `model` gives each item its code. One that it cannot encode has none."""
    try:
        return [bool(each) for each in model.gives_codes(modality, list(items), np.array(codes))]
    except InvalidInputError:
        if len(items) == 1:
            return [False]
        half = len(items) // 2
        first = _give_codes(model, modality, items[:half], codes[:half])
        return first + _give_codes(model, modality, items[half:], codes[half:])
