"""ndcmh index: encoding whole sets of items at the fog."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import (
    FOG_ADDRESS,
    Access,
    AsJson,
    CollectionName,
    DataOptions,
    DataPath,
    FogAddresses,
)

if TYPE_CHECKING:
    from ndcmh_cli.workflows.indexing import IndexingSummary


def index(
    data: DataPath,
    reading: DataOptions,
    access: Access,
    fog: FogAddresses = FOG_ADDRESS,
    collection: CollectionName = "",
    modality: Annotated[list[str] | None, Option(help="Index only these views.")] = None,
    rows: Annotated[
        Literal["all", "train", "query", "database"], Option(help="Index only this split.")
    ] = "all",
    keep: Annotated[
        Literal["codes", "captions", "items"],
        Option(
            help="What the cloud keeps: codes alone, also texts and files' URIs, or whole items."
        ),
    ] = "captions",
    resume: Annotated[
        bool, Option("--resume", help="Skip what an interrupted run of this command stored.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Encode a data set at the fog and store it, tagged with its labels."""
    from ndcmh_cli.workflows.indexing import Journal, entries_of, index_entries

    dataset = reading.load(data)
    items = dataset.items if rows == "all" else getattr(dataset, rows)
    modalities = list(dict.fromkeys(modality or items.views))
    with access.fog(fog) as node:
        described = node.describe(collection)
    for name in modalities:
        if name not in items.views or name not in described.modalities:
            raise InvalidInputError(
                f"cannot index {name!r}: the data has {[*items.views]} and the fog encodes "
                f"{[*described.modalities]}; choose with --modality, or rename with --view"
            )
    journal = Journal(described.uid, described.model, data.resolve(), keep)
    if journal.done and not resume:  # those items may have been deleted or replaced since
        output.note("An earlier run was interrupted. Starting afresh; --resume would carry it on.")
        journal.done.clear()
    with output.progress_bars():
        summary = index_entries(
            fog.split(","),
            access.credentials(),
            collection,
            entries_of(items, modalities, dataset.classes, with_payloads=keep != "codes"),
            len(items) * len(modalities),
            store_items=keep == "items",
            journal=journal,
        )
    _show_summary(summary, described.collection, as_json)
    if summary.failures:
        sys.exit(1)


def _show_summary(summary: "IndexingSummary", collection: str, as_json: bool) -> None:
    failures = [
        dict(zip(("modality", "key", "reason"), each, strict=True)) for each in summary.failures
    ]
    if as_json:
        return output.print_json({**vars(summary), "collection": collection, "failures": failures})
    for each in failures:
        output.say("Failed: the {modality} of {key}: {reason}".format_map(each))
    resumed = f"; {summary.resumed:,} were stored by the interrupted run" if summary.resumed else ""
    return output.say(
        f"Stored {summary.stored:,} codes in {collection!r}: {summary.added:,} new, "
        f"{summary.stored - summary.added:,} replaced, {len(failures):,} failed{resumed}"
    )


COMMANDS = {"index": index}
