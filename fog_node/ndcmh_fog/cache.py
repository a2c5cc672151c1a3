"""A fog node's cache of recent search results, with a bound on their age."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from ndcmh.core.limits import MIB

MAX_BYTES = 64 * MIB
ENTRY_BYTES = 1000  # the objects around an entry's data

# What a batch's searches have in common, and one query's code and weights.
Key = tuple[Hashable, bytes]


class CachedHits(NamedTuple):
    """One query's serialised Hits, and the memory that it takes to pass them on."""

    data: bytes
    memory_bytes: int
    sent_at: float  # when its search was sent, by time.monotonic()


class ResultCache:
    """A result's age counts from when its search was sent, so it bounds how stale it can be."""

    def __init__(self, max_age_s: float) -> None:
        self._max_age_s = max_age_s
        self._entries: OrderedDict[Key, CachedHits] = OrderedDict()
        self._n_bytes = 0
        self._cleared_at = 0.0
        self.hits = 0

    def get(self, key: Key) -> CachedHits | None:
        """Return a result that is no older than `max_age_s`, if there is one."""
        result = self._entries.get(key)
        if result is None or time.monotonic() - result.sent_at > self._max_age_s:
            return None
        self.hits += 1
        return result

    def put(self, key: Key, result: CachedHits) -> None:
        """Keep a result, unless its search was sent before the last `clear`. Evict the oldest."""
        if result.sent_at <= self._cleared_at:
            return
        if older := self._entries.pop(key, None):
            self._n_bytes -= _size(key, older)
        self._entries[key] = result
        self._n_bytes += _size(key, result)
        while self._n_bytes > MAX_BYTES:
            self._n_bytes -= _size(*self._entries.popitem(last=False))

    def clear(self) -> None:
        """Forget everything, including the searches that are still on their way."""
        self._entries.clear()
        self._n_bytes = 0
        self._cleared_at = time.monotonic()


def _size(key: Key, result: CachedHits) -> int:
    return ENTRY_BYTES + len(key[1]) + len(result.data)
