"""ndcmh items: the cloud's codes themselves."""

import sys
from typing import Annotated

from typer import Argument, FileText, Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.hits import Finding, Tagged, show_hits
from ndcmh_cli.options import AsJson, Cloud

Names = Annotated[list[str], Argument(metavar="KEY...", help="Keys, or ids with --ids.")]
AreIds = Annotated[bool, Option("--ids", help="The names are numeric ids, not keys.")]
MadeBy = Annotated[str, Option(metavar="VERSION", help="The model that made the codes.")]


def _named(names: list[str], are_ids: bool) -> list[str] | list[int]:
    if are_ids and (odd := [name for name in names if not name.isdecimal() or len(name) > 20]):
        raise InvalidInputError(f"with --ids, the names must be 64-bit numbers, not {odd[0]!r}")
    return list(map(int, names)) if are_ids else names


def _note_if_meant_as_ids(names: list[str], are_ids: bool, n_found: int) -> None:
    if not n_found and not are_ids and all(map(str.isdecimal, names)):
        output.note("No item has such a key. If these are ids, add --ids.")


def upsert(
    collection: str,
    modality: str,
    file: Annotated[FileText, Argument(encoding="utf-8-sig", help='"-" is the standard input.')],
    server: Cloud,
    model: MadeBy = "",
) -> None:
    """Add or replace the items of a JSON Lines file, such as `export` prints.

    A line has a "key" or "id" and a hexadecimal "code". It may have "tags", "source", "uri",
    "metadata", and "text" or "base64". If any line is bad, nothing is written.
    """
    import pickle
    import tempfile

    from ndcmh_cli.jsonl import read_batches

    with tempfile.TemporaryFile() as checked, server.client() as client:
        sizes = []
        for batch in read_batches(file, client.describe_collection(collection).n_bits):
            pickle.dump(batch, checked)  # on disk, since the file may be larger than memory
            sizes.append(len(batch))
        checked.seek(0)
        added = sum(
            client.put(collection, modality, pickle.load(checked), model=model).changed
            for _ in sizes
        )
    output.say(f"Stored {output.counted(sum(sizes), 'item')}: {added:,} new")


def delete(
    collection: str,
    names: Names,
    server: Cloud,
    modality: Annotated[str | None, Option(help="Only from this table, not from all.")] = None,
    ids: AreIds = False,
) -> None:
    """Remove items."""
    with server.client() as client:
        n_found = client.delete(collection, modality, _named(names, ids)).changed
    output.say(f"Deleted {output.counted(n_found, 'code')}")
    _note_if_meant_as_ids(names, ids, n_found)


def get(collection: str, modality: str, names: Names, server: Cloud, ids: AreIds = False) -> None:
    """Print those of the items that are present."""
    from ndcmh_cli.jsonl import lines_of

    with server.client() as client:
        records = client.get(collection, modality, _named(names, ids), with_payloads=True)
    sys.stdout.write("".join(lines_of(records)))
    _note_if_meant_as_ids(names, ids, len(records))


def count(collection: str, modality: str, tagged: Tagged, server: Cloud) -> None:
    """Print the number of items that match."""
    with server.client() as client:
        output.say(client.count(collection, modality, tagged.where()))


def export(collection: str, modality: str, server: Cloud) -> None:
    """Print a whole table as it is at one moment."""
    from ndcmh_cli.jsonl import lines_of

    with server.client() as client:
        for page in client.export(collection, modality, with_payloads=True):
            sys.stdout.write("".join(lines_of(page)))


def search(
    collection: str,
    modality: str,
    codes: Annotated[list[str], Argument(metavar="CODE...", help="In hexadecimal.")],
    finding: Finding,
    server: Cloud,
    model: MadeBy = "",
    as_json: AsJson = False,
) -> None:
    """Search a table with bare codes."""
    from ndcmh_cli.jsonl import codes_of

    with server.client() as client:
        results = client.search(
            collection, modality, codes_of(codes), model=model, **finding.options()
        )
    show_hits(codes, results, finding.save, as_json)


_ALL = (upsert, delete, get, count, export, search)
COMMANDS = {"items": ("Write, read and search bare codes.", {f.__name__: f for f in _ALL})}
