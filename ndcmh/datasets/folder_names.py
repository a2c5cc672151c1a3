"""What the folders that items lie in say of them: their side of the split, and their class."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ndcmh.datasets.roles import SIDE_WORDS

# Names for where files are kept. They are classes only beside folders of other names.
_CONTAINERS = frozenset(
    ["images", "imgs", "img", "jpegimages", "data", "audio", "wavs", "videos", "clips"]
)
# Folders that a camera, an iPhone or Apple's Photos named.
_DEVICE_FOLDERS = re.compile(
    r"(?<![^/])(DCIM/(\d{3}\w{5}/|\d{3}_+\d*/|Camera/)?"
    r"|\d{3}APPLE/|\d{6}_[_a-z]/|[^/]+\.photoslibrary/originals/[0-9A-F]/)"
)


class Meaning(NamedTuple):
    """A word for a side of the split, and a class. Either may be missing."""

    side: str | None
    label: str | None


def meanings(root: Path, folders: Iterable[str]) -> dict[str, Meaning]:
    """Return the meaning of each folder below `root` that holds items, such as "train/cat/"."""
    parts_of = {folder: _own_names(root, folder) for folder in folders}
    children = defaultdict(set)
    for parts in parts_of.values():
        for depth, name in enumerate(parts):
            children[parts[:depth]].add(name.lower())
    containers = {parent for parent, names in children.items() if names <= _CONTAINERS}
    names_of = {
        folder: [name for depth, name in enumerate(parts) if parts[:depth] not in containers]
        for folder, parts in parts_of.items()
    }
    # "train" beside "car" and "bus" is a class.
    has_split = all(names and names[0].lower() in SIDE_WORDS for names in names_of.values())
    found = {}
    for folder, names in names_of.items():
        side = names.pop(0) if has_split else None
        found[folder] = Meaning(side, "/".join(names) or None)
    return found


def _own_names(root: Path, folder: str) -> tuple[str, ...]:
    """Return a folder's path without the folders that a camera or img2dataset numbered."""
    # The root's own name takes part, since it may be DCIM. What is left of it is then dropped.
    start = f"{root.name}/"
    names = _DEVICE_FOLDERS.sub("", start + folder).removeprefix(start).split("/")[:-1]
    if names and is_download_shard(root / folder):
        names.pop()
    return tuple(names)


def is_download_shard(folder: Path) -> bool:
    """Return whether this is a folder such as 00000, with img2dataset's records beside it."""
    records = (f"{folder}_stats.json", f"{folder}.parquet")
    return folder.name.isdecimal() and any(Path(record).exists() for record in records)


def is_download_record(parquet: Path) -> bool:
    """Return whether this is img2dataset's table of the folder of pictures beside it."""
    return parquet.stem.isdecimal() and parquet.with_suffix("").is_dir()
