"""What was understood of a data set, and what is wrong with it."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ndcmh.core import progress
from ndcmh.core.media import file_medium, view_medium
from ndcmh.core.threads import thread_count, thread_map
from ndcmh.datasets.dataset import SIDES, Dataset, Files, PackedFiles
from ndcmh.errors import InvalidInputError
from ndcmh.features.audio import open_sound
from ndcmh.features.image import open_image
from ndcmh.features.video import middle_frame


def inspect(data: Dataset, *, decode: bool = True) -> dict[str, Any]:
    """Return a JSON-ready summary. With `decode`, files are opened to find the broken ones."""
    items, labels = data.items, data.items.labels
    per_item = labels.sum(axis=1)
    return {
        "layout": data.layout,
        "items": len(data.items),
        "views": {name: _describe(view, items.keys, decode) for name, view in items.views.items()},
        "classes": dict(zip(data.classes, labels.sum(axis=0).tolist(), strict=True)),
        "multi_label": bool((per_item > 1).any()),
        "unlabelled": int((per_item == 0).sum()),
        "split": dict(zip(SIDES, np.bincount(data.sides, minlength=3).tolist(), strict=True)),
        "split_source": data.split_source,
        "notes": data.notes,
        "skipped": [each._asdict() for each in data.skipped],
    }


def _describe(view: Any, keys: list[str], decode: bool) -> dict[str, Any]:
    if isinstance(view, list):
        captions = sum(text.count("\n") + 1 for text in view if text)
        return {"kind": "text", "shape": [len(view)], "captions": captions, "empty": view.count("")}
    if not isinstance(view, Files | PackedFiles):
        kind = "sparse vectors" if sparse.issparse(view) else "vectors"
        return {"kind": kind, "shape": list(view.shape)}
    return _describe_files(view, view.paths if isinstance(view, Files) else keys, decode)


def _describe_files(view: Files | PackedFiles, names: list[str], decode: bool) -> dict[str, Any]:
    medium = view_medium(view)
    advance = progress.stage("Checking files", len(view))

    def problem(row: int) -> str:
        advance(1)
        if isinstance(view, Files) and not view[row].exists():
            return "missing"
        try:
            if decode:
                _decode(view[row], medium)
        except InvalidInputError as error:
            return str(error)
        return ""

    found = dict(zip(names, thread_map(problem, range(len(view)), thread_count()), strict=True))
    return {
        "kind": f"{medium} files",
        "shape": [len(view)],
        "missing": [name for name, reason in found.items() if reason == "missing"],
        "unreadable": {name: why for name, why in found.items() if why not in ("", "missing")},
    }


def _decode(item: Path | bytes, medium: str) -> None:
    if medium == "audio":
        open_sound(item)
    elif isinstance(item, Path) and file_medium(item) == "video":
        middle_frame(item)
    else:
        open_image(item, 8)
