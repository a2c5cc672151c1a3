"""The rows that a collection holds, read through the fog a few at a time."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ndcmh.client.blocking import EdgeClient
from ndcmh.core.items import Payload
from ndcmh.core.limits import MIB
from ndcmh.core.sources import UNKNOWN
from ndcmh.errors import LimitExceededError

T = TypeVar("T")
Place = tuple[str, str]  # a modality and a key

FIRST_ROWS, MOST_ROWS = 16, 2000  # in one call
PAYLOAD_BYTES = 16 * MIB  # in one reply, since a payload may be a whole file
GATHERING_S = 0.1  # for the rows of one call, since the fog idles while their files are read


class StoredRow(NamedTuple):
    """What the cloud keeps beside a code."""

    source: int
    tags: Sequence[str]
    payload: Payload
    fields: Mapping[str, float]


class StoredRows:
    """Looks rows up, in calls whose size follows that of their payloads."""

    def __init__(self, fog: EdgeClient, collection: str) -> None:
        self.fog, self.collection = fog, collection
        self._n_rows = FIRST_ROWS

    def beside(
        self, values: Iterable[T], place_of: Callable[[T], Place | None]
    ) -> Iterator[tuple[T, StoredRow | None]]:
        """Yield each value with the row at its place, or with None if there is no such row."""
        remaining = iter(values)
        while batch := self._next_batch(remaining):
            places = list(map(place_of, batch))
            try:
                found = self._get(filter(None, places))
            except LimitExceededError:
                if len(batch) == 1:
                    raise
                self._n_rows = max(1, len(batch) // 8)
                yield from self.beside(batch, place_of)
                continue
            n_bytes = sum(len(row.payload.data) for row in found.values())
            fitting = len(batch) * PAYLOAD_BYTES // max(1, n_bytes)
            self._n_rows = max(1, min(fitting, 4 * self._n_rows, MOST_ROWS))
            yield from zip(batch, map(found.get, places), strict=True)

    def _next_batch(self, values: Iterator[T]) -> list[T]:
        batch = []
        deadline = time.monotonic() + GATHERING_S
        for value in values:
            batch.append(value)
            if len(batch) >= self._n_rows or time.monotonic() > deadline:
                break
        return batch

    def _get(self, places: Iterable[Place]) -> dict[Place | None, StoredRow]:
        keys_of = defaultdict[str, list[str]](list)
        for modality, key in places:
            keys_of[modality].append(key)
        found: dict[Place | None, StoredRow] = {}
        for modality, keys in keys_of.items():
            records = self.fog.get(self.collection, modality, keys, with_payloads=True)
            known = records.sources
            sources = [UNKNOWN] * len(records) if known is None else known.tolist()
            rows = map(StoredRow, sources, records.tags, records.payloads or (), records.fields)
            found.update(zip(((modality, key) for key in records.keys or ()), rows, strict=True))
        return found
