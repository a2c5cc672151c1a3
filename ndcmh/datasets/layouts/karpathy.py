"""The Karpathy splits: a dataset.json whose "images" each have a file, sentences and a split."""

from ndcmh.datasets.source import Contents, Source
from ndcmh.datasets.table_items import table_items
from ndcmh.datasets.tables import from_records


def matches(source: Source) -> bool:
    """Return whether this is a JSON object with a list of "images"."""
    document = source.json_document
    return isinstance(document, dict) and isinstance(document.get("images"), list)


def read(source: Source) -> Contents:
    """Read the images as a manifest, with each one's folder put before its file name."""
    images = source.json_document["images"]
    for image in images:
        if isinstance(image, dict) and "filepath" in image and "filename" in image:
            image["filename"] = f"{image.pop('filepath')}/{image['filename']}"
    return table_items(from_records(source.path, images), source)
