"""Scoring NDCMH's trade-offs on held-out training rows: grid search, sensitivity and ablation."""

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
from ndcmh.evaluation.method import PLAIN, WEIGHTED, as_trained
from ndcmh.evaluation.protocols import NEVER_SEEN, measure
from ndcmh.evaluation.results import Studies, Trial
from ndcmh.evaluation.split import Split
from ndcmh.features.views import count_rows
from ndcmh.hashing.code_learning import CodeLearner
from ndcmh.hashing.estimator import NDCMH
from ndcmh.hashing.solver import TradeOffs
from ndcmh.hashing.tuning import KernelSettings

GRID = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)  # the paper's, for each of the four below
SEARCHED = ("classification", "quantisation", "graph", "ridge")
ABLATED = ("factorisation", "graph", "quantisation", "classification")
UNTRAINED = TradeOffs(factorisation=0.0, graph=0.0, classification=0.0)  # no term moves a bit
MAX_ROWS = 4000
VALIDATION_SHARE = 0.25
HALVINGS = 6
MIN_GAIN = 0.003  # of MAP; less is the noise of the validation rows


class Validation:
    """Scores trade-offs by weighted never-seen MAP on a quarter of the training rows.

    Features are extracted and kernels are chosen once, so a trial costs only codes and SVMs.
    Trade-offs that move no bit of the starting codes give the same SVMs, which are fitted once.
    """

    def __init__(self, estimator: NDCMH, views: Mapping[str, Any], labels: Any, seed: int) -> None:
        self.split = _validation_split(views, labels, estimator, seed)
        self._model = clone(estimator).set_params(features=None, random_state=seed, detail_bits=0)
        untrained = self._fit(UNTRAINED)
        self._starting_codes = untrained.codes_
        self.kernels = {
            name: KernelSettings(kernel.feature_map, kernel.gamma, kernel.c, kernel.loss)
            for name, kernel in untrained.kernels_.items()
        }
        self._model.set_params(kernel=self.kernels)
        self._cached_score = cache(self._fit_and_score)
        # With the seed of the fits, this learner gives the codes that each of them would.
        train = self.split.train
        self._learner = CodeLearner(
            list(train.views.values()),
            train.labels,
            estimator.n_bits,
            estimator.n_neighbours,
            np.random.default_rng(seed),
        )

    def trial(self, trade_offs: TradeOffs) -> Trial:
        """Return the MAP of a fit with these trade-offs, and the share of bits that it moves."""
        codes, _ = self._learner.learn(trade_offs, self._model.max_iter)
        is_unmoved = np.array_equal(codes, self._learner.start)
        return self._cached_score(UNTRAINED if is_unmoved else trade_offs)

    def _fit(self, trade_offs: TradeOffs, labelled: bool = True, **changes: Any) -> NDCMH:
        model: NDCMH = clone(self._model).set_params(trade_offs=trade_offs, **changes)
        with progress.silenced(), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the real fit gives its own
            return model.fit(self.split.train.views, self.split.train.labels if labelled else None)

    def _fit_and_score(self, trade_offs: TradeOffs, kind: str = WEIGHTED, **changes: Any) -> Trial:
        try:
            model = self._fit(trade_offs, **changes)
        except TrainingError:
            return Trial(None, None)
        trained = as_trained(model)
        trained = replace(trained, ask={kind: trained.ask[kind]}, encode_jointly=None)
        tasks = measure(trained, self.split, [NEVER_SEEN], halvings=HALVINGS)
        moved = np.bitwise_count(model.codes_ ^ self._starting_codes).sum(axis=1).mean()
        mean = np.mean([found.figures["map"] for _, found in tasks])
        return Trial(float(mean), float(moved / model.n_bits))

    def _trials(self, stage: str, settings: list[TradeOffs]) -> list[Trial]:
        advance = progress.stage(stage, len(settings))
        found = []
        for trade_offs in settings:
            found.append(self.trial(trade_offs))
            advance(1)
        return found

    def _sweep(self, name: str, around: TradeOffs) -> list[Trial]:
        return self._trials(f"Varying {name}", [around._replace(**{name: v}) for v in GRID])

    def _ablation(self, whole: TradeOffs) -> dict[str, Trial]:
        terms = {"whole method": whole, "starting codes alone": UNTRAINED}
        terms |= {f"no {name} term": whole._replace(**{name: 0.0}) for name in ABLATED}
        found = dict(zip(terms, self._trials("Leaving out terms", [*terms.values()]), strict=True))
        hinge = {name: kernel._replace(loss="hinge") for name, kernel in self.kernels.items()}
        return found | {
            "the paper's hinge loss": replace(self._fit_and_score(whole, kernel=hinge), moved=None),
            "plain queries": replace(self._fit_and_score(whole, PLAIN), moved=None),
            "no labels": replace(self._fit_and_score(whole, labelled=False), moved=None),
        }

    def studies(self, around: TradeOffs) -> Studies:
        """Vary each trade-off over GRID, and leave out each part of the method."""
        sweeps = {name: self._sweep(name, around) for name in TradeOffs._fields}
        return Studies(self._model.n_bits, GRID, sweeps, self._ablation(around))

    def search(self) -> TradeOffs:
        """Sweep one trade-off at a time, and move only for a clear gain."""
        best: TradeOffs = self._model.trade_offs
        for name in SEARCHED:
            found = [trial.map or 0.0 for trial in self._sweep(name, best)]
            if max(found) > (self.trial(best).map or 0.0) + MIN_GAIN:
                best = best._replace(**{name: GRID[int(np.argmax(found))]})
        return best


def _validation_split(views: Mapping[str, Any], labels: Any, estimator: NDCMH, seed: int) -> Split:
    flags = as_labels([] if labels is None else labels).matrix
    n_rows = count_rows(views)
    if len(flags) != n_rows or not flags.any():
        raise InvalidInputError(f"trying trade-offs needs labels for the {n_rows} items")
    items = Subset({name: _indexable(view) for name, view in views.items()}, flags, [""] * n_rows)
    sample = np.random.default_rng(seed).permutation(n_rows)[:MAX_ROWS]
    items = items.take(np.sort(sample))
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

    Raises:
        InvalidInputError: The items are malformed, or have no labels.
    """
    return Validation(estimator, views, labels, seed).search()
