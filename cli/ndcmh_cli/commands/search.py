"""ndcmh search: queries by sentence, picture or sound, through the fog."""

import os
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ndcmh.core.media import file_medium
from ndcmh.errors import InvalidInputError, LimitExceededError
from ndcmh_cli.hits import Finding, show_hits
from ndcmh_cli.options import (
    FOG_ADDRESS,
    Access,
    AsJson,
    CollectionName,
    FogAddresses,
)

if TYPE_CHECKING:
    from ndcmh.client.blocking import EdgeClient
    from ndcmh.core.results import Results

FILES_AT_ONCE, QUERIES_AT_ONCE = 8, 256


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
        from ndcmh.datasets.tables import read_text

        return [(argument, read_text(path))]
    is_file = file_medium(argument) or ("/" in argument and os.path.isfile(argument))  # noqa: PTH113
    return [(argument, path if is_file else argument)]


def _requests(queries: list[tuple[str, Any]]) -> Iterator[list[tuple[str, Any]]]:
    """Yield runs of queries that can share a request, which has items of one modality."""

    for kind, alike in groupby(queries, lambda query: _kind(query[1])):
        size = FILES_AT_ONCE if kind in ("image", "audio") else QUERIES_AT_ONCE
        while request := list(islice(alike, size)):
            yield request


def _kind(item: Any) -> object:
    """A file with an unknown suffix could be of either medium, so it goes alone."""
    if isinstance(item, Path):
        return file_medium(item) or item
    return "text" if isinstance(item, str) else item.shape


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
    from ndcmh.core.results import Results

    asked = [each for query in queries for each in _query_items(query, text)]
    options = {"collection": collection, "modality": modality, "target": target, "plain": plain}
    with access.fog(fog) as node:
        found = [
            _answered(node, request, options | finding.options()) for request in _requests(asked)
        ]
    results = Results.concatenate(found or [Results.empty(0)])
    show_hits([name for name, _ in asked], results, finding.save, as_json)


def _answered(
    node: "EdgeClient", queries: list[tuple[str, Any]], options: dict[str, Any]
) -> "Results":
    from ndcmh.core.results import Results

    try:
        answers = node.search([item for _, item in queries], **options)
    except LimitExceededError:  # large files, or many or large hits
        if not (half := len(queries) // 2):
            raise
        parts = [_answered(node, part, options) for part in (queries[:half], queries[half:])]
        return Results.concatenate(parts)
    for position, error in answers.errors.items():
        raise InvalidInputError(f"{queries[position][0]!r}: {error}")
    return answers.results


COMMANDS = {"search": search}
