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
    if not source.path.is_dir():
        return False
    return any(names_files(path, source) for path in _metadata_files(source))


def read(source: Source) -> Contents:
    """Read each folder's metadata as a manifest."""
    paths = _metadata_files(source)
    parts = read_together(source, paths, manifest.read)
    contents = join_shards(source, zip(paths, parts, strict=True))
    return replace(contents, layout="Hugging Face folder")


def _metadata_files(source: Source) -> list[Path]:
    """Return each folder's file. One that names no files is an error, and not an empty side."""
    found = []
    for folder in usual_folders(source.path)[1:]:
        paths = [folder / name for name in METADATA_NAMES]
        filled = [path for path in paths if path.is_file() and path.stat().st_size]
        found += ([path for path in filled if names_files(path, source)] or filled)[:1]
    return found
