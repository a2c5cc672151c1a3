"""What the two search commands share: the options that choose hits, and showing or saving them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ndcmh.core.media import file_medium
from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import Group

if TYPE_CHECKING:
    from ndcmh.core.items import Payload
    from ndcmh.core.query import TagFilter
    from ndcmh.core.results import Results

PREVIEW_CHARACTERS = 90


@dataclass(frozen=True)
class Tagged(Group):
    """A filter on tags."""

    tag: Annotated[list[str] | None, Option(help="Only items with all these tags.")] = None
    any_tag: Annotated[list[str] | None, Option(help="Only items with one of these.")] = None
    not_tag: Annotated[list[str] | None, Option(help="Only items with none of these.")] = None

    def where(self) -> "TagFilter":
        from ndcmh.core.query import TagFilter

        return TagFilter(self.tag or (), self.any_tag or None, self.not_tag or ())


@dataclass(frozen=True)
class Finding(Tagged):
    """Which hits a search returns."""

    k: Annotated[
        int | None, Option("-k", "--k", help="The most hits; 10, or all in the radius.")
    ] = None
    radius: Annotated[int | None, Option(help="The greatest distance, inclusive.")] = None
    partial: Annotated[bool, Option("--partial", help="Answer even if shards are down.")] = False
    payloads: Annotated[bool, Option(help="Fetch what is stored with each hit.")] = True
    save: Annotated[Path | None, Option(help="A new folder for the hits' stored items.")] = None

    def __post_init__(self) -> None:
        if self.save and self.save.exists() and any(self.save.iterdir()):
            raise InvalidInputError(f"{self.save} is not empty; give --save a new folder")

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments of a client's `search`."""
        return {
            "k": self.k,
            "radius": self.radius,
            "where": self.where(),
            "with_keys": True,
            "with_payloads": self.payloads or self.save is not None,
            "allow_partial": self.partial,
        }


def show_hits(queries: Sequence[str], results: "Results", save: Path | None, as_json: bool) -> None:
    """Print the hits of each query, and write their stored items to the folder `save`."""
    answers = [
        {"query": query, "hits": _described(own), "missing_shards": results.missing_shards}
        for query, own in zip(queries, results.split([1] * len(queries)), strict=True)
    ]
    if as_json:
        output.print_json(answers)
    else:
        output.say("\n\n".join(_listing(**answer) for answer in answers))  # type: ignore[arg-type]
    if save:
        _save_all(save, results)


def _described(results: "Results") -> list[dict[str, Any]]:
    from ndcmh_cli.jsonl import payload_fields

    columns = zip(results.ids.tolist(), results.distances.tolist(), results.keys or (), strict=True)
    hits = [{"id": number, "distance": distance, "key": key} for number, distance, key in columns]
    for hit, payload in zip(hits, results.payloads or (), strict=False):
        hit.update(payload_fields(payload))
    return hits


def _listing(query: str, hits: list[dict[str, Any]], missing_shards: Sequence[int]) -> str:
    """A line a hit. Rich's tables would fold a long key, and take 0.3 ms a row."""
    lacking = f" (without shards {list(missing_shards)})" if missing_shards else ""
    lines = [f"{output.counted(len(hits), 'hit')} for {query!r}{lacking}"]
    if hits:
        lines.append(f"{'#':>6}  distance  item")
    for rank, hit in enumerate(hits, 1):
        name = str(hit["key"] or hit["id"]).replace("\n", "\\n")
        preview = hit.get("text", "").partition("\n")[0][:PREVIEW_CHARACTERS]
        lines.append(f"{rank:6}  {hit['distance']:8}  {name}  {preview}".rstrip())
    return "\n".join(lines)


def _save_all(folder: Path, results: "Results") -> None:
    """Name each file by its query and rank: a stored name never chooses where a file goes."""
    stored = {
        f"{number}-{rank:03}{_suffix(payload)}": payload.data
        for number, hits in enumerate(results, 1)
        for rank, payload in enumerate(hits.payloads or (), 1)
        if payload.data
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in stored.items():
        (folder / name).write_bytes(data)
    remedy = ""
    if len(stored) < len(results.ids):
        remedy = "; `ndcmh index --keep items` stores the rest"
    output.note(f"Saved {len(stored):,} of {len(results.ids):,} hits in {folder}{remedy}")


def _suffix(payload: "Payload") -> str:
    from ndcmh_cli.jsonl import payload_fields

    if file_medium(payload.uri):
        return Path(payload.uri).suffix
    return ".txt" if "text" in payload_fields(payload) else ".bin"
