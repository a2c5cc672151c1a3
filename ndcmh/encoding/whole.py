"""Reading and encoding items in one blocking call, as a device does for itself."""

from collections.abc import Mapping
from typing import NamedTuple

from ndcmh.core.query import Queries
from ndcmh.core.threads import thread_count, thread_map
from ndcmh.encoding.batches import encode
from ndcmh.encoding.inputs import Input, ItemErrors, input_of
from ndcmh.encoding.reading import ItemReader, ignored_words
from ndcmh.hashing.model import HashModel
from ndcmh.v1.fog_pb2 import RawItem, Words
from ndcmh.v1.types_pb2 import Error

SLOW_ITEMS = 32  # read at a time, since a picture that is ready for a network takes half a megabyte
QUICK_ITEMS = 1024


class Encoded(NamedTuple):
    """What became of a request's items. Each field is by their positions."""

    queries: dict[int, Queries]
    errors: ItemErrors
    ignored_words: dict[int, Words]


def encode_messages(
    model: HashModel, modality: str, messages: Mapping[int, RawItem], *, storing: bool, plain: bool
) -> Encoded:
    """Return a query for each good item or, with `storing`, the code to store."""
    reader = ItemReader(model, modality, storing=storing, plain=plain)
    items = {row: input_of(message) for row, message in messages.items()}
    is_slow = any(map(reader.is_slow, items.values()))
    size, n_threads = (SLOW_ITEMS, thread_count()) if is_slow else (QUICK_ITEMS, 1)
    encoded, all_rows = Encoded({}, {}, {}), list(items)
    for start in range(0, len(all_rows), size):
        rows = all_rows[start : start + size]
        outcomes = thread_map(reader.read, [items[row] for row in rows], n_threads)
        readings = {}
        for row, outcome in zip(rows, _embedded(reader, outcomes), strict=True):
            if isinstance(outcome, Input):
                readings[row] = outcome
            else:
                encoded.errors[row] = outcome
        rows = list(readings)
        queries, refused = encode(model, modality, list(readings.values()), storing=storing)
        encoded.errors.update((rows[position], error) for position, error in refused.items())
        good = [row for row in rows if row not in encoded.errors]
        encoded.queries.update((row, queries[n : n + 1]) for n, row in enumerate(good))
        encoded.ignored_words.update(ignored_words(model, modality, readings))
    return encoded


def _embedded(reader: ItemReader, outcomes: list[Input | Error]) -> list[Input | Error]:
    """Run the items that wait for a network through it together."""
    if reader.network is None:
        return outcomes
    lookups = {
        position: outcome.content
        for position, outcome in enumerate(outcomes)
        if isinstance(outcome, Input) and outcome.kind == "lookup"
    }
    vectors = dict(zip(lookups, reader.network.embed_lookups([*lookups.values()]), strict=True))
    return [reader.finish(vectors[n]) if n in vectors else each for n, each in enumerate(outcomes)]
