"""Recent results, never served once they are older than a stated bound."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from ndcmh.core.limits import MIB

MOST_BYTES = 64 * MIB
ENTRY_BYTES = 1000

# What a batch's searches have in common, and one query's code and weights.
Key = tuple[Hashable, bytes]


class Result(NamedTuple):
    """One query's serialised Hits, and the memory that it takes to pass them on."""

    data: bytes
    memory_bytes: int
    asked_at: float


class ResultCache:
    """A result's age counts from when its search was sent, so it bounds how stale it can be."""

    def __init__(self, max_age_s: float) -> None:
        self._max_age_s = max_age_s
        self._entries: OrderedDict[Key, Result] = OrderedDict()
        self._n_bytes, self._cleared_at = 0, 0.0
        self.hits = 0

    def get(self, key: Key) -> Result | None:
        result = self._entries.get(key)
        if result is None or time.monotonic() - result.asked_at > self._max_age_s:
            return None
        self.hits += 1
        return result

    def put(self, key: Key, result: Result) -> None:
        if result.asked_at <= self._cleared_at:
            return
        if older := self._entries.pop(key, None):
            self._n_bytes -= _size(key, older)
        self._entries[key] = result
        self._n_bytes += _size(key, result)
        while self._n_bytes > MOST_BYTES:
            self._n_bytes -= _size(*self._entries.popitem(last=False))

    def clear(self) -> None:
        """Forget everything, including the searches that are still on their way."""
        self._entries.clear()
        self._n_bytes, self._cleared_at = 0, time.monotonic()


def _size(key: Key, result: Result) -> int:
    return ENTRY_BYTES + len(key[1]) + len(result.data)
