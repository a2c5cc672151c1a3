"""What was understood of a data set, and what is wrong with it."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ndcmh.core import progress
from ndcmh.core.media import view_medium
from ndcmh.core.threads import thread_count, thread_map
from ndcmh.datasets.dataset import SIDES, Dataset, Files
from ndcmh.errors import InvalidInputError
from ndcmh.features.audio import open_sound
from ndcmh.features.image import open_image


def inspect(data: Dataset, *, decode: bool = True) -> dict[str, Any]:
    """Return a JSON-ready summary. With `decode`, files are opened to find the broken ones."""
    labels = data.items.labels
    per_item = labels.sum(axis=1)
    return {
        "layout": data.layout,
        "items": len(data.items),
        "views": {name: _describe(view, decode) for name, view in data.items.views.items()},
        "classes": dict(zip(data.classes, labels.sum(axis=0).tolist(), strict=True)),
        "multi_label": bool((per_item > 1).any()),
        "unlabelled": int((per_item == 0).sum()),
        "split": dict(zip(SIDES, np.bincount(data.sides, minlength=3).tolist(), strict=True)),
        "split_source": data.split_source,
        "notes": data.notes,
        "skipped": [each._asdict() for each in data.skipped],
    }


def _describe(view: Any, decode: bool) -> dict[str, Any]:
    if isinstance(view, list):
        captions = sum(text.count("\n") + 1 for text in view if text)
        return {"kind": "text", "shape": [len(view)], "captions": captions, "empty": view.count("")}
    if not isinstance(view, Files):
        kind = "sparse vectors" if sparse.issparse(view) else "vectors"
        return {"kind": kind, "shape": list(view.shape)}
    return _describe_files(view, decode)


def _describe_files(view: Files, decode: bool) -> dict[str, Any]:
    medium = view_medium(view)
    advance = progress.stage("Checking files", len(view))

    def problem(path: str) -> str:
        advance(1)
        if not Path(path).exists():
            return "missing"
        try:
            if decode and medium == "audio":
                open_sound(path)
            elif decode:
                open_image(path, 8)
        except InvalidInputError as error:
            return str(error)
        return ""

    found = dict(zip(view.paths, thread_map(problem, view.paths, thread_count()), strict=True))
    return {
        "kind": f"{medium} files",
        "shape": [len(view)],
        "missing": [path for path, reason in found.items() if reason == "missing"],
        "unreadable": {path: why for path, why in found.items() if why not in ("", "missing")},
    }
