"""Trying trade-offs on held-out training rows: search, sensitivity and ablation."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone

from ndcmh import progress
from ndcmh.datasets.dataset import QUERY, TRAIN, Subset
from ndcmh.datasets.splits import stratified_sides
from ndcmh.errors import InvalidInputError, TrainingError
from ndcmh.evaluation.method import PLAIN, WEIGHTED, as_trained, without_progress
from ndcmh.evaluation.protocols import NEVER_SEEN, measure
from ndcmh.evaluation.split import Split
from ndcmh.features.views import count_rows
from ndcmh.hashing.estimator import NDCMH
from ndcmh.hashing.solver import TradeOffs
from ndcmh.hashing.tuning import KernelSettings
from ndcmh.labels import as_labels

GRID = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)  # the paper's, for each of the four below
SEARCHED = ("classification", "quantisation", "graph", "ridge")
ABLATED = ("factorisation", "graph", "quantisation", "classification")
VALIDATION_SHARE, MOST_ROWS, HALVINGS = 0.25, 4000, 6
LEAST_GAIN = 0.003  # of MAP; less is the noise of the validation rows


class Validation:
    """Scores trade-offs by weighted never-seen MAP on a quarter of the training rows.

    Features are extracted and kernels are chosen once, so a trial costs only codes and SVMs.
    """

    def __init__(self, estimator: NDCMH, views: Mapping[str, Any], labels: Any, seed: int) -> None:
        flags, n_rows = as_labels([] if labels is None else labels).matrix, count_rows(views)
        if len(flags) != n_rows or not flags.any():
            raise InvalidInputError(f"trying trade-offs needs labels for the {n_rows} items")
        indexable = {name: _indexable(view) for name, view in views.items()}
        items = Subset(indexable, flags, [""] * n_rows)
        items = items.take(np.sort(np.random.default_rng(seed).permutation(n_rows)[:MOST_ROWS]))
        sides = stratified_sides(items.labels, seed, share=VALIDATION_SHARE)
        train, query = (items.take(np.flatnonzero(sides == side)) for side in (TRAIN, QUERY))
        self.split = Split.of(train, query, chosen=estimator.features)
        self.start: TradeOffs = estimator.trade_offs
        self.model = clone(estimator).set_params(features=None, random_state=seed, detail_bits=0)
        tuned = self._fit(TradeOffs()).kernels_
        self.kernels = {name: KernelSettings(*kernel[:4]) for name, kernel in tuned.items()}
        self.model.set_params(kernel=self.kernels)
        self.map = cache(self._map)

    def _fit(self, trade_offs: TradeOffs, labelled: bool = True, **changes: Any) -> NDCMH:
        model: NDCMH = clone(self.model).set_params(trade_offs=trade_offs, **changes)
        with without_progress(), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the real fit gives its own
            return model.fit(self.split.train.views, self.split.train.labels if labelled else None)

    def _map(self, trade_offs: TradeOffs, kind: str = WEIGHTED, **changes: Any) -> float | None:
        """Return the mean over all directions, or None if training refuses the codes."""
        try:
            trained = as_trained(self._fit(trade_offs, **changes))
        except TrainingError:
            return None
        trained = replace(trained, ask={kind: trained.ask[kind]}, encode_jointly=None)
        tasks = measure(trained, self.split, [NEVER_SEEN], halvings=HALVINGS)
        return float(np.mean([found.figures["map"] for _, found in tasks]))

    def _tried(self, stage: str, trials: list[TradeOffs]) -> list[float | None]:
        advance, found = progress.stage(stage, len(trials)), []
        for trial in trials:
            found.append(self.map(trial))
            advance(1)
        return found

    def sweep(self, name: str, around: TradeOffs) -> list[float | None]:
        """Return the MAP at each value of GRID for one trade-off."""
        return self._tried(f"Varying {name}", [around._replace(**{name: v}) for v in GRID])

    def ablation(self, whole: TradeOffs) -> dict[str, float | None]:
        """Return the MAP of the whole method, without each term, and without other parts."""
        trials = {"whole method": whole}
        trials |= {f"no {name} term": whole._replace(**{name: 0.0}) for name in ABLATED}
        found = dict(zip(trials, self._tried("Leaving out terms", [*trials.values()]), strict=True))
        hinge = {name: kernel._replace(loss="hinge") for name, kernel in self.kernels.items()}
        return found | {
            "the paper's hinge loss": self._map(whole, kernel=hinge),
            "plain queries": self._map(whole, PLAIN),
            "no labels": self._map(whole, labelled=False),
        }

    def search(self) -> TradeOffs:
        """Sweep one trade-off at a time, and move only for a clear gain."""
        best = self.start
        for name in SEARCHED:
            found = [value or 0.0 for value in self.sweep(name, best)]
            if max(found) > (self.map(best) or 0.0) + LEAST_GAIN:
                best = best._replace(**{name: GRID[int(np.argmax(found))]})
        return best


def _indexable(view: Any) -> Any:
    if hasattr(view, "tocsr"):
        return view.tocsr()
    return np.asarray(view) if hasattr(view, "shape") else list(view)


def search_grid(
    estimator: NDCMH, views: Mapping[str, Any], labels: Any, seed: int = 0
) -> TradeOffs:
    """Return the best trade-offs on the paper's grid, judged on part of these training rows.

    `views` and `labels` are as `NDCMH.fit` takes them. The estimator gives the other settings and
    the starting point, and is left as it is. The search takes about 21 small fits.
    """
    return Validation(estimator, views, labels, seed).search()
