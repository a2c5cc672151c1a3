"""ndcmh train"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ndcmh_cli import output
from ndcmh_cli.options import Access, AsJson, DataOptions, DataPath, Seed

if TYPE_CHECKING:
    from ndcmh.datasets.dataset import Subset
    from ndcmh.hashing.model import HashModel

SCORED_ROWS = 5000


def train(
    data: DataPath,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    reading: DataOptions,
    access: Access,
    bits: Annotated[int, Option(min=1, help="Bits trained on the labels.")] = 32,
    detail_bits: Annotated[int, Option(min=0, help="Bits that tell a class's items apart.")] = 32,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Train on the query split too, and so score nothing.")
    ] = False,
    publish: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Publish the model to this cloud.")
    ] = None,
    collection: Annotated[str, Option(help="The collection that --publish sets up.")] = "default",
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Train a model, score it on the query split, and save it."""
    from ndcmh.hashing.estimator import NDCMH

    dataset = reading.load(data)
    rows = dataset.items if all_rows else dataset.train
    with output.progress_bars():
        start = time.perf_counter()
        estimator = NDCMH(bits, detail_bits=detail_bits, random_state=seed)
        model = estimator.fit(rows.views, rows.labels, dataset.classes).model_
        report = {"model": str(out), "items": len(rows), "train_s": time.perf_counter() - start}
        model.save(out)
        report |= _describe(model) | _score(model, None if all_rows else dataset.query)
    if not as_json:
        _print(report)
    if publish:
        with access.cloud(publish) as cloud:
            cloud.publish_model(model, collection)
        output.note(f"Published to {publish}, for the collection {collection}")
    if as_json:
        output.print_json(report | {"collection": collection if publish else None})


def _describe(model: "HashModel") -> dict[str, Any]:
    facts = ("version", "parent", "n_bits", "detail_bits", "code_bits")
    sizes = {name: len(model.file.only([name]).to_bytes()) for name in model.modalities}
    return {name: getattr(model, name) for name in facts} | {"fog_bytes": sizes}


def _score(model: "HashModel", query: "Subset | None") -> dict[str, Any]:
    import numpy as np

    from ndcmh.hashing.held_out import score_held_out

    if not query:
        return {"held_out_items": 0, "held_out": []}
    query = query.take(np.arange(0, len(query), -(-len(query) // SCORED_ROWS)))
    scores = score_held_out(model, query.views, query.labels)
    return {"held_out_items": len(query), "held_out": [each._asdict() for each in scores]}


def _print(report: dict[str, Any]) -> None:
    output.say(
        f"Trained on {report['items']:,} items in {report['train_s']:.1f} s: "
        f"{report['code_bits']}-bit codes ({report['n_bits']} + {report['detail_bits']} detail bits)"
    )
    sizes = ", ".join(f"{name} {size / 1e6:.2f} MB" for name, size in report["fog_bytes"].items())
    output.say(f"Saved {report['model']}, version {report['version']}; a fog node fetches {sizes}")
    if report["held_out"]:
        output.print_table(
            f"{report['held_out_items']:,} held-out items search each other, with weighted queries",
            ("Query", "Finds", "MAP", "Chance", "Own pair's MRR"),
            [list(map(_cell, scores.values())) for scores in report["held_out"]],
        )


def _cell(value: str | float | None) -> str:
    return f"{value:.3f}" if isinstance(value, float) else value or "-"


COMMANDS = {"train": train}
