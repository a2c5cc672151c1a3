"""The values in the services' requests and replies, other than queries and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ndcmh.core.arrays import Bytes, Ids, Ints
from ndcmh.core.items import Items, Payload
from ndcmh.core.query import Scope

KEY_OBJECT_BYTES = 64  # what a key takes in memory beyond its characters


class SearchOptions(NamedTuple):
    """Which hits a search of the cloud returns, and what comes with them."""

    scope: Scope = Scope()
    with_keys: bool = False
    with_payloads: bool = False
    allow_partial: bool = False
    with_tags: bool = False  # and fields
    with_state: bool = False


@dataclass(frozen=True)
class Records:
    """Items with what the cloud keeps beside their codes. A missing key is "".

    `sources` says what each code was made from, as `source_of` computes it, or 0 if that is
    unknown. They are read with the payloads.
    """

    items: Items
    keys: Sequence[str] | None = None
    payloads: Sequence[Payload] | None = None
    sources: Ids | None = None

    def __len__(self) -> int:
        return len(self.items)

    @property
    def ids(self) -> Ids:
        return self.items.ids

    @property
    def codes(self) -> Bytes:
        return self.items.codes

    @property
    def tags(self) -> list[list[str]]:
        return self.items.tags

    @property
    def fields(self) -> list[dict[str, float]]:
        return self.items.fields

    def take(self, rows: Ints) -> "Records":
        """Return the records at the distinct `rows`."""
        return Records(
            self.items.take(rows),
            self.keys and [self.keys[row] for row in rows],
            self.payloads and [self.payloads[row] for row in rows],
            None if self.sources is None else self.sources[rows],
        )


class Receipt(NamedTuple):
    """The acknowledgement of a write that is on disk.

    Attributes:
        sequence: The write's place in the order of all the cloud's writes.
        epoch: Names the history of writes within which sequence numbers can be compared.
        changed: How many ids an upsert added, or a delete or an edit found.
    """

    sequence: int
    epoch: str
    changed: int = 0


class AnsweringState(NamedTuple):
    """The state of the cloud that a search's hits come from.

    Attributes:
        sequence: The last write that it includes, as in that write's Receipt.
        epoch: As in that Receipt.
        age_s: How long before the search it was last known to be the newest.
        is_replica: Whether a fog node's copy answered, and not the cloud.
    """

    sequence: int
    epoch: str
    age_s: float
    is_replica: bool


@dataclass(frozen=True)
class CollectionInfo:
    """A collection. `model` is the version that fog nodes use, or "" if it is not bound to one."""

    name: str
    n_bits: int
    model: str = ""
    counts: Mapping[str, int] = field(default_factory=dict)
    aliases: Sequence[str] = ()
    read_only: bool = False
    uid: str = ""  # tells it from an earlier or later collection of the same name
    rollout: str = ""  # while a rollout is under way, the collection that is to replace it


@dataclass(frozen=True)
class ModelInfo:
    """A published model."""

    version: str
    parent: str
    code_bits: int
    modalities: Sequence[str]
    size_bytes: int


@dataclass(frozen=True)
class Listing:
    """Everything in the cloud's catalog. Models are in order of publication.

    `default` is the name that stands for a fog request which names no collection, or "".
    """

    collections: list[CollectionInfo]
    models: list[ModelInfo]
    default: str = ""


def keys_bytes(keys: Sequence[str]) -> int:
    """Return about the memory that a list of keys takes."""
    return KEY_OBJECT_BYTES * len(keys) + sum(map(len, keys))


def code_space_of(version: str) -> str:
    """Return the code space that a model's version starts with."""
    return version.partition("-")[0]
