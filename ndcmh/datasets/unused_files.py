"""Naming the files that a folder holds beside the manifest, shards or features that were read."""

from ndcmh.datasets.dataset import Files
from ndcmh.datasets.paths import as_key, folder_prefix
from ndcmh.datasets.roles import AUDIO, IMAGE, TEXT
from ndcmh.datasets.skipped import UNUSED_CAPTIONS, Skipped
from ndcmh.datasets.source import Contents, Source
from ndcmh.datasets.walk import role_or_reason, walk


def unused_files(source: Source, contents: Contents) -> list[Skipped]:
    """Return what lies below the source's folder, but was neither read nor named by an item."""
    used = set(source.files_read)
    for view in contents.views.values():
        if isinstance(view, Files):
            used.update(view.paths)
    prefix = folder_prefix(source.path)
    not_listed = f"not among the items of the {contents.layout} that this folder is read as"
    reasons = {TEXT: UNUSED_CAPTIONS, IMAGE: not_listed, AUDIO: not_listed}
    skipped = []
    for found in walk(source.path):
        path = prefix + found.path
        if path not in used:
            reason = found.reason or role_or_reason(path)
            skipped.append(Skipped(as_key(path), reasons.get(reason, reason)))
    return sorted(skipped)
