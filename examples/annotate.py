"""Image annotation: search a table of tags with an image.

    python examples/annotate.py [DATA]

DATA has an "image" view and labels, which serve as tags. Without it, pictures are generated, and
tagged with their colour, shape and ground.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ndcmh import NDCMH, HammingIndex, load_dataset
from ndcmh.datasets.drawn import GROUNDS, draw_dataset


def annotate(train_images, train_tags, images, n_tags):
    """Return `n_tags` tags for each of `images`, best first."""
    views = {"image": train_images, "tags": [" ".join(tags) for tags in train_tags]}
    model = NDCMH(n_bits=64, random_state=0).fit(views, train_tags)
    vocabulary = model.classes_
    table = HammingIndex(model.code_bits)
    table.upsert(range(len(vocabulary)), model.encode("tags", vocabulary))
    results = table.search(model.encode_queries("image", images), k=n_tags)
    return [[vocabulary[number] for number in hits.ids] for hits in results]


def tags_of(data, items, is_drawn):
    labels = [[data.classes[column] for column in row.nonzero()[0]] for row in items.labels]
    if not is_drawn:
        return labels
    grounds = ([ground for ground in GROUNDS if ground in text] for text in items.views["text"])
    return [label.split() + ground for (label,), ground in zip(labels, grounds, strict=True)]


def main(arguments):
    with TemporaryDirectory() as folder:
        data = load_dataset(arguments[0] if arguments else draw_dataset(Path(folder), per_class=25))
        known, true = (tags_of(data, items, not arguments) for items in (data.train, data.query))
        n_tags, images = round(sum(map(len, known)) / len(known)), data.query.views["image"]
        found = annotate(data.train.views["image"], known, images, max(1, n_tags))
    for row in range(0, len(found), -(-len(found) // 8)):
        print(f"{found[row]} for an image of {true[row]}")
    right = sum(len({*tags} & {*truth}) for tags, truth in zip(found, true, strict=True))
    print(f"Right tags on {len(found)} never-seen images: {right / sum(map(len, found)):.0%}")


if __name__ == "__main__":
    main(sys.argv[1:])
