"""ndcmh index, search and rollout: the commands that go through the fog."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from ndcmh.errors import InvalidInputError
from ndcmh.media import file_medium
from ndcmh_cli import output
from ndcmh_cli.items import Finding, show_hits
from ndcmh_cli.options import (
    CLOUD_ADDRESS,
    FOG_ADDRESS,
    Access,
    AsJson,
    CloudAddress,
    DataOptions,
    DataPath,
    FogAddresses,
)

if TYPE_CHECKING:
    from ndcmh.client.bulk import Entry, Tally
    from ndcmh.datasets.dataset import Subset

CollectionName = Annotated[str, Option(help="A collection or alias, if the cloud has several.")]


def _raw_items(view: Any) -> Any:
    if not hasattr(view, "toarray"):
        return iter(view)
    return (
        row for start in range(0, view.shape[0], 256) for row in view[start : start + 256].toarray()
    )


def _entries(
    items: "Subset", modalities: Iterable[str], classes: tuple[str, ...], describe: bool
) -> "Iterator[Entry]":
    from ndcmh.client.bulk import Entry
    from ndcmh.items import Payload

    for modality in modalities:
        for key, item, flags in zip(
            items.keys, _raw_items(items.views[modality]), items.labels, strict=True
        ):
            payload = None
            if describe and isinstance(item, str | Path):
                payload = (
                    Payload(item.encode(errors="replace"))
                    if isinstance(item, str)
                    else Payload(uri=item.as_uri())
                )
            yield Entry(
                modality, key, item, [classes[column] for column in flags.nonzero()[0]], payload
            )


def index(
    data: DataPath,
    reading: DataOptions,
    access: Access,
    fog: FogAddresses = FOG_ADDRESS,
    collection: CollectionName = "",
    modality: Annotated[list[str] | None, Option(help="Index only these views.")] = None,
    rows: Literal["all", "train", "query", "database"] = "all",
    keep: Annotated[
        Literal["codes", "captions", "items"],
        Option(
            help="What the cloud keeps: codes alone, also texts and files' URIs, or whole items."
        ),
    ] = "captions",
    as_json: AsJson = False,
) -> None:
    """Encode a data set at the fog and store it, tagged with its labels. A rerun resumes."""
    from ndcmh.client.bulk import Journal, index_entries

    dataset = reading.load(data)
    items, modalities = (
        getattr(dataset, "items" if rows == "all" else rows),
        modality or dataset.items.views,
    )
    with access.fog(fog) as node:
        described = node.describe(collection)
    for name in modalities:
        if name not in items.views or name not in described.modalities:
            raise InvalidInputError(
                f"cannot index {name!r}: the data has {[*items.views]} and the fog encodes "
                f"{[*described.modalities]}; choose with --modality, or rename with --view"
            )
    with output.progress_bars():
        tally = index_entries(
            *(fog.split(","), access.credentials(), collection),
            *(
                _entries(items, modalities, dataset.classes, keep != "codes"),
                len(items) * len(modalities),
            ),
            store_items=keep == "items",
            journal=Journal(described.uid, described.model, data.resolve(), keep),
        )
    _show_tally(tally, described.collection, as_json)
    if tally.failures:
        sys.exit(1)


def _show_tally(tally: "Tally", collection: str, as_json: bool) -> None:
    failures = [
        dict(zip(("modality", "key", "reason"), each, strict=True)) for each in tally.failures
    ]
    if as_json:
        return output.print_json({**vars(tally), "collection": collection, "failures": failures})
    for each in failures:
        output.say("Failed: the {modality} of {key}: {reason}".format_map(each))
    resumed = f"; {tally.resumed:,} were stored by the interrupted run" if tally.resumed else ""
    return output.say(
        f"Stored {tally.stored:,} codes in {collection!r}: {tally.added:,} new, "
        f"{tally.stored - tally.added:,} replaced, {len(failures):,} failed{resumed}"
    )


def _query_items(argument: str, is_text: bool) -> list[tuple[str, Any]]:
    """Return what one argument asks for: itself, a picture or sound, or rows of features."""
    path = Path(argument)
    if is_text:
        return [(argument, argument)]
    if path.suffix.lower() == ".npy":
        import numpy as np

        from ndcmh.datasets.variables import read_variables

        rows = np.atleast_2d(*read_variables(path).values())
        return [(f"{argument}, row {number}", row) for number, row in enumerate(rows)]
    if path.suffix.lower() == ".txt":
        from ndcmh.tables import read_text

        return [(argument, read_text(path))]
    is_file = file_medium(argument) or ("/" in argument and os.path.isfile(argument))  # noqa: PTH113
    return [(argument, path if is_file else argument)]


def search(
    queries: Annotated[
        list[str],
        Argument(metavar="TEXT_OR_FILE...", help="Sentences, pictures, sounds, or .npy features."),
    ],
    finding: Finding,
    access: Access,
    fog: FogAddresses = FOG_ADDRESS,
    collection: CollectionName = "",
    modality: Annotated[str, Option(help="The queries' modality, if that is not plain.")] = "",
    target: Annotated[str, Option(help="The modality to find; by default the other one.")] = "",
    text: Annotated[bool, Option("--text", help="Take every argument as a sentence.")] = False,
    plain: Annotated[bool, Option("--plain", help="Rank by unweighted Hamming distance.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find what matches a sentence, a picture or a sound."""
    found = []
    with access.fog(fog) as node:
        for name, item in (each for query in queries for each in _query_items(query, text)):
            answers = node.search(
                [item],
                collection=collection,
                modality=modality,
                target=target,
                plain=plain,
                **finding.options(),
            )
            if answers.errors:
                raise InvalidInputError(f"{name!r}: {answers.errors[0]}")
            found.append((name, answers.results))
    show_hits(found, finding, as_json)


