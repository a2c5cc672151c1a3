"""Recent results, never served once they are older than a stated bound."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace

from ndcmh.limits import MIB
from ndcmh.results import Results

MOST_BYTES = 64 * MIB
ENTRY_BYTES = 1000


class ResultCache:
    """A result's age counts from when its search was sent, so it bounds how stale it can be."""

    def __init__(self, max_age_s: float) -> None:
        self._max_age_s = max_age_s
        self._entries: OrderedDict[Hashable, tuple[float, int, Results]] = OrderedDict()
        self._n_bytes, self._cleared_at = 0, 0.0
        self.hits = 0

    def get(self, key: Hashable) -> Results | None:
        entry = self._entries.get(key)
        if entry is None or time.monotonic() - entry[0] > self._max_age_s:
            return None
        self.hits += 1
        return entry[2]

    def put(self, key: Hashable, asked_at: float, results: Results) -> None:
        if asked_at <= self._cleared_at or results.missing_shards:
            return
        size = ENTRY_BYTES + 10 * len(results.ids) + sum(60 + len(k) for k in results.keys or ())
        size += sum(
            300 + len(p.data) + len(p.uri) + len(str(p.metadata)) for p in results.payloads or ()
        )
        self._n_bytes += size - self._entries.pop(key, (0, 0))[1]
        own = replace(results, ids=results.ids.copy(), distances=results.distances.copy())
        self._entries[key] = asked_at, size, own  # a copy, or it would keep its whole batch alive
        while self._n_bytes > MOST_BYTES:
            self._n_bytes -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        """Forget everything, including the searches that are still on their way."""
        self._entries.clear()
        self._n_bytes, self._cleared_at = 0, time.monotonic()
