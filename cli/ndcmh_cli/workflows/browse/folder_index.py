"""Bringing a folder's index up to date: a first model from a sample, indexing, and refits."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ndcmh.client.blocking import Client, EdgeClient
from ndcmh.core import progress
from ndcmh.features import network
from ndcmh.features.two_tower import DEFAULT_ENCODER
from ndcmh.protocol.security import Credentials
from ndcmh_cli.web.activity import Activity
from ndcmh_cli.workflows.browse.data_folder import COLLECTION
from ndcmh_cli.workflows.embedding import fit_with_network
from ndcmh_cli.workflows.indexing import connect, index_entries
from ndcmh_cli.workflows.refit import refitted_model
from ndcmh_cli.workflows.rollout import roll_out
from ndcmh_cli.workflows.sync import updating
from ndcmh_cli.workflows.sync.options import SyncOptions
from ndcmh_cli.workflows.sync.reading import Reader
from ndcmh_cli.workflows.sync.run import index_paths
from ndcmh_cli.workflows.sync.summary import SyncSummary

FIRST_FITTED = 200  # items, which are embedded before anything can be searched
REFIT_AFTER_S = 180.0  # of indexing, and then twice as long each time
PAGE_WORDS = {  # for the stages that the library announces
    "Embedding image items": "Reading a first sample of the pictures",
    "Embedding text items": "Reading a first sample of the captions",
    "Reading text items": "Fitting the codes to the sample",
    updating.COMPARING: "Looking for changes",
    updating.ENCODING: "Indexing",
    updating.ENCODING_VIDEOS: "Indexing seconds of video",
}


@dataclass(frozen=True)
class Browsed:
    """A folder or manifest, how to read it, and the network asked for, if any."""

    path: Path
    options: SyncOptions
    encoder: str | None = None


class FolderIndex:
    """The one collection of a cloud that holds nothing else, and the fog node that fills it."""

    def __init__(
        self, browsed: Browsed, cloud: Client, fog: str, credentials: Credentials, told: Activity
    ) -> None:
        self._browsed = browsed
        self._cloud = cloud
        self._fog, self._credentials = fog, credentials
        self._activity = told
        self._callers_context = copy_context()  # whose listener draws the terminal's bars
        self._n_encoded = Counter[str]()  # by stage, over the passes that refits interrupt

    def update(self, on_searchable: Callable[[], object]) -> SyncSummary:
        """Index what is new or changed, and remove what is gone."""
        with connect([self._fog], self._credentials) as fog:
            with progress.listening(self._stage):
                self._ensure_model()
            fog.describe(COLLECTION)  # which returns once the node has loaded the model
            on_searchable()
            patience_s = REFIT_AFTER_S
            while True:
                summary = self._index(fog, patience_s)
                if summary.refit_advice:
                    self._refit()
                if not summary.stopped:
                    return summary
                patience_s *= 2

    def _stage(self, name: str, total: int, n_before: int = 0) -> progress.Advance:
        """Begin a stage on the terminal and on the page."""
        on_page = self._activity.begin(PAGE_WORDS.get(name, name), total, n_before)
        on_terminal = self._callers_context.run(progress.stage, name, total)

        def advance(n_steps: int) -> None:
            on_page(n_steps)
            on_terminal(n_steps)

        return advance

    def _ensure_model(self) -> None:
        """Fit a model to a sample, unless the collection has one of the network that is wanted."""
        asked = DEFAULT_ENCODER if self._browsed.encoder == "default" else self._browsed.encoder
        has_model = bool(self._cloud.catalog().default)
        if has_model and (asked is None or self._has_network(asked)):
            self._drop_leftovers()
            return
        self._stage("Reading the folder", 0)
        reader = Reader({"image": "image", "text": "text"}, self._browsed.options, SyncSummary())
        items = next(next(reader.data_sets([self._browsed.path])).parts).items
        source = asked or DEFAULT_ENCODER
        self._stage(f"Getting the network {source}, which is downloaded only once", 0)
        model = fit_with_network(items, source, most=FIRST_FITTED).model
        self._stage("Starting the model", 0)
        for collection in self._cloud.list_collections():
            self._drop(collection.name)
        self._cloud.publish_model(model, COLLECTION)
        self._drop_leftovers()

    def _has_network(self, source: str) -> bool:
        _, _, digest = network.pin(source)
        functions = self._cloud.fetch_model(COLLECTION).functions.values()
        return all(getattr(each.extractor, "digest", None) == digest for each in functions)

    def _index(self, fog: EdgeClient, patience_s: float) -> SyncSummary:
        """Take a pass over the folder. After `patience_s`, stop once a refit is advised."""
        stop, deadline = threading.Event(), time.monotonic() + patience_s

        def on_stage(name: str, total: int) -> progress.Advance:
            if name == updating.COMPARING:
                return self._stage(name, total)
            advance = self._stage(name, total, self._n_encoded[name])

            def advance_or_stop(n_steps: int) -> None:
                advance(n_steps)
                self._n_encoded[name] += n_steps
                if time.monotonic() > deadline and fog.describe(COLLECTION).refit_advice:
                    stop.set()

            return advance_or_stop

        self._activity.begin(PAGE_WORDS[updating.COMPARING])
        options = replace(self._browsed.options, collection=COLLECTION, prune=True)
        paths, addresses = [self._browsed.path], [self._fog]
        return index_paths(
            paths, addresses, self._credentials, options, on_stage=on_stage, stop=stop
        )

    def _refit(self) -> None:
        """Fit the model to what is stored. An item that cannot be had is left to the next pass."""
        self._stage("Fitting the codes to the folder", 0)
        model = refitted_model(self._cloud, COLLECTION)
        index = partial(index_entries, [self._fog], self._credentials)
        roll_out(self._cloud, COLLECTION, model, index, leave_out=lambda _: None)
        self._drop_leftovers()

    def _drop_leftovers(self) -> None:
        """Drop the collections and models that a refit has replaced, or that a killed one left."""
        current = self._cloud.describe_collection(COLLECTION)
        for collection in self._cloud.list_collections():
            if collection.uid != current.uid:
                self._drop(collection.name)
        for model in self._cloud.list_models():
            if model.version != current.model:
                self._cloud.drop_model(model.version)

    def _drop(self, name: str) -> None:
        for alias in self._cloud.describe_collection(name).aliases:
            self._cloud.set_alias(alias, None, force=True)
        self._cloud.drop_collection(name)
