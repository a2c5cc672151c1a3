"""Moving names between collections without hiding a write or bringing back a deleted item.

Two collections hold the same items if they have the same `State.revision`. Each function here
returns the catalog for the write that follows `state`.
"""

from dataclasses import replace
from itertools import count

from ndcmh.core.records import ModelInfo, code_space_of
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh_server.catalog import Catalog, Collection, Rollout
from ndcmh_server.shards.base import Shards
from ndcmh_server.shards.shard import Shard
from ndcmh_server.state import State


def begin_rollout(state: State, name: str, model: ModelInfo, target: str) -> Catalog:
    """Publish `model`, and make for it the collection `target`, which is to replace `name`."""
    catalog, source = state.catalog, state.catalog.resolve(name)
    catalog.check_no_rollout(source)
    for modality, n_items in state.counts(source).items():
        if n_items and modality not in model.modalities:
            raise InvalidInputError(f"the model has no modality {modality!r}, which {name!r} holds")
    rollout = Rollout(name, source.number, model.version not in catalog.models, is_frozen=False)
    catalog = catalog.with_model(model).created(target, 0, model.version, (), source.origin)
    return replace(catalog, rollouts={**catalog.rollouts, target: rollout})


def freeze_rollout(state: State, target: str) -> Catalog:
    """Refuse writes to the collection that `target` is to replace."""
    catalog = state.catalog
    frozen = replace(catalog.rollout(target), is_frozen=True)
    return replace(catalog, rollouts={**catalog.rollouts, target: frozen})


async def finish_rollout(state: State, shards: Shards, target: str, left_out: int) -> Catalog:
    """Have the rollout's new collection take the place of its old one."""
    catalog, rollout = state.catalog, state.catalog.rollout(target)
    if not rollout.is_frozen:
        raise FailedPreconditionError(
            f"{rollout.name!r} still takes writes, which would be lost; freeze the rollout first"
        )
    old, new = catalog.numbered(rollout.source), catalog.resolve(target)
    n_lacking = sum((await _lacking(state, shards, old, new)).values())
    n_extra = sum(state.counts(new).values()) - (sum(state.counts(old).values()) - n_lacking)
    if n_lacking != left_out or n_extra:
        raise FailedPreconditionError(
            f"the new collection lacks {n_lacking:,} codes of {rollout.name!r}, where {left_out:,} "
            f"were to be left out, and has {n_extra:,} others"
        )
    others = {name: each for name, each in catalog.collections.items() if name != target}
    catalog = replace(catalog.without_rollout(target), collections=others)
    if old.name == rollout.name:
        retired_name = _free_name(catalog, rollout.name, code_space_of(old.model) or "old")
        catalog = catalog.renamed(old, retired_name, 0)
    new = replace(new, name=_free_name(catalog, rollout.name, code_space_of(new.model)))
    return _replaced(state, catalog.with_collection(new), catalog.numbered(old.number), new)


async def roll_back(state: State, shards: Shards, alias: str, earlier: str) -> Catalog:
    """Have the collection `earlier` take the place of the one that `alias` stands for."""
    catalog = state.catalog
    old, new = catalog.resolve(alias), catalog.resolve(earlier)
    if alias not in catalog.aliases:
        raise FailedPreconditionError(f"{alias!r} is no alias, so it was never rolled out")
    if old is new:
        return catalog
    catalog.check_no_rollout(old)
    catalog.check_no_rollout(new)
    remedy = f"roll its model out again: ndcmh rollout {alias} --model {new.model or 'MODEL'}"
    await _check_hides_no_item(state, shards, alias, new, remedy)
    if state.revision(old) != state.revision(new):
        raise FailedPreconditionError(
            f"moving {alias!r} from {old.name!r} to {new.name!r} would hide the writes and "
            f"deletes made since they parted; {remedy}"
        )
    return _replaced(state, catalog, old, new)


