"""Writing the items that a search found to a folder."""

from collections.abc import Iterator
from pathlib import Path

from ndcmh.core.batches import batched
from ndcmh.core.frames import split_frame_name
from ndcmh.core.items import NO_PAYLOAD, Payload
from ndcmh.core.media import named_medium
from ndcmh.core.results import Hit, Results
from ndcmh.core.sources import source_of
from ndcmh_cli import output
from ndcmh_cli.item_names import Tables
from ndcmh_cli.jsonl import payload_fields
from ndcmh_cli.linked_files import linked_file

ITEMS_AT_ONCE = 4  # whose payloads, which may be whole files, fit in one reply


def save_hits(folder: Path, results: Results, tables: Tables, offset: int) -> None:
    """Name each file by its query and rank: a stored name never chooses where a file goes."""
    folder.mkdir(parents=True, exist_ok=True)
    ranked = [
        (f"{number}-{rank:03}", hit)
        for number, hits in enumerate(results, 1)
        for rank, hit in enumerate(hits, offset + 1)
    ]
    n_saved = 0
    for batch in batched(ranked, ITEMS_AT_ONCE):
        contents = _contents([hit for _, hit in batch], tables)
        for (name, hit), content in zip(batch, contents, strict=True):
            if content:
                (folder / f"{name}{_suffix(hit.payload or NO_PAYLOAD)}").write_bytes(content)
                n_saved += 1
    remedy = ""
    if n_saved < len(ranked):
        remedy = (
            "; the rest are not in the cloud, nor on this machine as they were indexed. "
            "Run `ndcmh index` again, with `--keep items` to store the files too"
        )
    output.note(f"Saved {n_saved:,} of {len(ranked):,} hits in {folder}{remedy}")


def _contents(hits: list[Hit], tables: Tables) -> Iterator[bytes | None]:
    """Yield what the cloud keeps of each hit, or else the local file that it was made from.

    Whoever can write to the cloud chooses a URI. So a file is taken only if it has the digest that
    is stored with the code, which only someone who had that file could have put there.
    """
    payloads = [hit.payload or NO_PAYLOAD for hit in hits]
    linked = [hit.id for hit, own in zip(hits, payloads, strict=True) if own.uri and not own.data]
    sources = tables.sources(linked)
    for hit, payload in zip(hits, payloads, strict=True):
        if payload.data or not sources[hit.id]:
            yield payload.data
        else:
            content = linked_file(payload.uri)
            yield content if content and source_of("file", content) in sources[hit.id] else None


def _suffix(payload: Payload) -> str:
    if split_frame_name(payload.uri)[1] is not None:
        return ".jpg"
    if named_medium(payload.uri):
        return Path(payload.uri).suffix
    return ".txt" if "text" in payload_fields(payload) else ".bin"
