"""The items of a scenario as sizes: measured on a corpus, or drawn from plain distributions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from ndcmh.core.arrays import Ints
from ndcmh.core.codes import code_bytes
from ndcmh_sim.scenario.schema import Form, Modality, Scenario


@dataclass(frozen=True)
class Stock:
    """One modality's items in one form. Each array has a row per item."""

    medium: str
    target: str
    is_recompressed: bool
    sent_bytes: Ints
    stored_bytes: Ints
    hit_bytes: Ints  # (n, hits): the stored size of each hit
    contents: Ints  # equal where a device sends the same bytes
    queries: Ints  # equal where the cloud gets the same query
    map: float | None = None
    precision: float | None = None


class Workload(Protocol):
    """What the simulator needs to know of the items and the model."""

    @property
    def n_items(self) -> dict[str, int]: ...
    @property
    def code_bits(self) -> int: ...
    @property
    def model_bytes(self) -> int: ...
    @property
    def stock(self) -> Callable[[str, Form, int], Stock]: ...  # of a modality, with k hits


def next_modality(names: Iterable[str], modality: str) -> str:
    """Return the modality in which an item of `modality` looks for hits: the one after it."""
    listed = [*names]
    return listed[(listed.index(modality) + 1) % len(listed)]


def query_bytes(code_bits: int, *, plain: bool) -> int:
    """Return the size of a code with, unless it is plain, half a byte of weight for each bit."""
    return code_bytes(code_bits) * (1 if plain else 5)


class Assumed:
    """Items that have nothing but the sizes that a scenario gives them."""

    def __init__(self, scenario: Scenario) -> None:
        self._modalities = modalities = scenario.modalities
        self.n_items = {name: modality.items for name, modality in modalities.items()}
        self.code_bits = scenario.model.bits + scenario.model.detail_bits
        self.model_bytes = round(sum(modality.model_size for modality in modalities.values()))
        self.stock = cache(self._stock)

    def _stock(self, modality: str, form: Form, k: int) -> Stock:
        given, target = self._modalities[modality], next_modality(self._modalities, modality)
        raw, found = _sizes(given), _sizes(self._modalities[target])
        sent = {
            "raw": raw,
            "recompressed": np.ceil(raw * given.recompressed),
            "features": given.features,
            "codes": query_bytes(self.code_bits, plain=form.plain),
        }[form.send]
        rows, n_hits = np.arange(len(raw)), min(k, len(found))
        # An item's hits are a window on a shuffled ring, which takes no memory at any k.
        ring = np.resize(np.random.default_rng(0).permutation(found), len(raw) + n_hits - 1)
        return Stock(
            medium=modality,
            target=target,
            is_recompressed=form.send == "recompressed" and given.recompressed < 1,
            sent_bytes=np.broadcast_to(sent, len(raw)).astype(np.int64),
            stored_bytes=raw,
            hit_bytes=sliding_window_view(ring, n_hits),
            contents=rows,
            queries=rows,
        )


def _sizes(modality: Modality) -> Ints:
    """Return evenly spaced quantiles, whose mean is the given size however few they are."""
    levels = (np.arange(modality.items) + 0.5) / modality.items
    shape = {
        "fixed": np.ones_like(levels),
        "exponential": -np.log1p(-levels),
        "lognormal": np.exp(modality.sigma * ndtri(levels)),
    }[modality.distribution]
    return np.asarray((shape / shape.mean() * modality.size).round().clip(1), np.int64)
