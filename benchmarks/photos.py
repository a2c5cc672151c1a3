"""Searching Corel5k's photos from a plain folder, with the commands that a user runs.

    NDCMH_DATA=... python benchmarks/photos.py [HITS.png]

The product never sees the tags. With an empty feature cache, every photo goes through the network.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from sklearn.preprocessing import normalize

from harness import cloud_process, heading, row
from ndcmh import EdgeClient
from services import COMMAND, free_address, process

COREL = Path(os.environ["NDCMH_DATA"]).resolve() / "corel5k"
ENCODER = "google/siglip-base-patch16-224"  # that of the reference embeddings
K = 10
SENTENCES = (
    "tigers",
    "automobile",
    "a big cat cooling off in the water",
    "a mare with her foal",
    "fighter planes in formation",
    "the sun setting over the sea",
    "a narrow street between old houses",
    "people swimming in a race",
    "un ours blanc sur la neige",
    "a laptop showing a spreadsheet",
)
TILE, SHOWN, LABEL_WIDTH = (144, 96), 6, 290


def timed_command(*arguments):
    start = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, arguments)], check=True)
    return time.perf_counter() - start


def precision(found, photo_tags, tags):
    """Return each tag's share of its hits that have it."""
    pairs = zip(tags, found, strict=True)
    return np.array([np.mean([tag in photo_tags[row] for row in rows]) for tag, rows in pairs])


def compare_with_floats(edge):
    manifest = [json.loads(line) for line in (COREL / "photos.jsonl").read_text().splitlines()]
    photo_tags = [set(each["tags"]) for each in manifest]
    rows = {str(COREL / each["image"]): number for number, each in enumerate(manifest)}
    arrays = np.load(COREL / "siglip.npz")
    tags = arrays["tag_names"].tolist()
    photos, prompts = (normalize(arrays[n].astype(np.float32)) for n in ("image", "tag_prompts"))
    floats = precision(np.argsort(-prompts @ photos.T)[:, :K], photo_tags, tags)
    answers = edge.search([f"a photo of {tag}." for tag in tags], K)
    found = [[rows[key] for key in hits.keys] for hits in answers]
    codes = precision(found, photo_tags, tags)
    counts = np.array([sum(tag in own for own in photo_tags) for tag in tags])
    heading("P@10 of the tag prompts", "Tags", "Float network", "ndcmh")
    for name, chosen in (("All", counts > 0), ("With ten photos or more", counts >= K)):
        row(
            f"{name} ({chosen.sum()})",
            f"{floats[chosen].mean():.3f}",
            f"{codes[chosen].mean():.3f}",
        )


def draw_hits(edge, path):
    weak = edge.describe().weak_scores["text"]
    width, height = TILE
    size = LABEL_WIDTH + SHOWN * (width + 4), len(SENTENCES) * (height + 4)
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for number, hits in enumerate(edge.search(list(SENTENCES), SHOWN)):
        top, best = number * (height + 4), hits.scores[0]
        verdict = ", a weak match" if best < weak else ""
        draw.text((6, top + 28), SENTENCES[number], "black", font)
        draw.text((6, top + 50), f"best score {best:.3f}{verdict}", "grey", font)
        for column, key in enumerate(hits.keys):
            with Image.open(key) as photo:
                sheet.paste(ImageOps.fit(photo, TILE), (LABEL_WIDTH + column * (width + 4), top))
    sheet.save(path)


def main():
    photos, fog = COREL / "photos", free_address()
    with tempfile.TemporaryDirectory() as scratch, cloud_process() as cloud:
        model = "--encoder", ENCODER, "--out", Path(scratch) / "model"
        train_s = timed_command("train", photos, *model, "--publish", cloud.address)
        with process("fog", "--cloud", cloud.address, "--listen", fog), EdgeClient(fog) as edge:
            index_s = timed_command("index", photos, "--fog", fog)
            compare_with_floats(edge)
            if sys.argv[1:]:
                draw_hits(edge, sys.argv[1])
            refit_s = timed_command("refit", "--cloud", cloud.address, "--fog", fog, "--seed", 1)
    heading("Seconds for 4,500 photos", "train", "index", "refit")
    row(*(f"{seconds:.1f}" for seconds in (train_s, index_s, refit_s)))


if __name__ == "__main__":
    main()
