"""COCO annotations: captions_val2017.json and instances_val2017.json, whichever is named."""

import re
from collections import defaultdict
from typing import Any

from ndcmh.datasets.paths import picture_folder
from ndcmh.datasets.roles import IMAGE, LABELS, TEXT
from ndcmh.datasets.source import Contents, Source
from ndcmh.datasets.table_items import table_items
from ndcmh.datasets.tables import Table
from ndcmh.datasets.text_files import parse_json, read_text
from ndcmh.errors import InvalidInputError

_COUNTERPARTS = {"captions": "instances", "instances": "captions"}


def matches(source: Source) -> bool:
    """Return whether this is a JSON object with "images" and "annotations"."""
    document = source.json_document
    return isinstance(document, dict) and "images" in document and "annotations" in document


def read(source: Source) -> Contents:
    """Read the file's images, with the captions and categories from it and its counterpart."""
    path = source.path
    documents = [source.json_document]
    other_name = re.sub("|".join(_COUNTERPARTS), lambda match: _COUNTERPARTS[match[0]], path.name)
    other = path.with_name(other_name)
    if other != path and other.exists():
        source.mark_read(other)
        documents.append(parse_json(read_text(other, source.options.encoding), other))
    try:
        columns = _columns(documents)
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidInputError(f"{path} is not laid out as COCO's files are: {error!r}") from None
    table = Table(path, columns, range(1, len(columns[IMAGE]) + 1), "image")
    subset = path.stem.rpartition("_")[2]  # such as val2017
    first = next(iter(columns[IMAGE]), None)
    root = source.options.root or picture_folder(path, first, subset, f"images/{subset}", "")
    return table_items(table, source, "COCO", root)


def _columns(documents: list[Any]) -> dict[str, list[Any]]:
    captions, labels = defaultdict(list), defaultdict(list)
    for document in documents:
        categories = {each["id"]: each["name"] for each in document.get("categories", ())}
        for annotation in document["annotations"]:
            if "caption" in annotation:
                captions[annotation["image_id"]].append(annotation["caption"])
            if "category_id" in annotation:
                labels[annotation["image_id"]].append(categories[annotation["category_id"]])
    images = documents[0]["images"]
    columns = {IMAGE: [image["file_name"] for image in images]}
    if captions:
        columns[TEXT] = [captions.get(image["id"]) for image in images]
    if labels:
        columns[LABELS] = [labels.get(image["id"]) for image in images]
    return columns
