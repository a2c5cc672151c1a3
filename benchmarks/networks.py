"""Two-tower networks beside plain transformers. It needs the `pretrained` extra and NDCMH_DATA.

python benchmarks/networks.py [speed] [loading] [choice] [runtimes]
"""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.metrics import average_precision_score

from harness import heading, race, row
from learning_data import data_path, run
from ndcmh import EmbeddingHasher, HammingIndex
from ndcmh.features.two_tower import DEFAULT_ENCODER, two_tower

SIGLIP = "google/siglip-base-patch16-224"  # that of the reference embeddings
SIGLIP_2 = "google/siglip2-base-patch16-224"
COREL = data_path("corel5k")
REFERENCE = np.load(COREL / "siglip.npz")
MANIFEST = list(map(json.loads, (COREL / "photos.jsonl").read_text().splitlines()))
SAMPLE = [number for number, item in enumerate(MANIFEST) if item["split"] == "train"][3::8]
PHOTOS = [COREL / MANIFEST[number]["image"] for number in SAMPLE]
SENTENCES = REFERENCE["sentences"].tolist()
# Twelve tags, with model-made translations.
WORDS = {
    "English": "tiger horses plane flowers snow beach bear cars birds bridge train boats",
    "German": "Tiger Pferde Flugzeug Blumen Schnee Strand Bär Autos Vögel Brücke Zug Boote",
    "Finnish": "tiikeri hevoset lentokone kukat lumi ranta karhu autot linnut silta juna veneet",
    "Hindi": "बाघ घोड़े विमान फूल बर्फ़ समुद्रतट भालू कारें पक्षी पुल रेलगाड़ी नावें",
    "Korean": "호랑이 말 비행기 꽃 눈밭 해변 곰 자동차 새 교량 기차 보트",
    "Chinese": "老虎 马 飞机 花 雪 海滩 熊 汽车 鸟 桥 火车 船",
}
LOAD_OURS = f"""
from ndcmh.features.two_tower import two_tower
for extractor in two_tower({DEFAULT_ENCODER!r}).values():
    extractor.load()
"""
LOAD_PLAIN = f"""
from transformers import AutoModel, AutoProcessor
AutoModel.from_pretrained({DEFAULT_ENCODER!r}), AutoProcessor.from_pretrained({DEFAULT_ENCODER!r})
"""


class Plain:
    """The default network as transformers' documentation runs it, in float32."""

    def __init__(self):
        self.module = transformers.AutoModel.from_pretrained(DEFAULT_ENCODER, dtype=torch.float32)
        self.processor = transformers.AutoProcessor.from_pretrained(DEFAULT_ENCODER)

    @torch.inference_mode()
    def embed(self, medium, items, batch_size):
        vectors = []
        for start in range(0, len(items), batch_size):
            batch = items[start : start + batch_size]
            if medium == "image":
                pictures = [Image.open(path).convert("RGB") for path in batch]
                inputs = self.processor(images=pictures, return_tensors="pt")
                outputs = self.module.get_image_features(**inputs)
            else:
                lower = [text.lower() for text in batch]
                inputs = self.processor(
                    text=lower, padding="max_length", max_length=64, return_tensors="pt"
                )
                outputs = self.module.get_text_features(input_ids=inputs.input_ids)
            vectors.append(outputs.pooler_output)
        return torch.nn.functional.normalize(torch.cat(vectors)).numpy()


def speed(_):
    os.environ["NDCMH_CACHE"] = ""
    ours, plain = two_tower(), Plain()
    heading(
        f"{DEFAULT_ENCODER}, in {ours['image'].runtime}; threads: {torch.get_num_threads()}",
        *("Items", "ndcmh, ms each", "transformers, ms each", "Its best batch", "Times faster"),
        *("Mean cosine", "Least cosine"),
    )
    for name, medium, items, batch_sizes, rounds in (
        ("Pictures", "image", PHOTOS[::42], (1, 4, 12), 2),
        ("Sentences", "text", SENTENCES[:32], (8, 32), 2),
        ("One sentence", "text", SENTENCES[:1], (1,), 15),
    ):
        peers = [partial(plain.embed, medium, items, size) for size in batch_sizes]
        own, *others = race(partial(ours[medium].read_all, items), *peers, rounds=rounds)
        best = int(np.argmin(others))
        cosines = np.vecdot(ours[medium].read_all(items), peers[best]())
        row(
            name,
            *(f"{1000 * seconds / len(items):.0f}" for seconds in (own, others[best])),
            batch_sizes[best],
            f"{others[best] / own:.2f}",
            *(f"{cosine:.4f}" for cosine in (cosines.mean(), cosines.min())),
        )
    del os.environ["NDCMH_CACHE"]


