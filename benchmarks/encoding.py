"""One item at a time, as a fog node encodes, each against its floor. The data is generated.

python benchmarks/encoding.py [PART ...]
"""

import io
import subprocess
import sys
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
from PIL import ExifTags, Image
from threadpoolctl import threadpool_limits

from harness import heading, race, row
from learning_data import generated_classes, generated_texts, run
from ndcmh import NDCMH
from ndcmh.hashing.tuning import KernelSettings

N_ITEMS = 1000


def photo(width, height, seed=0):
    """Return smooth shapes with a sensor's noise, which compress about as a photograph does."""
    rng = np.random.default_rng(seed)
    shapes = Image.fromarray(rng.integers(20, 230, (height // 16, width // 16, 3), np.uint8))
    smooth = np.asarray(shapes.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray(smooth.clip(0, 247) + rng.integers(0, 8, (height, width, 1), np.uint8))


def saved_sideways(image, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    file = io.BytesIO()
    image.save(file, kind, exif=exif, quality=90, compress_level=1)
    return file.getvalue()


def decode(data):
    """Pillow's fastest way to any pixels: an eighth of the size, if the format allows."""
    with Image.open(io.BytesIO(data)) as image:
        image.draft(None, (256, 256))
        image.load()


@cache
def trained():
    views, labels = generated_texts(N_ITEMS, 100)
    pictures = [photo(64, 64, seed) for seed in range(N_ITEMS)]
    views = {"vector": views["image"], "text": views["text"], "image": pictures}
    estimator = NDCMH(kernel=KernelSettings("plain", 2, 1), random_state=0)
    return estimator.fit(views, labels).model_, views


def compare(title, ours, floor_name, floor, repeats=1):
    times = race(*(lambda f=f: [f() for _ in range(repeats)] for f in (ours, floor)))
    ms, floor_ms = np.array(times) / repeats * 1e3
    row(title, f"{ms:.3g} ms", f"{floor_ms:.3g} ms", floor_name)


def one_item(_):
    model, views = trained()
    heading("One weighted query, 32 + 32 bits", "Item", "ndcmh", "Floor", "The floor is")

    def encoder(modality, item):
        return lambda: model.encode_queries(modality, [item])

    vector, support_vectors = views["vector"][0], model.function("vector").machine.support_vectors
    with threadpool_limits(1):
        floor = "Its product with the support vectors", lambda: support_vectors @ vector
        compare("256 features", encoder("vector", vector), *floor, 200)
    words = " ".join(views["text"]).split()
    support_vectors = model.function("text").machine.support_vectors.T.tocsr()
    for n_words, repeats in ((10, 200), (10_000, 5)):
        text = " ".join(words[:n_words])
        features = model.features("text", [text])
        floor = "The same, in SciPy", lambda f=features: (f @ support_vectors).toarray()
        compare(f"{n_words:,} words", encoder("text", text), *floor, repeats)
    small, large = photo(256, 256), photo(4000, 3000)
    for title, image, kind, repeats in (
        ("256 x 256", small, "JPEG", 20),
        ("12-megapixel", large, "JPEG", 1),
        ("12-megapixel", large, "PNG", 1),
    ):
        data = saved_sideways(image, kind)
        floor = "Pillow's fastest decoding", lambda d=data: decode(d)
        compare(f"{title} {kind}", encoder("image", data), *floor, repeats)


def cold_start(_):
    heading("Cold start", "In a new process", "ndcmh", "Floor", "The floor is")

    def python(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    with TemporaryDirectory() as folder:
        model, data = f"{folder}/model", f"{folder}/data.npz"
        trained()[0].save(model)
        encode = f"from ndcmh import HashModel; HashModel.load({model!r}).encode('text', 'w1')"
        views, labels = generated_classes(50, 2)
        np.savez(data, **views, labels=labels)
        train = python("-m", "ndcmh_cli", "train", data, "--out", f"{folder}/new")
        for title, ours, modules in (
            ("Load a model and encode", python("-c", encode), "scipy.sparse, PIL.Image"),
            ("`ndcmh train` on 50 items", train, "sklearn.svm"),
        ):
            seconds = race(ours, python("-c", f"import {modules}"), rounds=3)
            row(title, *(f"{each:.2f} s" for each in seconds), f"`import {modules}`")


if __name__ == "__main__":
    run(one_item, cold_start)
