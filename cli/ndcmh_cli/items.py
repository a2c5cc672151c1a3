"""ndcmh items: the cloud's codes themselves, as JSON Lines."""

import base64
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import AsJson, Cloud, Group

if TYPE_CHECKING:
    from ndcmh.items import Payload
    from ndcmh.query import TagFilter
    from ndcmh.records import Records
    from ndcmh.results import Results

BATCH_ITEMS, BATCH_BYTES = 10_000, 16 << 20
PREVIEW_CHARACTERS = 90
Names = Annotated[list[str], Argument(metavar="KEY...", help="Keys, or ids with --ids.")]
AreIds = Annotated[bool, Option("--ids", help="The names are numeric ids, not keys.")]
MadeBy = Annotated[str, Option(metavar="VERSION", help="The model that made the codes.")]


@dataclass(frozen=True)
class Tagged(Group):
    """A filter on tags."""

    tag: Annotated[list[str] | None, Option(help="Only items with all these tags.")] = None
    any_tag: Annotated[list[str] | None, Option(help="Only items with one of these.")] = None
    not_tag: Annotated[list[str] | None, Option(help="Only items with none of these.")] = None

    def where(self) -> "TagFilter":
        from ndcmh.query import TagFilter

        return TagFilter(self.tag or (), self.any_tag or (), self.not_tag or ())


@dataclass(frozen=True)
class Finding(Tagged):
    """Which hits a search returns."""

    k: Annotated[
        int | None, Option("-k", "--k", help="The most hits; 10, or all in the radius.")
    ] = None
    radius: Annotated[int | None, Option(help="The greatest distance, inclusive.")] = None
    partial: Annotated[bool, Option("--partial", help="Answer even if shards are down.")] = False
    payloads: Annotated[bool, Option(help="Fetch what is stored with each hit.")] = True
    save: Annotated[Path | None, Option(help="Write the hits' stored items to this folder.")] = None

    def options(self) -> dict[str, Any]:
        scope = {"k": self.k, "radius": self.radius, "where": self.where()}
        return scope | {
            "with_keys": True,
            "with_payloads": self.payloads or self.save is not None,
            "allow_partial": self.partial,
        }


def _content(payload: "Payload") -> dict[str, Any]:
    """Return a payload as JSON fields. Its data is `text` if it is that, or else `base64`."""
    try:
        data = {"text": payload.data.decode()}
    except UnicodeDecodeError:
        data = {"base64": base64.b64encode(payload.data).decode()}
    fields = {**data, "uri": payload.uri, "metadata": payload.metadata}
    return {name: value for name, value in fields.items() if value}


def show_hits(found: "Sequence[tuple[str, Results]]", finding: Finding, as_json: bool) -> None:
    """Print the hits of each named query, and save their items if asked to."""
    answers = []
    for number, (query, results) in enumerate(found, 1):
        hits = [
            {"id": i, "distance": d}
            for i, d in zip(results.ids.tolist(), results.distances.tolist(), strict=True)
        ]
        for rank, hit in enumerate(hits):
            hit["key"] = (results.keys or ())[rank]
            if results.payloads:
                hit |= _content(payload := results.payloads[rank])
                if finding.save and payload.data:
                    _save(finding.save, f"{number}-{rank + 1:03}", payload, "text" in hit)
        answers.append({"query": query, "hits": hits, "missing_shards": results.missing_shards})
        if not as_json:
            rows = [
                (n, h["distance"], h["key"] or h["id"], _preview(h)) for n, h in enumerate(hits, 1)
            ]
            lacking = f" (without shards {list(results.missing_shards)})" * bool(
                results.missing_shards
            )
            output.print_table(
                f"{len(hits):,} hits for {query!r}{lacking}", ("#", "distance", "item", ""), rows
            )
    if as_json:
        output.print_json(answers)


def _preview(hit: dict[str, Any]) -> str:
    return str(hit.get("text", "")).partition("\n")[0][:PREVIEW_CHARACTERS]


def _save(folder: Path, stem: str, payload: "Payload", is_text: bool) -> None:
    """Name the file by its rank: a stored name never chooses where a file goes."""
    from ndcmh.media import file_medium

    suffix = Path(payload.uri).suffix if file_medium(payload.uri) else ".txt" if is_text else ".bin"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{stem}{suffix}").write_bytes(payload.data)


def _print_records(records: "Records") -> None:
    columns = (
        records.ids.tolist(),
        records.keys or (),
        records.codes,
        records.tags,
        records.payloads or (),
    )
    for number, key, code, tags, payload in zip(*columns, strict=True):
        fields = {"key": key} if key else {"id": number}
        fields |= {"code": code.tobytes().hex()} | ({"tags": tags} if tags else {})
        print(json.dumps(fields | _content(payload)))