def loading(_):
    start = partial(subprocess.run, check=True, capture_output=True)
    scripts = [partial(start, [sys.executable, "-c", each]) for each in (LOAD_OURS, LOAD_PLAIN)]
    heading("A new process with both towers loaded", "ndcmh, s", "transformers, s")
    row(*(f"{seconds:.1f}" for seconds in race(*scripts, rounds=1)))


def tagged(tags):
    return np.array([[tag in MANIFEST[number]["tags"] for number in SAMPLE] for tag in tags])


def precision_at_10(scores, relevant):
    return np.take_along_axis(relevant, np.argsort(-scores)[:, :10], axis=1).mean()


def choice(_):
    names = REFERENCE["tag_names"]
    tags = names[tagged(names).sum(axis=1) >= 10]
    relevant = tagged(tags)
    heading(
        f"{len(PHOTOS)} Corel training photos and {len(tags)} tags",
        *("Network", "P@10", "MAP", *(f"P@10, {language}" for language in WORDS)),
        *("Weak cosine", "Right hits above it", "Unrelated sentences with a hit above it"),
    )
    for source in (SIGLIP, SIGLIP_2):
        image, text = two_tower(source).values()
        photos = np.array(image.read_all(PHOTOS))
        scores = text.read_all([f"a photo of {tag}" for tag in tags]) @ photos.T
        shares = [precision_at_10(scores, relevant)]
        shares.append(np.mean(list(map(average_precision_score, relevant, scores))))
        for words in WORDS.values():
            in_language = text.read_all(words.split()) @ photos.T
            shares.append(precision_at_10(in_language, tagged(WORDS["English"].split())))
        is_hit = scores >= np.sort(scores)[:, [-10]]
        unrelated = text.read_all(SENTENCES[:100]) @ photos.T
        shares += [
            text.weak_cosine,
            np.mean(scores[is_hit & relevant] > text.weak_cosine),
            np.mean(unrelated.max(axis=1) > text.weak_cosine),
        ]
        row(source, *(f"{share:.3f}" for share in shares))


def runtimes(_):
    """Store codes of one runtime's vectors, and search them with the other's."""
    image, text = two_tower(SIGLIP).values()
    exact = REFERENCE["image"][SAMPLE].astype(np.float32)
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    ours = np.array(image.read_all(PHOTOS))
    sentences = REFERENCE["sentence_embeddings"][:100].astype(np.float32)
    others = np.delete(REFERENCE["image"], SAMPLE, axis=0)
    model = EmbeddingHasher(random_state=0).fit({"image": others})
    true_best = np.argsort(-sentences @ exact.T)[:, :10]
    vectors = {
        "float32": (exact, sentences),
        image.runtime: (ours, np.array(text.read_all(SENTENCES[:100]))),
    }
    heading(
        f"{len(PHOTOS)} photos, at a mean cosine of {np.vecdot(ours, exact).mean():.4f}",
        *(
            "Stored by",
            "Searched by",
            "A photo finds itself first",
            "Recall of sentences' ten best",
        ),
    )
    for storing, (stored, _) in vectors.items():
        index = HammingIndex(model.code_bits)
        index.upsert(range(len(stored)), model.encode("image", stored))
        for searching, (photos, texts) in vectors.items():
            firsts = [
                hits.ids[0] for hits in index.search(model.encode_queries("image", photos), 1)
            ]
            found = index.search(model.encode_queries("text", texts), 10)
            recalls = [np.isin(hits.ids, best) for hits, best in zip(found, true_best, strict=True)]
            itself = np.mean(firsts == np.arange(len(photos)))
            row(storing, searching, f"{itself:.3f}", f"{np.mean(recalls):.3f}")


if __name__ == "__main__":
    run(speed, loading, slow=(choice, runtimes))