async def set_alias(state: State, shards: Shards, alias: str, to: str, *, force: bool) -> Catalog:
    """Create, move or remove one alias."""
    catalog = state.catalog.with_alias(alias, to, state.sequence + 1)
    if catalog is state.catalog:
        return catalog
    for target, rollout in catalog.rollouts.items():
        if alias == rollout.name or to == target:
            raise FailedPreconditionError(
                f"the rollout {target!r} of {rollout.name!r} is under way; wait for it to end"
            )
    if alias not in state.catalog.aliases:
        return catalog
    old = state.catalog.resolve(alias)
    if not to:
        return _retiring(catalog, old) if old.read_only else catalog
    new = catalog.resolve(to)
    if not force:
        await _check_move(state, shards, alias, new)
    if state.catalog.aliases_of(new.name):  # in use, with a history of its own
        return _retiring(catalog, old)
    return _succeeded(state, catalog, old, replace(new, retired=False))


async def _check_move(state: State, shards: Shards, alias: str, new: Collection) -> None:
    old, remedy = state.catalog.resolve(alias), "re-encode with `ndcmh rollout`, or force the move"
    await _check_hides_no_item(state, shards, alias, new, remedy)
    if state.revision(old) == state.revision(new):
        return
    move = f"moving {alias!r} from {old.name!r} to {new.name!r}"
    is_unwritten = state.revision(old) < state.catalog.aliases[alias].moved_at
    if state.revision(new) < state.revision(old) and (new.retired or not is_unwritten):
        raise FailedPreconditionError(f"{move} would hide the newest writes; {remedy}")
    if state.last_delete(old) > max(new.origin, 0):
        n_extra = sum((await _lacking(state, shards, new, old)).values())
        if n_extra:
            raise FailedPreconditionError(
                f"{move} would bring back {n_extra:,} items, which may have been deleted; {remedy}"
            )


async def _check_hides_no_item(
    state: State, shards: Shards, alias: str, new: Collection, remedy: str
) -> None:
    old = state.catalog.resolve(alias)
    for modality, n_items in (await _lacking(state, shards, old, new)).items():
        if n_items:
            raise FailedPreconditionError(
                f"moving {alias!r} from {old.name!r} to {new.name!r} would hide {n_items:,} "
                f"{modality!r} items; {remedy}"
            )


async def _lacking(
    state: State, shards: Shards, collection: Collection, other: Collection
) -> dict[str, int]:
    """Return how many of the collection's ids the other lacks, in each modality."""
    lacking = {}
    for modality, table in collection.tables.items():
        counts = await shards.each(
            Shard.count_lost, state.sequence, table, other.tables.get(modality, 0)
        )
        lacking[modality] = sum(counts)
    return lacking


def _replaced(state: State, catalog: Catalog, old: Collection, new: Collection) -> Catalog:
    """Move all of `old`'s aliases, since one left behind would answer from a frozen collection."""
    moved = {
        a: replace(catalog.aliases[a], collection=new.name) for a in catalog.aliases_of(old.name)
    }
    catalog = replace(catalog, aliases={**catalog.aliases, **moved})
    successor = replace(new, read_only=old.read_only, retired=old.retired)
    return _succeeded(state, catalog, replace(old, read_only=True), successor)


def _succeeded(state: State, catalog: Catalog, old: Collection, new: Collection) -> Catalog:
    """Record that callers have moved from `old` to `new`."""
    new = replace(
        new,
        revision=state.revision(old),
        revised_at=state.sequence + 1,
        deleted_at=max(new.deleted_at, state.last_delete(old)),
    )
    return _retiring(catalog.with_collection(new), old)


def _retiring(catalog: Catalog, old: Collection) -> Catalog:
    """Mark `old` as retired, unless another alias still stands for it."""
    return catalog.with_collection(replace(old, retired=not catalog.aliases_of(old.name)))


def _free_name(catalog: Catalog, name: str, suffix: str) -> str:
    wanted = f"{name.encode()[:200].decode(errors='ignore')}-{suffix}"
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    return next(each for each in names if each not in catalog)
