"""ndcmh rollout and refit: switching a collection to another model."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import (
    CLOUD_ADDRESS,
    FOG_ADDRESS,
    Access,
    CloudAddress,
    DataOptions,
    FogAddresses,
    Group,
    Seed,
)

if TYPE_CHECKING:
    from ndcmh.client.blocking import Client
    from ndcmh.core.records import CollectionInfo
    from ndcmh.hashing.model import HashModel
    from ndcmh_cli.workflows.originals import Data, Missing


@dataclass(frozen=True)
class Reencoding(Group):
    """Where a collection's items are found again, and who encodes them."""

    data: Annotated[Path | None, Option(help="The items, if the cloud does not hold them.")] = None
    trust_data: Annotated[
        bool, Option("--trust-data", help="Take missing items from --data, unchecked.")
    ] = False
    leave_out: Annotated[
        bool, Option("--leave-out", help="Go on without the items that cannot be encoded again.")
    ] = False
    cloud: CloudAddress = CLOUD_ADDRESS
    fog: FogAddresses = FOG_ADDRESS

    def items(self, reading: DataOptions) -> "Data":
        """Return the items of --data."""
        if self.trust_data and not self.data:
            raise InvalidInputError("--trust-data needs --data")
        return _items_by_key(reading, self.data) if self.data else {}

    def roll_out(
        self, client: "Client", access: Access, name: str, model: "HashModel", data: "Data"
    ) -> "CollectionInfo":
        """Switch `name` to `model`, and list the items that cannot be had."""
        from ndcmh_cli.workflows.indexing import index_entries
        from ndcmh_cli.workflows.rollout import MissingItemsError, roll_out

        try:
            return roll_out(
                client,
                name,
                model,
                partial(index_entries, self.fog.split(","), access.credentials(), **access.link()),
                data,
                trust_data=self.trust_data,
                leave_out=partial(_list, "Left out") if self.leave_out else None,
                tell=output.note,
            )
        except MissingItemsError as error:
            _list("Missing", error.missing)
            raise


def rollout(
    name: Annotated[str, Argument(help="The collection or alias that callers use.")],
    reencoding: Reencoding,
    reading: DataOptions,
    access: Access,
    model: Annotated[str, Option(help="A model file, or a published version.")] = "",
    back_to: Annotated[str, Option(help="The earlier collection to move the alias back to.")] = "",
) -> None:
    """Switch every fog node to another model, re-encoding the items if its code space is new."""
    from ndcmh.hashing.model import HashModel
    from ndcmh_cli.workflows.rollout import roll_back

    if bool(model) == bool(back_to):
        raise InvalidInputError("give either --model or --back-to")
    data = reencoding.items(reading)
    with access.cloud(reencoding.cloud) as client:
        with output.progress_bars():
            before = client.describe_collection(name)
            if back_to:
                now = roll_back(client, name, back_to)
            else:
                is_published = any(each.version == model for each in client.list_models())
                chosen = client.fetch_model(model) if is_published else HashModel.load(model)
                now = reencoding.roll_out(client, access, name, chosen, data)
        _report(client, name, before, now)


def refit(
    reencoding: Reencoding,
    reading: DataOptions,
    access: Access,
    name: Annotated[
        str, Argument(help="The collection or alias; by default the one that fog nodes assume.")
    ] = "",
    bits: Annotated[int | None, Option(min=1, help="Another length for the codes.")] = None,
    seed: Seed = 0,
) -> None:
    """Fit a collection's embedding model to the items that it now holds, and roll that out."""
    from ndcmh_cli.workflows.refit import refitted_model

    data = reencoding.items(reading)
    with access.cloud(reencoding.cloud) as client:
        with output.progress_bars():
            name = name or client.catalog().default or "default"
            before = client.describe_collection(name)
            model = refitted_model(
                client, name, data, n_bits=bits, trust_data=reencoding.trust_data, seed=seed
            )
            now = reencoding.roll_out(client, access, name, model, data)
        _report(client, name, before, now)


def _report(client: "Client", name: str, before: "CollectionInfo", now: "CollectionInfo") -> None:
    """Say what `name` now stands for, and how to undo that."""
    earlier = [each.name for each in client.list_collections() if each.uid == before.uid]
    moved = "" if now.name == name else f", in the collection {now.name!r}"
    output.say(f"{name!r} now uses the model {now.model}{moved}")
    if before.model in ("", now.model) or not earlier:
        return
    is_same = before.uid == now.uid
    undo = f"--model {before.model}" if is_same else f"--back-to {shlex.quote(earlier[0])}"
    output.say(f"To go back: ndcmh rollout {shlex.quote(name)} {undo}")


def _items_by_key(reading: DataOptions, path: Path) -> "Data":
    from ndcmh_cli.workflows.indexing import raw_items

    items = reading.load(path).items
    return {
        modality: dict(zip(items.keys, raw_items(view), strict=True))
        for modality, view in items.views.items()
    }


def _list(heading: str, missing: "Sequence[Missing]") -> None:
    for modality, name, reason in missing:
        output.say(f"{heading}: the {modality} of {name}: {reason}")


COMMANDS = {"rollout": rollout, "refit": refit}
