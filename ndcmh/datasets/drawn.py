"""A small generated set of captioned pictures, for the demo and the tests."""

import json
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 192
COLOURS = {
    "red": (205, 45, 40),
    "green": (45, 160, 70),
    "blue": (45, 85, 205),
    "yellow": (235, 200, 40),
}
GROUNDS = {
    "sand": (214, 196, 158),
    "snow": (236, 239, 244),
    "slate": (92, 98, 110),
    "soil": (96, 72, 54),
}
SHAPES = {"circle": ("circle", "disc"), "square": ("square", "box"), "stripe": ("stripe", "bar")}
COUNTS = {2: "two", 3: "three", 4: "four", 5: "five"}
SENTENCES = (
    "{things} on {ground}",
    "a picture of {things} lying on the {ground}",
    "{ground} with {things}",
)


def draw_dataset(folder: Path, per_class: int = 50, seed: int = 0) -> Path:
    """Draw coloured shapes on a ground, a class per colour and shape. Return their manifest."""
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for number, (colour, shape, place) in enumerate(product(COLOURS, SHAPES, range(per_class))):
        ground, count = str(rng.choice(list(GROUNDS))), int(rng.choice(list(COUNTS)))
        name = f"images/{number:04}.jpg"
        _draw(shape, COLOURS[colour], GROUNDS[ground], count, rng).save(folder / name, quality=88)
        captions = [
            sentence.format(things=f"{COUNTS[count]} {colour} {_plural(noun)}", ground=ground)
            for sentence, noun in zip(
                rng.permutation(SENTENCES), rng.choice(SHAPES[shape], 2), strict=False
            )
        ]
        split = "test" if place % 5 == 4 else "train"
        rows.append(
            {"image": name, "captions": captions, "label": f"{colour} {shape}", "split": split}
        )
    manifest = folder / "pairs.jsonl"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return manifest


def _plural(noun: str) -> str:
    return noun + ("es" if noun.endswith("x") else "s")


def _draw(
    shape: str,
    colour: tuple[int, ...],
    ground: tuple[int, ...],
    count: int,
    rng: np.random.Generator,
) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), ground)
    pen = ImageDraw.Draw(image)
    for cell in rng.choice(9, count, replace=False):
        x, y = (np.array(divmod(cell, 3)) + 0.5) * SIDE / 3 + rng.uniform(-6, 6, 2)
        radius, turn = rng.uniform(17, 27), rng.uniform(-12, 12)
        fill = tuple((colour + rng.integers(-20, 21, 3)).tolist())
        if shape == "circle":
            pen.circle((x, y), radius, fill)
        elif shape == "square":
            pen.regular_polygon((x, y, 1.2 * radius), 4, turn, fill)
        else:
            pen.line((x - 1.3 * radius, y - turn, x + 1.3 * radius, y + turn), fill, 11)
    grain = rng.normal(0, 6, (SIDE, SIDE, 1))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) + grain
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
