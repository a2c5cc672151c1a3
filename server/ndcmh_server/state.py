"""What the cloud knows of itself at one sequence number."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ndcmh.records import CollectionInfo, Listing
from ndcmh_server.catalog import Catalog, Collection


class TableHead(NamedTuple):
    """A table's number of items, and the sequence number of its last write."""

    items: int = 0
    written: int = 0


@dataclass(frozen=True, eq=False)
class State:
    """The shards hold a snapshot of the codes under the same sequence number."""

    epoch: str
    sequence: int
    catalog: Catalog
    heads: Mapping[int, TableHead]

    def count(self, table: int) -> int:
        return self.heads[table].items if table else 0

    def following(self, catalog: Catalog, counts: Mapping[int, int]) -> "State":
        """Return the state after a write that left these counts in the tables that it changed."""
        sequence, heads = self.sequence + 1, dict(self.heads)
        if catalog is not self.catalog:
            heads = {table: heads.get(table, TableHead()) for table in catalog.tables}
        heads |= {table: TableHead(count, sequence) for table, count in counts.items()}
        return State(self.epoch, sequence, catalog, heads)

    def is_empty(self, collection: str) -> bool:
        return not any(map(self.count, self.catalog.resolve(collection).tables.values()))

    def last_write(self, collection: Collection) -> int:
        return max((self.heads[table].written for table in collection.tables.values()), default=0)

    def describe(self, collection: Collection) -> CollectionInfo:
        return CollectionInfo(
            collection.name,
            collection.n_bits,
            collection.model,
            {modality: self.count(table) for modality, table in collection.tables.items()},
            self.catalog.aliases_of(collection.name),
            collection.read_only,
            f"{self.epoch}-{collection.number}",
        )

    def listing(self) -> Listing:
        collections = [self.describe(each) for _, each in sorted(self.catalog.collections.items())]
        return Listing(collections, [model.info for model in self.catalog.models.values()])
