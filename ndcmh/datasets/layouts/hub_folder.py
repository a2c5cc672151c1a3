"""Hugging Face's image and audio folders: train/metadata.jsonl, test/metadata.csv and so on."""

from dataclasses import replace
from pathlib import Path

from ndcmh.datasets.joining import read_together
from ndcmh.datasets.layouts import manifest
from ndcmh.datasets.manifest_files import names_files
from ndcmh.datasets.shards import join_shards, usual_folders
from ndcmh.datasets.source import Contents, Source

METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def matches(source: Source) -> bool:
    """Return whether the folders of a split have metadata that name their files."""
    return source.path.is_dir() and bool(_metadata_files(source))


def read(source: Source) -> Contents:
    """Read each folder's metadata as a manifest."""
    paths = _metadata_files(source)
    parts = read_together(source, paths, manifest.read)
    contents = join_shards(source, zip(paths, parts, strict=True))
    return replace(contents, layout="Hugging Face folder")


def _metadata_files(source: Source) -> list[Path]:
    found = []
    for folder in usual_folders(source.path)[1:]:
        paths = [folder / name for name in METADATA_NAMES]
        found += [path for path in paths if path.is_file() and names_files(path, source)][:1]
    return found
