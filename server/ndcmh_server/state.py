"""What the cloud knows of itself at one sequence number."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ndcmh.core.records import CollectionInfo, Listing, code_space_of
from ndcmh.errors import FailedPreconditionError
from ndcmh_server.catalog import Catalog, Collection, Default


class TableHead(NamedTuple):
    """A table's number of items, and the sequence numbers of its last write and last delete."""

    items: int = 0
    written: int = 0
    deleted: int = 0


@dataclass(frozen=True, eq=False)
class State:
    """The shards hold a snapshot of the codes under the same sequence number.

    `commit_id` is random. It tells the commit that led here from any other with the same number.
    """

    epoch: str
    sequence: int
    catalog: Catalog
    heads: Mapping[int, TableHead]
    commit_id: str

    def count(self, table: int) -> int:
        return self.heads[table].items if table else 0

    def following(
        self, catalog: Catalog, counts: Mapping[int, int], copies: Container[int] = ()
    ) -> "State":
        """Return the state after a write that left these counts in the tables that it changed.

        Repeating a delete or an edit in the tables `copies` is not part of their history.
        """
        sequence, heads = self.sequence + 1, dict(self.heads)
        if catalog is not self.catalog:
            heads = {table: heads.get(table, TableHead()) for table in catalog.tables}
        for table, count in counts.items():
            head = heads[table]
            if table in copies:
                heads[table] = head._replace(items=count)
            else:
                deleted = sequence if count < head.items else head.deleted
                heads[table] = TableHead(count, sequence, deleted)
        return State(self.epoch, sequence, catalog, heads, self.commit_id)

    def counts(self, collection: Collection) -> dict[str, int]:
        return {modality: self.count(table) for modality, table in collection.tables.items()}

    def last_write(self, collection: Collection) -> int:
        return max((self.heads[table].written for table in collection.tables.values()), default=0)

    def last_delete(self, collection: Collection) -> int:
        """Return when an item last left the collection, or those that it replaced."""
        own = (self.heads[table].deleted for table in collection.tables.values())
        return max(collection.deleted_at, *own, 0)

    def revision(self, collection: Collection) -> int:
        """Return a number that two collections share if one replaced the other, until a write.

        It is the sequence number of the last write to it, or to those that it was made from.
        """
        last_write = self.last_write(collection)
        return last_write if last_write > collection.revised_at else collection.revision

    def rebound(self, catalog: Catalog, name: str, model: str) -> Catalog:
        """Return `catalog`, the next one, with the collection using another model."""
        collection, info = catalog.resolve(name), catalog.model(model).info
        catalog.check_no_rollout(collection)
        if code_space_of(model) != code_space_of(collection.model):
            if any(self.counts(collection).values()):
                raise FailedPreconditionError(
                    f"{name!r} holds codes of {collection.model or 'no known model'}, which cannot "
                    f"be compared with those of {model}; use another collection, or `ndcmh rollout`"
                )
            collection = replace(
                collection,
                n_bits=info.code_bits,
                tables={},
                open=False,
                revision=self.revision(collection),
                revised_at=self.sequence,
                deleted_at=self.last_delete(collection),
            )
        return catalog.with_collection(replace(collection, model=model), info.modalities)

    def remembering_default(self, catalog: Catalog) -> Catalog:
        """Return `catalog`, the next one, knowing where callers who name no collection wrote."""
        if not catalog.collections:
            return replace(catalog, used_default=None)
        if name := self.catalog.default_name():
            collection = self.catalog.resolve(name)
            if collection.model and self.revision(collection):
                return replace(catalog, used_default=Default(name, collection.number))
        return catalog

    def describe(self, collection: Collection) -> CollectionInfo:
        return CollectionInfo(
            collection.name,
            collection.n_bits,
            collection.model,
            self.counts(collection),
            self.catalog.aliases_of(collection.name),
            collection.read_only or self.catalog.is_frozen(collection),
            f"{self.epoch}-{collection.number}",
            self.catalog.rollout_of(collection),
        )

    def listing(self) -> Listing:
        catalog = self.catalog
        collections = [self.describe(each) for _, each in sorted(catalog.collections.items())]
        models = [model.info for model in catalog.models.values()]
        return Listing(collections, models, catalog.default_name())
