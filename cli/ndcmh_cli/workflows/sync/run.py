"""index_paths: bringing a collection up to date with folders, files and manifests."""

import threading
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from ndcmh.core import progress
from ndcmh.protocol.security import Credentials
from ndcmh_cli.workflows.indexing import connect, send_entries
from ndcmh_cli.workflows.sync.file_cache import FileCache
from ndcmh_cli.workflows.sync.options import SyncOptions
from ndcmh_cli.workflows.sync.pruning import Pruner
from ndcmh_cli.workflows.sync.reading import Reader
from ndcmh_cli.workflows.sync.rows import RowMaker
from ndcmh_cli.workflows.sync.stored import StoredRows
from ndcmh_cli.workflows.sync.summary import SyncSummary
from ndcmh_cli.workflows.sync.updating import Updater

LISTING = "Listing files"


def index_paths(
    paths: Sequence[Path],
    addresses: Sequence[str],
    credentials: Credentials | None = None,
    options: SyncOptions | None = None,
    *,
    on_stage: progress.Listener = progress.stage,
    stop: threading.Event | None = None,
) -> SyncSummary:
    """Encode and store what is new or changed in some data. Any thread may call it.

    Args:
        paths: Folders, single pictures, videos or sounds, manifests, or any other layout.
        addresses: The fog nodes. If one fails, the others take its share.
        credentials: What to present to them.
        options: The collection, whether to prune, and the rest.
        on_stage: Called with the name and the total of each stage, which is 0 if unknown. It
            returns a function that is then called with each number of steps done. The stages
            count files and items, except ENCODING_VIDEOS of `updating`, which counts seconds.
        stop: Once it is set, the batches on their way are awaited, and nothing is removed.

    Raises:
        InvalidInputError: The only path cannot be read, holds no items, or has a view that the fog
            does not encode. Of several paths, such a one is among the summary's failures.
        NdcmhError: The fog or the cloud failed. What was stored until then stays.
    """
    credentials, options = credentials or Credentials(), options or SyncOptions()
    stop = stop or threading.Event()
    collection, store_items = options.collection, options.keep == "items"
    send = partial(
        send_entries, addresses, credentials, collection, store_items=store_items, **options.client
    )
    with connect(addresses, credentials, **options.client) as fog, closing(FileCache()) as cache:
        before = fog.describe(collection)
        summary = SyncSummary(collection=before.collection)
        reader = Reader(before.modalities, options, summary)
        stored = StoredRows(fog, collection)
        updater = Updater(stored, RowMaker(before.modalities, cache), send, options, summary, stop)
        data_sets = []
        on_stage(LISTING, 0)
        for data in reader.data_sets(paths):
            if stop.is_set():
                break
            data_sets.append(data)
            updater.update(reader.items(data, updater.seen), data.n_items, on_stage)
        pruner = Pruner(stored, data_sets, updater.seen, updater.moves, options)
        if pruner.is_worth_scanning():
            for modality in dict.fromkeys(options.modalities or before.modalities):
                if before.counts.get(modality):
                    pruner.scan(modality, stop)
        summary.stopped = stop.is_set()
        if not summary.stopped:
            pruner.finish(summary)
        summary.refit_advice = fog.describe(collection).refit_advice
    return summary
