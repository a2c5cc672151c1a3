"""Cutting and joining Hits messages, whose keys, tags and payloads a fog node never unpacks."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ndcmh.core.arrays import Floats
from ndcmh.core.results import scores_of
from ndcmh.encoding.inputs import ItemErrors
from ndcmh.v1.fog_pb2 import CloudBytes, Words
from ndcmh.v1.types_pb2 import Hits
from ndcmh_fog.uplink import COPIES

# What protobuf keeps for each beyond its contents, in the cloud's reply and in the node's own.
KEY_BYTES, PAYLOAD_BYTES = 80, 180
TAGS_BYTES = 500  # with a few tags and fields


class Found(NamedTuple):
    """The hits of a request's good items, the errors of the rest, and its share of the traffic."""

    hits: Hits
    errors: ItemErrors
    cloud_bytes: CloudBytes
    ignored_words: Mapping[int, Words] | None = None


def overhead_bytes(hits: Hits) -> int:
    """Return the memory of passing `hits` on, apart from the copies of its serialised bytes."""
    details_bytes = KEY_BYTES * len(hits.keys) + PAYLOAD_BYTES * len(hits.payloads)
    return details_bytes + TAGS_BYTES * len(hits.tags)


def memory_bytes(hits: Hits) -> int:
    """Return all the memory of passing `hits` on."""
    return COPIES * hits.ByteSize() + overhead_bytes(hits)


def split(hits: Hits, sizes: Sequence[int]) -> Iterator[Hits]:
    """Yield the hits of consecutive batches of these numbers of queries."""
    if len(sizes) == 1:
        yield hits
        return
    counts, ids, distances, scores = hits.counts, hits.ids, hits.distances, hits.scores
    state = hits.state if hits.HasField("state") else None
    offsets = [0, *accumulate(np.frombuffer(counts, "<u4").tolist())]
    for first, last in pairwise(accumulate(sizes, initial=0)):
        start, stop = offsets[first], offsets[last]
        yield Hits(
            counts=counts[4 * first : 4 * last],
            ids=ids[8 * start : 8 * stop],
            distances=distances[2 * start : 2 * stop],
            keys=hits.keys[start:stop],
            payloads=hits.payloads[start:stop],
            missing_shards=hits.missing_shards,
            scores=scores[4 * start : 4 * stop],
            tags=hits.tags[start:stop],
            state=state,
        )


def join(parts: Iterable[Hits]) -> Hits:
    """Return the hits of consecutive batches of queries as one message, without scores."""
    whole, missing_shards = Hits(), set[int]()
    counts, ids, distances = [], [], []
    for part in parts:
        counts.append(part.counts)
        ids.append(part.ids)
        distances.append(part.distances)
        whole.keys.extend(part.keys)
        whole.payloads.extend(part.payloads)
        whole.tags.extend(part.tags)
        missing_shards.update(part.missing_shards)
    whole.counts, whole.ids, whole.distances = map(b"".join, (counts, ids, distances))
    whole.missing_shards.extend(sorted(missing_shards))
    return whole


def add_scores(hits: Hits, score_line: Floats | None) -> None:
    """Give the hits the scores of their queries, if those have any."""
    if score_line is not None:
        counts, distances = np.frombuffer(hits.counts, "<u4"), np.frombuffer(hits.distances, "<u2")
        hits.scores = scores_of(score_line, counts, distances).tobytes()


def insert_empty(hits: Hits, rows: Collection[int]) -> None:
    """Add queries that have no hits, so that they come at the positions `rows`."""
    found = np.frombuffer(hits.counts, "<u4")
    counts = np.zeros(len(found) + len(rows), "<u4")
    counts[np.delete(np.arange(len(counts)), list(rows))] = found
    hits.counts = counts.tobytes()
