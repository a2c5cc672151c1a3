"""Switching a name to another model, without losing, hiding or bringing back an item."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from ndcmh.client.blocking import Client
from ndcmh.core.records import CollectionInfo, Records, code_space_of
from ndcmh.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    NdcmhError,
    NotFoundError,
    UnavailableError,
)
from ndcmh.hashing.model import HashModel
from ndcmh_cli.workflows.indexing import Entry, IndexingSummary
from ndcmh_cli.workflows.originals import Data, Missing, Originals, split_cached

# Indexes so many entries into a collection, as `indexing.index_entries` does.
Indexer = Callable[[str, Iterable[Entry], int], IndexingSummary]

RENEW_S = 1.0
ABANDONED_S = 13.0  # by when the cloud has undone a rollout whose caller has gone


class MissingItemsError(FailedPreconditionError):
    """A rollout was undone, because the items in `missing` cannot be encoded again."""

    def __init__(self, name: str, missing: Sequence[Missing]) -> None:
        modality, item, reason = missing[0]
        super().__init__(
            f"{len(missing):,} of its items cannot be re-encoded, so {name!r} is unchanged; the "
            f"first is the {modality} of {item!r}: {reason}. Give the items that were indexed with "
            "--data, add --trust-data to take those as they are now, or, if others remain, add "
            "--leave-out"
        )
        self.missing = missing


def roll_out(
    cloud: Client,
    name: str,
    model: HashModel,
    index: Indexer,
    data: Data | None = None,
    *,
    trust_data: bool = False,
    leave_out: Callable[[Sequence[Missing]], object] | None = None,
    tell: Callable[[str], object] = lambda _: None,
) -> CollectionInfo:
    """Have `name` answer with `model`, and return the collection that it then stands for.

    Within a code space, the fog nodes just switch. For a new one, every item is found again, as
    `Originals` says, and encoded into a new collection, which then takes the old one's place.
    An item whose features are in this machine's cache is encoded from those, here.
    Writes are refused meanwhile. If this fails or is killed, the cloud undoes all of it.

    Items that cannot be had raise MissingItemsError, unless `leave_out` is given to be told of
    them before the switch. `tell` hears of the items that were not proved by their sources.
    """
    old = settled(cloud, name)
    if code_space_of(old.model) == model.code_space or not any(old.counts.values()):
        cloud.publish_model(model, name)
        return cloud.describe_collection(name)
    with _rollout(cloud, name, model) as target:
        old = cloud.describe_collection(name)
        originals = Originals(cloud, old, model, data or {}, trust_data)
        entries = originals.entries(partial(_store_cached, cloud, target, model))
        summary = index(target, entries, sum(old.counts.values()))
        failed = [Missing(*failure) for failure in summary.failures]
        by_item = {each[:2]: each for each in (*originals.missing, *originals.doubted, *failed)}
        if missing := list(by_item.values()):
            if leave_out is None or len(missing) == sum(old.counts.values()):
                raise MissingItemsError(name, missing)
            for each in originals.doubted:
                cloud.delete(target, each.modality, each.name)
            leave_out(missing)
        if originals.n_matched_by_code:
            tell(f"Items without a source, known by their codes: {originals.n_matched_by_code:,}")
        if originals.n_trusted:
            tell(f"Items taken from --data unchecked: {originals.n_trusted:,}")
        cloud.finish_rollout(target, len(missing))
    return cloud.describe_collection(name)


def _store_cached(
    cloud: Client, target: str, model: HashModel, modality: str, page: Records
) -> Records:
    """Encode and store the records whose features are at hand, and return the others."""
    cached, features, rest = split_cached(model, modality, page)
    if len(cached):
        items = replace(cached.items, codes=model.encode(modality, features))
        cloud.put(target, modality, replace(cached, items=items), model=model)
    return rest


def roll_back(cloud: Client, alias: str, collection: str) -> CollectionInfo:
    """Move `alias` and its fellows to an earlier collection, unless that would undo any write."""
    settled(cloud, alias)
    cloud.roll_back(alias, collection)
    return cloud.describe_collection(alias)


def settled(cloud: Client, name: str) -> CollectionInfo:
    """Describe a collection, once the cloud has had time to undo an abandoned rollout of it."""
    deadline = time.monotonic() + ABANDONED_S
    while (collection := cloud.describe_collection(name)).rollout and time.monotonic() < deadline:
        time.sleep(0.1)
    return collection


@contextmanager
def _rollout(cloud: Client, name: str, model: HashModel) -> Iterator[str]:
    """Begin a rollout, keep it alive during the block, and undo it if the block fails."""
    target, has_ended = f"rollout-{secrets.token_hex(6)}", threading.Event()

    def keep_alive() -> None:
        while not has_ended.wait(RENEW_S):
            with suppress(NdcmhError):  # if it has been undone, its next write will say so
                cloud.renew_rollout(target)

    threading.Thread(target=keep_alive, name="ndcmh rollout", daemon=True).start()
    try:
        cloud.begin_rollout(name, model, target)
        try:
            yield target
        except NotFoundError:
            cloud.renew_rollout(target)  # raises the cause, if that is the rollout's end
            raise
        except (UnavailableError, DeadlineExceededError) as error:
            raise type(error)(
                f"{error}; unless the rollout had completed, the cloud undoes it, so run it again"
            ) from None
    except BaseException:
        has_ended.set()
        with suppress(NdcmhError):  # a cloud that cannot be told undoes it by itself
            cloud.drop_collection(target)
        raise
    has_ended.set()