def _read_records(file: Path, lines: IO[str]) -> "Iterator[Records]":
    from ndcmh.codes import as_ids, key_ids
    from ndcmh.items import Items, Payload
    from ndcmh.query import as_tags
    from ndcmh.records import Records
    from ndcmh.tables import parse_json

    def joined(rows: list[Any]) -> "Records":
        ids, keys, codes, tags, payloads = zip(*rows, strict=True)
        return Records(Items.of(ids, _codes(codes), tags, None), keys, payloads)

    rows, n_bytes = list[Any](), 0
    lines.seek(0)
    for number, line in ((n, line) for n, line in enumerate(lines, 1) if line.strip()):
        row = parse_json(line, file, number)
        try:
            row = {name: value for name, value in row.items() if value is not None}
            key = row.get("key", "")
            data = (
                base64.b64decode(row.get("base64", ""), validate=True)
                or row.get("text", "").encode()
            )
            payload = Payload(data, row.get("uri", ""), row.get("metadata", {}))
            ids = key_ids([key]) if key else as_ids([int(str(row["id"]))])
            rows.append(
                (
                    ids[0],
                    key,
                    bytes.fromhex(row["code"]).hex(),
                    as_tags(row.get("tags", ())),
                    payload,
                )
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InvalidInputError(
                f'{file}, line {number}: expected a "key" or "id", and a hex "code": {error!r}'
            ) from None
        n_bytes += len(line)
        if len(rows) == BATCH_ITEMS or n_bytes > BATCH_BYTES:
            yield joined(rows)
            rows, n_bytes = [], 0
    if rows:
        yield joined(rows)


def _codes(hexadecimal: Sequence[str]) -> Any:
    import numpy as np

    try:
        return np.array([np.frombuffer(bytes.fromhex(code), np.uint8) for code in hexadecimal])
    except ValueError:
        raise InvalidInputError("codes must be hexadecimal bytes, all of one length") from None


def _names(names: list[str], are_ids: bool) -> Any:
    if are_ids and not all(name.isdecimal() for name in names):
        raise InvalidInputError(f"with --ids, the names must be whole numbers, not {names[:5]}")
    return list(map(int, names)) if are_ids else names


def upsert(collection: str, modality: str, file: Path, server: Cloud, model: MadeBy = "") -> None:
    """Add or replace the items of a JSON Lines file, such as `export` prints."""
    from ndcmh.rpc import wire

    with tempfile.TemporaryFile("w+", encoding="utf-8") as lines, server.client() as client:
        with file.open(encoding="utf-8-sig") as given:  # perhaps a pipe, which reads only once
            shutil.copyfileobj(given, lines)
        n_items, n_bits = 0, client.describe_collection(collection).n_bits
        for batch in _read_records(file, lines):  # so that a bad line stops it before any write
            n_items += len(wire.read_items(wire.items_message(batch), n_bits))
        batches = _read_records(file, lines)
        added = sum(client.put(collection, modality, each, model=model).changed for each in batches)
    output.say(f"Stored {n_items:,} items, of which {added:,} were new")


def delete(
    collection: str,
    names: Names,
    server: Cloud,
    modality: Annotated[
        str | None, Option(help="Only from this table; by default from all.")
    ] = None,
    ids: AreIds = False,
) -> None:
    """Remove items."""
    with server.client() as client:
        output.say(
            f"Deleted {client.delete(collection, modality, _names(names, ids)).changed:,} codes"
        )


def get(collection: str, modality: str, names: Names, server: Cloud, ids: AreIds = False) -> None:
    """Print those of the items that are present."""
    with server.client() as client:
        _print_records(client.get(collection, modality, _names(names, ids), with_payloads=True))


def count(collection: str, modality: str, tagged: Tagged, server: Cloud) -> None:
    """Print the number of items that match."""
    with server.client() as client:
        output.say(client.count(collection, modality, tagged.where()))


def export(collection: str, modality: str, server: Cloud) -> None:
    """Print a whole table as it is at one moment."""
    with server.client() as client:
        for page in client.export(collection, modality, with_payloads=True):
            _print_records(page)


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
    with server.client() as client:
        results = client.search(
            collection, modality, _codes(codes), model=model, **finding.options()
        )
    show_hits(list(zip(codes, results.split([1] * len(codes)), strict=True)), finding, as_json)


_ALL = (upsert, delete, get, count, export, search)
COMMANDS = {"items": ("Write, read and search bare codes.", {f.__name__: f for f in _ALL})}