def rollout(
    name: Annotated[str, Argument(help="The collection or alias that callers use.")],
    reading: DataOptions,
    access: Access,
    model: Annotated[str, Option(help="A model file, or a published version.")] = "",
    back_to: Annotated[str, Option(help="The earlier collection to move the alias back to.")] = "",
    data: Annotated[Path | None, Option(help="The items, if the cloud does not hold them.")] = None,
    cloud: CloudAddress = CLOUD_ADDRESS,
    fog: FogAddresses = FOG_ADDRESS,
) -> None:
    """Switch every fog node to another model, re-encoding the items if its code space is new."""
    from functools import partial

    from ndcmh.client.bulk import index_entries
    from ndcmh.client.rollout import roll_back, roll_out
    from ndcmh.hashing.model import HashModel

    if bool(model) == bool(back_to):
        raise InvalidInputError("give either --model or --back-to")
    with access.cloud(cloud) as client, output.progress_bars():
        before = client.describe_collection(name)
        if back_to:
            now = roll_back(client, name, back_to)
        else:
            is_published = any(each.version == model for each in client.list_models())
            loaded = client.fetch_model(model) if is_published else HashModel.load(model)
            items = reading.load(data).items if data else None
            views = items.views if items else {}
            originals = {
                m: dict(zip(items.keys, _raw_items(v), strict=True))
                for m, v in views.items()
                if items
            }
            indexer = partial(index_entries, fog.split(","), access.credentials())
            now = roll_out(client, name, loaded, indexer, originals)
        earlier = next(each for each in client.list_collections() if each.uid == before.uid)
    output.say(f"{name!r} is now the collection {now.name!r}, with the model {now.model}")
    undo = f"--model {before.model}" if earlier.uid == now.uid else f"--back-to {earlier.name}"
    if before.model:
        output.say(f"To go back: ndcmh rollout {name} {undo}")


COMMANDS = {"index": index, "search": search, "rollout": rollout}
