"""Trying trade-offs on held-out training rows: search, sensitivity and ablation."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone

from ndcmh.core import progress
from ndcmh.core.labels import as_labels
from ndcmh.datasets.dataset import QUERY, TRAIN, Subset
from ndcmh.datasets.splits import stratified_sides
from ndcmh.errors import InvalidInputError, TrainingError
from ndcmh.evaluation.method import PLAIN, WEIGHTED, as_trained, without_progress
from ndcmh.evaluation.protocols import NEVER_SEEN, measure
from ndcmh.evaluation.results import Studies, Trial
from ndcmh.evaluation.split import Split
from ndcmh.features.views import count_rows
from ndcmh.hashing.estimator import NDCMH
from ndcmh.hashing.function import FeatureMap
from ndcmh.hashing.graph import neighbour_graph
from ndcmh.hashing.learning import build_problem
from ndcmh.hashing.solver import TradeOffs, solve
from ndcmh.hashing.tuning import KernelSettings

GRID = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)  # the paper's, for each of the four below
SEARCHED = ("classification", "quantisation", "graph", "ridge")
ABLATED = ("factorisation", "graph", "quantisation", "classification")
UNTRAINED = TradeOffs(factorisation=0.0, graph=0.0, classification=0.0)  # no term moves a bit
VALIDATION_SHARE, MOST_ROWS, HALVINGS = 0.25, 4000, 6
LEAST_GAIN = 0.003  # of MAP; less is the noise of the validation rows


class Validation:
    """Scores trade-offs by weighted never-seen MAP on a quarter of the training rows.

    Features are extracted and kernels are chosen once, so a trial costs only codes and SVMs.
    Trade-offs that move no bit of the starting codes give the same SVMs, which are fitted once.
    """

    def __init__(self, estimator: NDCMH, views: Mapping[str, Any], labels: Any, seed: int) -> None:
        self.split = _held_out(views, labels, estimator, seed)
        self.start: TradeOffs = estimator.trade_offs
        self.model = clone(estimator).set_params(features=None, random_state=seed, detail_bits=0)
        untrained = self._fit(UNTRAINED)
        self.starting_codes, tuned = untrained.codes_, untrained.kernels_
        self.kernels = {name: KernelSettings(*kernel[:4]) for name, kernel in tuned.items()}
        self.model.set_params(kernel=self.kernels)
        self._measured = cache(self._trial)
        views = self.split.train.views
        self.mapped = [FeatureMap.fit("plain", view)(view) for view in views.values()]
        rng = np.random.default_rng(seed)
        self.graphs = [neighbour_graph(x, estimator.n_neighbours, rng) for x in self.mapped]

    def trial(self, trade_offs: TradeOffs) -> Trial:
        """Return what a fit with these trade-offs gives."""
        labels, n_bits = self.split.train.labels, self.model.n_bits
        start = 2.0 * np.unpackbits(self.starting_codes, axis=1, count=n_bits) - 1
        problem = build_problem(self.mapped, labels, n_bits, trade_offs, self.graphs)
        is_still = np.array_equal(solve(problem, start, self.model.max_iter)[0].codes, start)
        return self._measured(UNTRAINED if is_still else trade_offs)

    def _fit(self, trade_offs: TradeOffs, labelled: bool = True, **changes: Any) -> NDCMH:
        model: NDCMH = clone(self.model).set_params(trade_offs=trade_offs, **changes)
        with without_progress(), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the real fit gives its own
            return model.fit(self.split.train.views, self.split.train.labels if labelled else None)

    def _trial(self, trade_offs: TradeOffs, kind: str = WEIGHTED, **changes: Any) -> Trial:
        try:
            model = self._fit(trade_offs, **changes)
        except TrainingError:
            return Trial(None, None)
        trained = as_trained(model)
        trained = replace(trained, ask={kind: trained.ask[kind]}, encode_jointly=None)
        tasks = measure(trained, self.split, [NEVER_SEEN], halvings=HALVINGS)
        moved = np.bitwise_count(model.codes_ ^ self.starting_codes).sum(axis=1).mean()
        mean = np.mean([found.figures["map"] for _, found in tasks])
        return Trial(float(mean), float(moved / model.n_bits))

    def _tried(self, stage: str, settings: list[TradeOffs]) -> list[Trial]:
        advance, found = progress.stage(stage, len(settings)), []
        for trade_offs in settings:
            found.append(self.trial(trade_offs))
            advance(1)
        return found

    def _sweep(self, name: str, around: TradeOffs) -> list[Trial]:
        return self._tried(f"Varying {name}", [around._replace(**{name: v}) for v in GRID])

    def _ablation(self, whole: TradeOffs) -> dict[str, Trial]:
        terms = {"whole method": whole, "starting codes alone": UNTRAINED}
        terms |= {f"no {name} term": whole._replace(**{name: 0.0}) for name in ABLATED}
        found = dict(zip(terms, self._tried("Leaving out terms", [*terms.values()]), strict=True))
        hinge = {name: kernel._replace(loss="hinge") for name, kernel in self.kernels.items()}
        return found | {
            "the paper's hinge loss": replace(self._trial(whole, kernel=hinge), moved=None),
            "plain queries": replace(self._trial(whole, PLAIN), moved=None),
            "no labels": replace(self._trial(whole, labelled=False), moved=None),
        }

    def studies(self, around: TradeOffs) -> Studies:
        """Vary each trade-off over GRID, and leave out each part of the method."""
        sweeps = {name: self._sweep(name, around) for name in TradeOffs._fields}
        return Studies(self.model.n_bits, GRID, sweeps, self._ablation(around))

    def search(self) -> TradeOffs:
        """Sweep one trade-off at a time, and move only for a clear gain."""
        best = self.start
        for name in SEARCHED:
            found = [trial.map or 0.0 for trial in self._sweep(name, best)]
            if max(found) > (self.trial(best).map or 0.0) + LEAST_GAIN:
                best = best._replace(**{name: GRID[int(np.argmax(found))]})
        return best


def _held_out(views: Mapping[str, Any], labels: Any, estimator: NDCMH, seed: int) -> Split:
    flags, n_rows = as_labels([] if labels is None else labels).matrix, count_rows(views)
    if len(flags) != n_rows or not flags.any():
        raise InvalidInputError(f"trying trade-offs needs labels for the {n_rows} items")
    items = Subset({name: _indexable(view) for name, view in views.items()}, flags, [""] * n_rows)
    items = items.take(np.sort(np.random.default_rng(seed).permutation(n_rows)[:MOST_ROWS]))
    sides = stratified_sides(items.labels, seed, share=VALIDATION_SHARE)
    train, query = (items.take(np.flatnonzero(sides == side)) for side in (TRAIN, QUERY))
    return Split.of(train, query, chosen=estimator.features)


def _indexable(view: Any) -> Any:
    if hasattr(view, "tocsr"):
        return view.tocsr()
    return np.asarray(view) if hasattr(view, "shape") else list(view)


def search_grid(
    estimator: NDCMH, views: Mapping[str, Any], labels: Any, seed: int = 0
) -> TradeOffs:
    """Return the best trade-offs on the paper's grid, judged on part of these training rows.

    `views` and `labels` are as `NDCMH.fit` takes them. The estimator gives the other settings and
    the starting point, and is left as it is. The search takes at most 21 small fits.
    """
    return Validation(estimator, views, labels, seed).search()
