"""What every extractor that runs a neural network shares: batches, and the cache of features."""

import hashlib
import json
import os
from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core import limits
from ndcmh.core.arrays import Floats
from ndcmh.core.sources import source_of
from ndcmh.core.threads import thread_count, thread_map
from ndcmh.errors import InvalidInputError
from ndcmh.features.cache import FeatureCache, cache_folder
from ndcmh.features.extractor import Extractor, dense_reading_bytes

ITEMS_AHEAD = 16  # decoded while the network runs on as many
# What running a network may take, beside its weights.
RUNNING_BYTES = 64 * limits.MIB
RUNNING_BYTES_PER_INPUT_BYTE = 342  # 1 KiB a pixel
TOKENISING_BYTES_PER_CHARACTER = 700  # of ASCII; any other may be several bytes or letters


class Lookup(NamedTuple):
    """An item with either its cached `vector`, or else the `prepared` input for the network."""

    source: int | None
    vector: Floats | None = None
    prepared: np.ndarray | None = None


@dataclass(frozen=True)
class NetworkExtractor(Extractor):
    """Reads in two steps: `prepare` decodes one item, and `embed` runs the network on several.

    Both may load the network, or even fetch it. The estimates of memory never do.

    Attributes:
        source: A name on the Hugging Face hub, or a folder.
        revision: The hub's commit; None for a folder.
        digest: The SHA-256 of the network's files, which is checked whenever they are loaded.
        n_features: The width of the features.
    """

    source: str
    revision: str | None
    digest: str
    n_features: int = 0

    @abstractmethod
    def prepare(self, item: Any) -> np.ndarray:
        """Return what the features of `item` depend on, or raise InvalidInputError."""

    @abstractmethod
    def embed(self, prepared: Sequence[np.ndarray]) -> Floats:
        """Return (len(prepared), n_features) float32. No row depends on the other items."""

    @abstractmethod
    def preparing_bytes(self, item: Any) -> int:
        """Return the most bytes that `prepare(item)` takes. Raises as `memory_needed` does."""

    def prepared_bytes(self) -> int:
        """Return the most bytes that one prepared item has."""
        return 8 * limits.TOWER_TOKENS.most

    def batch_share(self, prepared: np.ndarray) -> float:
        """Return the part of one batch that this item fills."""
        return 1.0

    def running_bytes(self) -> int:
        """Return the most bytes that `embed` takes for one batch, beside the weights."""
        return RUNNING_BYTES + RUNNING_BYTES_PER_INPUT_BYTE * self.prepared_bytes()

    def memory_needed(self, item: Any) -> int:
        return self.preparing_bytes(item) + self.running_bytes()

    def reading_bytes(self, item: Any) -> int:
        return dense_reading_bytes(self.n_features)

    def read(self, item: Any) -> Floats:
        reading: Floats = self.embed([self.prepare(item)])[0]
        return reading

    def matrix(self, readings: Sequence[Floats]) -> Floats:
        return np.array(readings, np.float32).reshape(-1, self.n_features)

    def check(self, reading: Floats) -> None:
        if self.medium == "text" and not reading.any():
            raise InvalidInputError("the text is empty, or the network can read none of it")

    def cached(self, sources: Sequence[int]) -> list[Floats | None]:
        cache = self._cache()
        return cache.get(sources) if cache else super().cached(sources)

    def remember(self, vectors: Mapping[int, Floats]) -> None:
        """Add readings to the cache, by their items' sources."""
        if cache := self._cache():
            cache.put(vectors)

    def _cache(self) -> FeatureCache | None:
        """Return the cache of all the extractors that compute the same as this one."""
        settings = asdict(self) | {"source": type(self).__name__, "revision": None}
        name = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:32]
        folder = cache_folder()
        return FeatureCache(folder / f"{name}.sqlite") if folder else None

    def look_up(self, item: Any) -> Lookup:
        """Return an item's vector from the cache, or else prepare it. Raises as `prepare` does."""
        if self.medium != "text" and isinstance(item, str | os.PathLike):
            item = _contents(Path(item))  # read once, so that the digest is of what is decoded
        source = None
        if isinstance(item, bytes) and self.medium != "text":
            source = source_of("file", item)
        elif isinstance(item, str) and self.medium == "text":
            with suppress(UnicodeEncodeError):
                source = source_of("text", item)
        if source is not None and (vector := self.cached([source])[0]) is not None:
            return Lookup(source, vector)
        return Lookup(source, prepared=self.prepare(item))

    def read_each(self, items: Sequence[Any]) -> Generator[Any, None, None]:
        with ThreadPoolExecutor(1) as decoder:
            ahead = decoder.submit(self._look_up_all, items[:ITEMS_AHEAD])
            for end in range(ITEMS_AHEAD, len(items) + ITEMS_AHEAD, ITEMS_AHEAD):
                lookups = ahead.result()
                ahead = decoder.submit(self._look_up_all, items[end : end + ITEMS_AHEAD])
                yield from self.embed_lookups(lookups)

    def _look_up_all(self, items: Sequence[Any]) -> list[Lookup | InvalidInputError]:
        def look_up(item: Any) -> Lookup | InvalidInputError:
            try:
                return self.look_up(item)
            except InvalidInputError as error:
                return error

        return thread_map(look_up, items, 1 if self.medium == "text" else thread_count())

    def embed_lookups(self, lookups: list[Lookup | InvalidInputError]) -> Iterator[Any]:
        """Yield each item's outcome. Equal items go through the network once."""
        waiting: dict[bytes, np.ndarray] = {}
        for lookup in lookups:
            if isinstance(lookup, Lookup) and lookup.prepared is not None:
                waiting[lookup.prepared.tobytes()] = lookup.prepared
        vectors = {}
        if waiting:
            vectors = dict(zip(waiting, self.embed(list(waiting.values())), strict=True))
        outcomes: list[Any] = []
        new = {}
        for lookup in lookups:
            if not isinstance(lookup, Lookup):
                outcomes.append(lookup)
            elif lookup.prepared is None:
                outcomes.append(lookup.vector)
            else:
                outcomes.append(vectors[lookup.prepared.tobytes()])
                if lookup.source is not None:
                    new[lookup.source] = outcomes[-1]
        self.remember(new)
        yield from outcomes


def _contents(path: Path) -> bytes | Path:
    """Return a file's bytes, or its path if it is too large to send, or cannot be read."""
    with suppress(OSError, ValueError):  # `prepare` says what is wrong
        if path.is_file() and path.stat().st_size <= limits.PAYLOAD_BYTES.most:
            return path.read_bytes()
    return path


def tokenising_bytes(text: str, most_characters: int | None) -> int:
    """Return the most bytes that tokenising the first `most_characters` of `text` takes."""
    length = min(len(text), most_characters or len(text))
    copies = 8 * len(text)
    return TOKENISING_BYTES_PER_CHARACTER * length * (1 if text.isascii() else 4) + copies
