"""The values in a collection's change stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ndcmh.core.arrays import Ids
from ndcmh.core.records import CollectionInfo, Records


class Position(NamedTuple):
    """A place in a change stream, from which it can be resumed.

    Attributes:
        sequence: The last of the cloud's writes that is included, to whichever collection.
        epoch: The history of writes that `sequence` counts.
        lineage: Names the collection's tables. It differs after a rollout, a drop or a restore.
        run: Names one run of the cloud's process.
    """

    sequence: int
    epoch: str
    lineage: str
    run: str


class Change(NamedTuple):
    """What one write did to one table, or a part of that or of a snapshot.

    Attributes:
        sequence: The write's sequence number, or the snapshot's.
        modality: The table.
        upserted: Whole items, new or edited, without payloads. One without a key keeps any it had.
        deleted: Or else ids to remove, some of which may be absent.
    """

    sequence: int
    modality: str
    upserted: Records | None
    deleted: Ids | None

    @property
    def ids(self) -> Ids:
        """The ids that it upserts or deletes."""
        if self.upserted is not None:
            return self.upserted.ids
        assert self.deleted is not None
        return self.deleted


@dataclass(frozen=True)
class Update:
    """One step of a change stream. One without changes is a sign of life.

    Attributes:
        starts_snapshot: Forget every item before applying `changes`.
        changes: To be applied in order.
        position: Where the stream is, once these are applied. None while more must come before
            the items are a state that the cloud had.
        collection: What the name stands for. Its counts are those of the last snapshot, or of the
            last change to its model, names or state.
    """

    starts_snapshot: bool
    changes: Sequence[Change]
    position: Position | None
    collection: CollectionInfo
