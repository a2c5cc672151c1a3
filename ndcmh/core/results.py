"""What a search returns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import Self

import numpy as np

from ndcmh.core.arrays import Distances, Flags, Ids, Ints
from ndcmh.core.items import Payload


@dataclass(frozen=True, slots=True)
class Hits:
    """One query's hits, ordered by distance, then id.

    Attributes:
        ids: (n_hits,) uint64 item ids.
        distances: (n_hits,) int32 Hamming distances, or weighted ones for a weighted query.
        keys: None unless they were asked for. An item stored without a key has the key "".
        payloads: None unless they were asked for. An item without one has an empty Payload.
    """

    ids: Ids
    distances: Ints
    keys: Sequence[str] | None = None
    payloads: Sequence[Payload] | None = None

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, slots=True)
class Results:
    """The hits of a batch of queries. Index it, or iterate over it, for each query's `Hits`.

    Attributes:
        offsets: (n_queries + 1,) Query i owns offsets[i]:offsets[i + 1] of the next four columns.
        ids: (n_hits,) uint64 item ids.
        distances: (n_hits,) uint16.
        keys: Each hit's key, if they were asked for.
        payloads: Each hit's payload, if they were asked for.
        missing_shards: The shards that were not searched, if partial results were allowed.
    """

    offsets: Ints
    ids: Ids
    distances: Distances
    keys: Sequence[str] | None = None
    payloads: Sequence[Payload] | None = None
    missing_shards: tuple[int, ...] = ()

    @classmethod
    def empty(cls, n_queries: int) -> Self:
        """Return no hits for each of `n_queries`."""
        return cls(
            np.zeros(n_queries + 1, np.int64), np.empty(0, np.uint64), np.empty(0, np.uint16)
        )

    @classmethod
    def from_counts(
        cls,
        counts: Ints,
        ids: Ids,
        distances: Distances,
        keys: Sequence[str] | None = None,
        payloads: Sequence[Payload] | None = None,
        missing_shards: tuple[int, ...] = (),
    ) -> Self:
        """Build results from each query's number of hits."""
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.add.accumulate(counts, out=offsets[1:], dtype=np.int64)
        return cls(offsets, ids, distances, keys, payloads, missing_shards)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the results of one or more consecutive batches of queries."""
        if len(parts) == 1:
            return parts[0]
        keys = [part.keys for part in parts if part.keys is not None]
        payloads = [part.payloads for part in parts if part.payloads is not None]
        return cls.from_counts(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.distances for part in parts]),
            list(chain(*keys)) if keys else None,
            list(chain(*payloads)) if payloads else None,
            tuple(sorted({shard for part in parts for shard in part.missing_shards})),
        )

    @property
    def counts(self) -> Ints:
        """The number of hits of each query."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> Hits:
        query = range(len(self))[query]  # counts negative ones from the end, or raises IndexError
        one = self.part(query, query + 1)
        # Signed, so that a caller's `a - b` or `-distances` does not wrap.
        return Hits(one.ids, one.distances.astype(np.int32), one.keys, one.payloads)

    def __iter__(self) -> Iterator[Hits]:
        return (self[query] for query in range(len(self)))

    def part(self, start: int, stop: int) -> "Results":
        """Return the results of queries start:stop."""
        if stop - start == len(self):
            return self
        rows = slice(self.offsets[start], self.offsets[stop])
        return Results(
            self.offsets[start : stop + 1] - rows.start,
            self.ids[rows],
            self.distances[rows],
            None if self.keys is None else self.keys[rows],
            None if self.payloads is None else self.payloads[rows],
            self.missing_shards,
        )

    def split(self, sizes: Iterable[int]) -> "list[Results]":
        """Return the results of consecutive batches of these numbers of queries."""
        return [self.part(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def spread(self, asked: Flags) -> Self:
        """Return these as the results of the `asked` queries of a batch; the rest have no hits."""
        return replace(self, offsets=self.offsets[np.append(0, np.cumsum(asked))])
