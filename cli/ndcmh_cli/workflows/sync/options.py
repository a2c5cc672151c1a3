"""What to index of the data, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ndcmh.datasets.options import DataOptions

Keep = Literal["codes", "captions", "items"]
Split = Literal["all", "train", "query", "database"]


@dataclass(frozen=True)
class SyncOptions:
    """The options of `ndcmh index`.

    Attributes:
        collection: A collection or alias; by default the cloud's default one.
        prune: Also remove the items that came from this data and are no longer in it.
        force: Encode every item, even one that is stored and unchanged.
        keep: What the cloud keeps: codes alone, also texts and files' URIs, or whole items.
        modalities: The views to index; by default all.
        rows: The split to index.
        reading: How to read the data.
        client: Further arguments of the EdgeClients, such as `hash_on_device`.
    """

    collection: str = ""
    prune: bool = False
    force: bool = False
    keep: Keep = "captions"
    modalities: Sequence[str] = ()
    rows: Split = "all"
    reading: DataOptions = field(default_factory=DataOptions)
    client: Mapping[str, Any] = field(default_factory=dict)
