"""Loading shards from the store."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from ndcmh.core.codes import code_bytes
from ndcmh_server.shards.shard import Counts, Shard, shares
from ndcmh_server.state import State
from ndcmh_server.store.database import damaged
from ndcmh_server.store.reader import Reader

LoadingStep = Callable[[Shard], None]


def loading_steps(reader: Reader, n_shards: int) -> Iterator[list[LoadingStep]]:
    """Yield each shard's part of the next chunk or logged change. `finish_loading` follows them."""
    for table, n_bits in reader.state().catalog.tables.items():
        most_items = reader.stored_bytes(table).chunk_bytes // (8 + code_bytes(n_bits))
        for items in reader.chunks(table):
            yield [
                partial(Shard.load_chunk, table=table, items=share, most_items=most_items)
                for share in shares(items, n_shards)
            ]
        for change in reader.log(table):
            yield [
                partial(Shard.load_change, table=table, change=share)
                for share in shares(change, n_shards)
            ]


def summed(counts: Sequence[Mapping[int, int]]) -> Counts:
    """Add up the shards' counts of each table."""
    total = Counter[int]()
    for each in counts:
        total.update(each)
    return dict(total)


def check_loaded(state: State, counts: Sequence[Mapping[int, int]]) -> None:
    """Raise DataLossError unless the shards' counts add up to those that the store recorded."""
    loaded = summed(counts)
    if any(loaded.get(table, 0) != head.items for table, head in state.heads.items()):
        raise damaged("a table does not have the number of items that was recorded")
