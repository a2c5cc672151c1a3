"""Sound through the live service, and pretrained features, which need the `pretrained` extra.

python benchmarks/media.py [audio] [networks] [--seeds N]
"""

import asyncio
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from harness import heading, row
from learning_data import cell, data_path, figures, fit, run
from ndcmh import NDCMH, AsyncClient, AsyncEdgeClient, load_dataset
from ndcmh.evaluation.metrics import Ranking, score
from ndcmh.evaluation.split import Split
from ndcmh.features.pretrained import pretrained
from ndcmh_fog import service
from ndcmh_fog.node import FogSettings
from ndcmh_server import serve

NETWORKS = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}


def spoken(is_test):
    files = sorted(data_path("spoken-digits").glob("*.wav"))
    files = [file for file in files if (int(file.stem.rpartition("_")[2]) < 5) == is_test]
    return files, np.array([int(file.name[0]) for file in files])


def written(items):
    """Return UCI's 16 x 15 pixel averages as pictures, and their digits."""
    pixels = (255 - items.views["p"].reshape(-1, 16, 15) * 42).astype(np.uint8)
    return list(map(Image.fromarray, pixels)), items.labels.argmax(axis=1)


async def served_map(model, items, digits):
    """Index each modality through a fog node, and search it with the other's raw items."""
    with TemporaryDirectory() as folder:
        async with serve.serving(folder) as cloud, AsyncClient(cloud.address) as client:
            await client.publish_model(model, "default")
            async with (
                service.serving(FogSettings(cloud.address)) as fog,
                AsyncEdgeClient(fog.address) as edge,
            ):
                for name, view in items.items():
                    await edge.index(range(len(view)), view, modality=name)
                found = []
                for query, target in zip(items, reversed(items), strict=True):
                    answers = await edge.search(items[query], len(items[target]), modality=query)
                    table = np.uint16([hits.distances[hits.ids.argsort()] for hits in answers])
                    ranking = Ranking(*table.shape, int(table.max()), table.__getitem__)
                    found.append(score(ranking, digits[query], digits[target]).map)
                return found


def audio(seeds):
    data = load_dataset(data_path("UCI"))
    (sounds, said), (pictures, shown) = spoken(is_test=False), written(data.train)
    tests = spoken(is_test=True), written(data.query)
    items, digits = (
        dict(zip(("audio", "image"), both, strict=True)) for both in zip(*tests, strict=True)
    )
    found = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        paired = [pictures[rng.choice(np.flatnonzero(shown == digit))] for digit in said]
        model = NDCMH(random_state=seed)
        model.fit({"audio": sounds, "image": paired}, said)
        found.append(asyncio.run(served_map(model, items, digits)))
    heading("Spoken and written digits, paired by class", "Never-seen MAP, sound / image as query")
    row(cell(np.mean(found, axis=0)))


def networks(seeds):
    data = load_dataset(data_path("UCM"))
    heading("UCM, 32 bits", "Features", "Never-seen MAP")
    for names in ((), ("image",), ("image", "text")):
        chosen = {name: pretrained(name, NETWORKS[name]) for name in names}
        split = Split.of(data.train, data.query, chosen=chosen)
        found = [figures(fit(split.train, seed), split) for seed in seeds]
        row(", ".join(map(NETWORKS.get, names)) or "built in", cell(np.mean(found, axis=0)))


if __name__ == "__main__":
    run(audio, networks)
