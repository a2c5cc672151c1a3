"""Going on without the few items of a data set whose files cannot be read."""

from collections.abc import Mapping
from dataclasses import replace

from ndcmh.datasets.dataset import Subset
from ndcmh.datasets.skipped import Skipped, unreadable
from ndcmh.features.extractor import Extractor
from ndcmh.features.readable import readable_rows


def readable_items(
    items: Subset, extractors: Mapping[str, Extractor | None] | None, skipped: list[Skipped]
) -> Subset:
    """Return the items that can be read, with their files decoded. The rest go to `skipped`."""
    readable = readable_rows(items.views, extractors)
    skipped += [Skipped(name, unreadable(error)) for name, error in readable.failures]
    kept = items.take(readable.rows)
    return replace(kept, views=kept.views | readable.views)
