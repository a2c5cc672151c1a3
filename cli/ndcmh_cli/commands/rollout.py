"""ndcmh rollout"""

import shlex
from collections.abc import Sequence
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
)

if TYPE_CHECKING:
    from ndcmh_cli.workflows.originals import Data, Missing


def rollout(
    name: Annotated[str, Argument(help="The collection or alias that callers use.")],
    reading: DataOptions,
    access: Access,
    model: Annotated[str, Option(help="A model file, or a published version.")] = "",
    back_to: Annotated[str, Option(help="The earlier collection to move the alias back to.")] = "",
    data: Annotated[Path | None, Option(help="The items, if the cloud does not hold them.")] = None,
    trust_data: Annotated[
        bool, Option("--trust-data", help="Take missing items from --data, unchecked.")
    ] = False,
    leave_out: Annotated[
        bool, Option("--leave-out", help="Go on without the items that cannot be encoded again.")
    ] = False,
    cloud: CloudAddress = CLOUD_ADDRESS,
    fog: FogAddresses = FOG_ADDRESS,
) -> None:
    """Switch every fog node to another model, re-encoding the items if its code space is new."""
    from ndcmh.hashing.model import HashModel
    from ndcmh_cli.workflows.indexing import index_entries
    from ndcmh_cli.workflows.rollout import MissingItemsError, roll_back, roll_out

    if bool(model) == bool(back_to):
        raise InvalidInputError("give either --model or --back-to")
    if trust_data and not data:
        raise InvalidInputError("--trust-data needs --data")
    with access.cloud(cloud) as client, output.progress_bars():
        before = client.describe_collection(name)
        if back_to:
            now = roll_back(client, name, back_to)
        else:
            is_published = any(each.version == model for each in client.list_models())
            try:
                now = roll_out(
                    client,
                    name,
                    client.fetch_model(model) if is_published else HashModel.load(model),
                    partial(index_entries, fog.split(","), access.credentials()),
                    _items_by_key(reading, data) if data else None,
                    trust_data=trust_data,
                    leave_out=partial(_list, "Left out") if leave_out else None,
                    tell=output.note,
                )
            except MissingItemsError as error:
                _list("Missing", error.missing)
                raise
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


COMMANDS = {"rollout": rollout}
