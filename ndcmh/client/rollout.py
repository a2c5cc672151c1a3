"""Switching a name to another model, without losing or hiding a write."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any

import numpy as np

from ndcmh.client.blocking import Client
from ndcmh.client.bulk import Entry, Tally
from ndcmh.errors import FailedPreconditionError
from ndcmh.hashing.model import HashModel
from ndcmh.items import Payload
from ndcmh.records import CollectionInfo, code_space_of

# Indexes so many entries into a collection, as `bulk.index_entries` does.
Indexer = Callable[[str, Iterable[Entry], int], Tally]
# Per modality, the raw item of each key.
Originals = Mapping[str, Mapping[str, Any]]


def roll_out(
    cloud: Client, name: str, model: HashModel, index: Indexer, originals: Originals | None = None
) -> CollectionInfo:
    """Have `name` answer with `model`, and return the collection that it then stands for.

    Within a code space, the fog nodes just switch. For a new one, every item is re-encoded into a
    new collection, from `originals` or else from its stored payload. Writes are refused meanwhile.
    All the old collection's aliases then move, and it stays, read-only. If anything fails, it is
    writable again and still in use.
    """
    old = cloud.describe_collection(name)
    if code_space_of(old.model) == model.code_space or not any(old.counts.values()):
        cloud.publish_model(model, name)
        return cloud.describe_collection(name)
    if lacking := [m for m, n in old.counts.items() if n and m not in model.modalities]:
        raise FailedPreconditionError(
            f"the model has no modality {lacking[0]!r}, which {name!r} holds"
        )
    if old.name == name:  # first, so that callers who name no collection still have a default
        cloud.update_collection(
            name, rename=_free_name(cloud, f"{name}-{code_space_of(old.model) or 'old'}")
        )
    with ExitStack() as undo:
        _freeze(cloud, cloud.describe_collection(name), undo)
        new = _free_name(cloud, f"{name}-{model.code_space}")
        cloud.publish_model(model, new)
        undo.callback(cloud.drop_collection, new)
        old = cloud.describe_collection(name)
        tally = index(new, _entries(cloud, old, model, originals or {}), sum(old.counts.values()))
        if tally.failures:
            modality, item, reason = tally.failures[0]
            raise FailedPreconditionError(
                f"{len(tally.failures):,} items cannot be re-encoded, so {name!r} is unchanged; "
                f"the first is the {modality} of {item!r}: {reason}"
            )
        _move(cloud, name, old, new, undo)
    return cloud.describe_collection(name)


def roll_back(cloud: Client, alias: str, collection: str) -> CollectionInfo:
    """Move `alias` and its fellows to an earlier collection, unless that would hide any write."""
    current = cloud.describe_collection(alias)
    with ExitStack() as undo:
        _freeze(cloud, current, undo)
        _move(cloud, alias, current, collection, undo)
    cloud.update_collection(collection, read_only=False)
    return cloud.describe_collection(alias)


def _move(cloud: Client, alias: str, old: CollectionInfo, new: str, undo: ExitStack) -> None:
    """Switch for good. An alias that stayed behind would answer from a frozen collection."""
    cloud.set_alias(alias, new)
    undo.pop_all()
    for other in set(old.aliases) - {alias}:
        cloud.set_alias(other, new, force=True)  # the first move has shown that nothing is hidden


def _freeze(cloud: Client, collection: CollectionInfo, undo: ExitStack) -> None:
    undo.callback(cloud.update_collection, collection.name, read_only=collection.read_only)
    cloud.update_collection(collection.name, read_only=True)


def _free_name(cloud: Client, wanted: str) -> str:
    taken = {name for each in cloud.list_collections() for name in (each.name, *each.aliases)}
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    return next(name for name in names if name not in taken)


def _entries(
    cloud: Client, old: CollectionInfo, model: HashModel, originals: Originals
) -> Iterator[Entry]:
    for modality in old.counts:
        for page in cloud.export(old.name, modality, with_payloads=True):
            rows = zip(
                page.ids.tolist(), page.keys or (), page.tags, page.payloads or (), strict=True
            )
            entries = []
            for number, key, tags, payload in rows:
                item = originals.get(modality, {}).get(key)
                if item is None:
                    item = _stored_item(
                        payload, model.modalities[modality], f"{modality} of {key or number!r}"
                    )
                entries.append(Entry(modality, key or number, item, tags, payload))
            yield from sorted(entries, key=lambda entry: isinstance(entry.name, str))


def _stored_item(payload: Payload, medium: str, what: str) -> Any:
    with suppress(ValueError):  # it was stored in another form than this model takes
        if payload.data and medium == "vector":
            return np.frombuffer(payload.data, "<f4")
        if payload.data:
            return payload.data.decode() if medium == "text" else payload.data
    raise FailedPreconditionError(
        f"the cloud does not hold the {what}, so it cannot be re-encoded; "
        "give the data set that was indexed with --data"
    )
