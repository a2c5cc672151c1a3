"""Telling a folder's manifests from the other tables and records that lie among pictures."""

import re
from collections.abc import Container
from itertools import islice
from pathlib import Path

from ndcmh.core.media import named_medium
from ndcmh.datasets.column_roles import is_named
from ndcmh.datasets.delimited import DELIMITERS, HEADER_WITHIN_LINES
from ndcmh.datasets.file_list import group_name
from ndcmh.datasets.folder_names import is_download_record
from ndcmh.datasets.parquet import PARQUET, column_names
from ndcmh.datasets.roles import (
    AUDIO,
    EMBEDDING,
    FILE,
    IMAGE,
    LABELS,
    TAGS,
    TEXT,
    VIDEO,
    column_role,
    parse_name,
)
from ndcmh.datasets.source import Source
from ndcmh.datasets.tables import JSON_LINES, plain_name
from ndcmh.datasets.text_files import read_start
from ndcmh.datasets.walk import files_in, role_or_reason
from ndcmh.errors import InvalidInputError

MOST_JSON_MANIFESTS = 100  # more JSON files in one folder are a record for each item

_TABLE_SUFFIXES = tuple(
    suffix + ending for suffix in (".csv", ".tsv", *JSON_LINES) for ending in ("", ".gz")
)
_JSON_KEY = re.compile(r'"([^"]{1,100})"\s*:')
_LISTED_FILE = re.compile(r'\s*"?[^\n]*?\.[A-Za-z]\w{1,4}"?(([ \t,;]+-?[\d.]+)+[\s,;]*|#\d+\s.*)')


def find_manifests(source: Source) -> list[Path]:
    """Return the manifests and label lists that lie directly in a folder.

    Where the folder holds pictures or sounds, a table counts only if it has a column of files, and
    is more than another program's list of them.
    """
    folder = source.path
    records = list(islice(files_in(folder, (".json",)), MOST_JSON_MANIFESTS + 1))
    lists = [path for path in files_in(folder, (".txt", ".token")) if _is_named_as_a_list(path)]
    if len(records) > MOST_JSON_MANIFESTS:
        records = []
    tables = [*files_in(folder, _TABLE_SUFFIXES), *_without_sidecars(folder, records + lists)]
    # Parquet is often a copy of another manifest, or a tool's by-product beside class folders.
    parquets = [path for path in files_in(folder, (PARQUET,)) if describes_items(path, source)]
    for candidates in (tables, parquets):
        naming_files = [path for path in candidates if names_files(path, source)]
        if found := [path for path in naming_files if not _only_lists_files(path, source)]:
            return sorted(found)
    if (tables or parquets) and not source.holds_media:
        return sorted(tables or parquets)
    return []


def _only_lists_files(path: Path, source: Source) -> bool:
    """Return whether a table beside pictures has no other column of use, as iCloud's exports do."""
    if path.suffix.lower() == PARQUET or path.stem == "metadata" or _is_named_as_a_list(path):
        return False
    start = read_start(path, source.options.encoding).lstrip()
    names = set(map(plain_name, _written_names(start)))
    if _is_a_list(start) or _are_coco_keys(names, start) or source.options.view:
        return False
    roles = set(map(column_role, names)) - {None}
    is_of_use = not (roles <= {IMAGE, VIDEO, FILE} or roles <= {AUDIO, FILE})
    is_asked_for = any(is_named(name, source.options) for name in names)
    return not (is_of_use or is_asked_for) and source.holds_media


def _is_a_list(start: str) -> bool:
    """Return whether a text starts as a label list or Flickr's captions do."""
    return bool(_LISTED_FILE.fullmatch(start.partition("\n")[0]))


def _are_coco_keys(names: Container[str], start: str) -> bool:
    """Return whether these are the keys of COCO or of the Karpathy splits."""
    return "annotations" in names or ("images" in names and _quotes_a_file(start))


def _quotes_a_file(json_start: str) -> bool:
    return any(map(named_medium, json_start.split('"')))


def _is_named_as_a_list(path: Path) -> bool:
    """Return whether a text file is named as train.txt, captions.txt or Flickr's captions are."""
    name = path.name.lower()
    if name.endswith((".token", ".token.txt")):
        return not name.endswith(".lemma.token.txt")
    return name == "captions.txt" or parse_name(path.stem).side is not None


def _without_sidecars(folder: Path, paths: list[Path]) -> list[Path]:
    """Leave out the files that belong to one item, as test.txt does beside test.jpg."""
    if not paths:
        return []
    names = {group_name(path.name) for path in paths}
    siblings = (path for path in files_in(folder, ("",)) if group_name(path.name) in names)
    media = [path for path in siblings if role_or_reason(str(path)) in (IMAGE, AUDIO)]
    taken = {group_name(path.name) for path in media}
    return [path for path in paths if group_name(path.name) not in taken]


def describes_items(path: Path, source: Source) -> bool:
    """Return whether a Parquet file is a data set's, and not a list of files or a download log."""
    if is_download_record(path):
        return False
    roles = set(map(column_role, _parquet_names(path)))
    is_described = bool(source.options.view or roles & {TEXT, TAGS, LABELS, EMBEDDING})
    return is_described or bool(roles & {IMAGE, AUDIO} and not source.holds_media)


def _parquet_names(path: Path) -> list[str]:
    try:
        return list(map(plain_name, column_names(path)))
    except InvalidInputError:  # it is then named among the files that were not used
        return []


def names_files(path: Path, source: Source) -> bool:
    """Return whether a file's start has a column of pictures or sounds, or one of the options."""
    if path.suffix.lower() == PARQUET:
        names = _parquet_names(path)
    else:
        start = read_start(path, source.options.encoding).lstrip()
        names = list(map(plain_name, _written_names(start)))
        if _is_a_list(start) or _are_coco_keys(names, start):
            return True
        # The settings of all sorts of programs have a "path" or a "file".
        if path.suffix.lower() == ".json" and not _quotes_a_file(start):
            names = [name for name in names if column_role(name) != FILE]
    is_of_files = any(column_role(name) in (IMAGE, AUDIO, VIDEO, FILE, EMBEDDING) for name in names)
    return is_of_files or any(is_named(name, source.options) for name in names)


def _written_names(start: str) -> set[str]:
    """Return what may be the names of columns: JSON's keys, or the fields of the early lines."""
    if start.startswith(("{", "[")):
        return set(_JSON_KEY.findall(start))
    early = start.splitlines()[:HEADER_WITHIN_LINES]
    return {field for line in early for field in re.split(f"[{DELIMITERS}]", line)}
