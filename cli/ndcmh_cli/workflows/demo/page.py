"""What the demo shows: its figures as tables, and a page of sample queries with their hits."""

from pathlib import Path
from typing import Any

import numpy as np

from ndcmh.datasets.dataset import Dataset
from ndcmh.reporting import html
from ndcmh_cli.workflows.demo.measure import FOG, NETWORK, RAW, Demonstration, both_ways, has_saving
from ndcmh_sim.report.summary import Table
from ndcmh_sim.results.metrics import HOPS, Row
from ndcmh_sim.scenario.schema import Form
from ndcmh_sim.scenario.units import show
from ndcmh_sim.workload.corpus import Corpus, recompress

SAMPLES, HITS_SHOWN = 5, 6
THUMBNAIL_SIDE, LONGEST_SOUND_BYTES = 192, 500_000


def describe(figures: Row) -> str:
    """Return the set-up that the figures are of."""
    wan = NETWORK.link(NETWORK.fog.link)
    return (
        f"{figures['items']:,} held-out items, indexed through {NETWORK.fog.nodes} fog nodes as "
        f"{figures['code_bits']}-bit codes. Relays count the bytes, and impose Wi-Fi between edge "
        f"and fog, and {(wan.up or 0) * 8e-6:g} Mbit/s with {show(wan.delay, 's')} each way "
        "between each fog node and the cloud."
    ) + "".join(
        f" Some {row['modality']} queries failed, so no saving is given for them; run the demo "
        "again when the machine is less busy."
        for row in figures["modalities"]
        if not has_saving(row)
    )


def tables(figures: Row) -> list[Table]:
    """Return the demo's results."""
    ways = [(hop, way) for hop in HOPS for way in ("up", "down")]
    traffic = [
        [
            *(row["modality"], strategy, f"{row[key]['answered']:,} of {row[key]['queries']:,}"),
            *(_per_query(row[key], hop, way) for hop, way in ways),
            *(show(row[key][f"latency_p{rank}_s"], "s") for rank in (50, 95)),
        ]
        for row in figures["modalities"]
        for key, strategy in (("raw", RAW), ("fog", FOG))
    ]
    savings = [
        [
            row["modality"],
            *(show(row["wire_saving"][hop], "%") for hop in HOPS),
            f"{row['break_even_queries']:,} queries" if row["break_even_queries"] else "never",
        ]
        for row in figures["modalities"]
        if has_saving(row)
    ]
    quality = [
        [f"{row['modality']} to {row['target']}"]
        + [f"{row[key]:.3f}" for key in ("map", "precision_at_k", "chance")]
        for row in figures["modalities"]
        if row["map"] is not None
    ]
    shown = [
        Table(
            f"Wire bytes per query and latency, at k = {figures['k']}",
            ["query", "strategy", "answered", *map(" ".join, ways), "p50", "p95"],
            traffic,
            text_columns=2,
        ),
        Table(
            "Wire bytes saved by hashing at the fog, both directions together",
            ["query", *HOPS, f"the model's {show(figures['model_wire_bytes'], 'B')} pay off after"],
            savings,
        ),
        Table(
            "Retrieval quality, tie-aware, over the whole ranking",
            ["direction", "MAP", f"P@{figures['k']}", "MAP by chance"],
            quality,
        ),
    ]
    return [table for table in shown if table.rows]


def _per_query(traffic: Row, hop: str, way: str) -> str:
    sizes = traffic["per_query"]
    return show(sizes[hop][f"{way}_wire_bytes"] if sizes else None, "B")


def write_page(
    path: Path, name: str, dataset: Dataset, corpus: Corpus, demonstration: Demonstration
) -> None:
    """Write the figures and sample queries, which are spread evenly over the items, not chosen."""
    figures, n = demonstration.figures, len(corpus.items)
    samples = np.unique(((np.arange(SAMPLES) + 0.5) * n / SAMPLES).astype(int)).tolist()
    gallery = _Gallery(dataset, corpus)
    html.write_page(
        path,
        __package__,
        "demo.html",
        name=name,
        lead=describe(figures),
        cards=[card for row in figures["modalities"] for card in _cards(row)],
        tables=tables(figures),
        searches={
            (modality, corpus.target(modality)): [
                gallery.search(modality, row, distances[row]) for row in samples
            ]
            for modality, distances in demonstration.distances.items()
        },
    )


def _cards(row: Row) -> list[tuple[str, str]]:
    cards = []
    if has_saving(row):
        before, after = (show(both_ways(row[key], HOPS[1]), "B") for key in ("raw", "fog"))
        traffic = f"saved on {HOPS[1]} per {row['modality']} query: {before} to {after} on the wire"
        cards.append((show(row["wire_saving"][HOPS[1]], "%"), traffic))
    if row["map"] is not None:
        cards.append((f"{row['map']:.3f}", f"MAP, {row['modality']} to {row['target']}"))
    return cards


class _Gallery:
    def __init__(self, dataset: Dataset, corpus: Corpus) -> None:
        self._dataset, self._corpus = dataset, corpus

    def search(self, modality: str, query: int, distances: Any) -> Row:
        corpus, labels = self._corpus, self._corpus.items.labels
        target = corpus.target(modality)
        hits = [
            self._tile(target, row, corpus.stored[target][row])
            | {
                "distance": int(distances[row]),
                "is_wrong": labels[query].any() and not (labels[query] & labels[row]).any(),
            }
            for row in np.lexsort((corpus.ids, distances))[:HITS_SHOWN].tolist()
        ]
        asked = corpus.sent(modality, Form()).items[query]
        return {"query": self._tile(modality, query, asked), "hits": hits}

    def _tile(self, modality: str, row: int, item: Any) -> Row:
        items, medium = self._corpus.items, self._corpus.media[modality]
        classes = [self._dataset.classes[column] for column in np.flatnonzero(items.labels[row])]
        name = items.keys[row].removeprefix(self._dataset.key_prefix)
        tile = {"name": name, "classes": ", ".join(classes), "image": None, "audio": None}
        if medium == "image":
            tile["image"] = html.data_uri(recompress(item, THUMBNAIL_SIDE, 80), "image/jpeg")
        elif medium == "audio" and len(item) <= LONGEST_SOUND_BYTES:
            tile["audio"] = html.data_uri(item, "audio/wav")  # browsers go by the contents
        return tile | {"text": item.partition("\n")[0][:300] if medium == "text" else name}
