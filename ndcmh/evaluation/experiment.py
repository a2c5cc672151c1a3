"""Training each method at each length and seed, and measuring it under each protocol."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ndcmh.core import progress
from ndcmh.core.codes import check_count, check_width
from ndcmh.datasets.dataset import Dataset, Subset
from ndcmh.errors import InvalidInputError
from ndcmh.evaluation.baselines.catalogue import BASELINES
from ndcmh.evaluation.grid import Validation
from ndcmh.evaluation.method import Method, Train, Trained, as_trained
from ndcmh.evaluation.own_methods import own_method
from ndcmh.evaluation.protocols import PAIRED, PROTOCOLS, Measured, Task, mean_of, measure
from ndcmh.evaluation.results import Evaluation, Row
from ndcmh.evaluation.split import Split
from ndcmh.hashing.estimator import NDCMH
from ndcmh.hashing.solver import TradeOffs

METHODS = ("ndcmh", *BASELINES)
# The `sample` and `text_width` of the paper's experiments.
PAPER_SAMPLE = 5000
PAPER_TEXT_WIDTH = 500


@dataclass(frozen=True)
class Settings:
    """What to evaluate, and how.

    Attributes:
        bits: The code lengths. NDCMH's codes are longer by `detail_bits`.
        methods: Names from METHODS, or your own: a function from the training items, a length and
            a seed to `Trained`, or a `Method`. By default NDCMH and the classifier.
        protocols: Names from PROTOCOLS. By default all that the labels allow.
        seeds: How many times each method is trained, with seeds from `seed` up.
        k: The cut-off of the measures at k.
        halvings: How often the query items are halved, if never-seen has no other database.
        sample: Train on this many of the non-queries, and have never-seen search the rest.
        text_width: Cut wider text features to this many principal components.
        grid: Search the paper's grid for NDCMH's trade-offs, at each length.
        studies: Also measure NDCMH's sensitivity and ablation at the first length, if NDCMH
            is among the methods and the data has labels.
    """

    bits: Sequence[int] = (8, 16, 32)
    detail_bits: int = 0
    methods: Sequence[str | Method | Train] | None = None
    protocols: Sequence[str] | None = None
    seeds: int = 3
    seed: int = 0
    k: int = 50
    halvings: int = 20
    sample: int | None = None
    text_width: int | None = None
    grid: bool = False
    studies: bool = False

    def __post_init__(self) -> None:
        if not self.bits:
            raise InvalidInputError("bits must hold at least one code length")
        for n_bits in self.bits:
            check_width(check_width(n_bits) + check_count("detail_bits", self.detail_bits, 0))
        check_count("seed", self.seed, 0)
        for name in ("seeds", "k", "halvings", "sample", "text_width"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        _check_names("method", [m for m in self.methods or () if isinstance(m, str)], METHODS)
        _check_names("protocol", self.protocols or (), tuple(PROTOCOLS))


def _check_names(what: str, names: Iterable[str], known: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InvalidInputError(f"there is no {what} {unknown[0]!r}; there are {', '.join(known)}")


def evaluate(data: Dataset, settings: Settings | None = None) -> Evaluation:
    """Evaluate methods on one split of `data`. Nothing is chosen on its query items.

    Args:
        data: What `load_dataset` returns.
        settings: What to evaluate; by default `Settings()`.

    Returns:
        A row for each method, length, protocol, kind of query and direction, over all seeds.

    Raises:
        InvalidInputError: The data cannot serve the methods or protocols that were asked for.
        TrainingError: NDCMH's codes collapsed, or ignore the labels.
    """
    settings = settings or Settings()
    bits = list(dict.fromkeys(settings.bits))
    trade_offs: dict[int, TradeOffs] = {}  # by length; the grid search fills it in
    ndcmh = _ndcmh(settings.detail_bits, trade_offs)
    methods, protocols = _methods_and_protocols(data, settings, ndcmh)
    split = Split.of_dataset(data, settings.sample, settings.seed)
    if settings.text_width:
        split = split.with_text_reduced(settings.text_width, settings.seed)

    @cache
    def validation(n_bits: int) -> Validation:
        return Validation(NDCMH(n_bits), split.train.views, split.train.labels, settings.seed)

    if settings.grid and ndcmh in methods:
        for n_bits in bits:
            trade_offs[n_bits] = validation(n_bits).search()
    studies = None
    if settings.studies and ndcmh in methods and split.train.labels.any():
        studies = validation(bits[0]).studies(trade_offs.get(bits[0], TradeOffs()))

    runs = [(method, n) for method in methods for n in (bits if method.has_length else [0])]
    advance = progress.stage("Training and measuring", len(runs) * settings.seeds)
    rows, objectives = [], {}
    for method, n_bits in runs:
        with progress.silenced():
            by_task, objective = _run_seeds(method, n_bits, split, protocols, settings, advance)
        detail_bits = settings.detail_bits if method is ndcmh else 0
        code_bits = n_bits + detail_bits if method.has_length else None
        for task, seeds in by_task.items():
            means, curve = mean_of(seeds)
            deviations = _standard_deviations(seeds)
            rows.append(Row(method.name, code_bits, detail_bits, *task, means, deviations, curve))
        if objective and by_task:
            objectives[f"{method.name}, {code_bits} bits"] = objective
    if not rows:
        raise InvalidInputError(f"{methods[0].name} learns no codes; choose another protocol")
    chosen = {n_bits: weights._asdict() for n_bits, weights in trade_offs.items()}
    return Evaluation(_describe_set_up(data, split, settings), rows, objectives, chosen, studies)


def _ndcmh(detail_bits: int, trade_offs: dict[int, TradeOffs]) -> Method:
    """Return NDCMH as a method. It looks up `trade_offs`, by length, each time that it trains."""

    def train(items: Subset, n_bits: int, seed: int) -> Trained:
        weights = trade_offs.get(n_bits, TradeOffs())
        model = NDCMH(n_bits, detail_bits=detail_bits, trade_offs=weights, random_state=seed)
        return as_trained(model.fit(items.views, items.labels))

    return Method("NDCMH", train, needs_labels=False)


def _methods_and_protocols(
    data: Dataset, settings: Settings, ndcmh: Method
) -> tuple[list[Method], list[str]]:
    has_labels = data.train.labels.any(axis=0).sum() > 1 and data.query.labels.any()
    names = settings.methods or (["ndcmh", "classifier"] if has_labels else ["ndcmh"])
    known = {"ndcmh": ndcmh, **BASELINES}
    methods = [known[m] if isinstance(m, str) else own_method(m) for m in dict.fromkeys(names)]
    if len({method.name for method in methods}) < len(methods):
        raise InvalidInputError(f"each method needs a name of its own: {[m.name for m in methods]}")
    protocols = list(dict.fromkeys(settings.protocols or (PROTOCOLS if has_labels else [PAIRED])))
    needing = [m.name for m in methods if m.needs_labels] + [p for p in protocols if p != PAIRED]
    if needing and not has_labels:
        raise InvalidInputError(
            f"{needing[0]} needs labelled queries, and training items of two or more classes; "
            "name the labels with --labels"
        )
    return methods, protocols


def _run_seeds(
    method: Method,
    n_bits: int,
    split: Split,
    protocols: Sequence[str],
    settings: Settings,
    advance: Callable[[int], None],
) -> tuple[dict[Task, list[Measured]], list[float]]:
    """Return each task's figures with each seed, and the last seed's objective."""
    by_task: dict[Task, list[Measured]] = defaultdict(list)
    for seed in range(settings.seed, settings.seed + settings.seeds):
        start = time.perf_counter()
        trained = method.train(split.train, n_bits, seed)
        timing = {"training_s": time.perf_counter() - start}
        for task, found in measure(trained, split, protocols, settings.k, settings.halvings):
            by_task[task].append(found._replace(figures=found.figures | timing))
        advance(1)
    return by_task, list(trained.objective)


def _standard_deviations(runs: Sequence[Measured]) -> dict[str, float]:
    if len(runs) < 2:
        return {}
    return {
        name: float(np.std([run.figures[name] for run in runs], ddof=1)) for name in runs[0].figures
    }


def _describe_set_up(data: Dataset, split: Split, settings: Settings) -> dict[str, object]:
    return {
        "features": {name: view.shape[1] for name, view in split.train.views.items()},
        "classes": len(data.classes),
        "split": data.split_source,
        "reading": data.notes,
        "leaked_items": split.n_leaked,
        "training_items": len(split.train),
        "queries": len(split.queries),
        "database_items": len(split.database or ()),
        "halvings": 0 if split.database else settings.halvings,
        "seeds": list(range(settings.seed, settings.seed + settings.seeds)),
        "k": settings.k,
    }
