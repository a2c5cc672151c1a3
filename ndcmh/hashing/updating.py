"""Teaching trained hash functions new rows, in the same code space and without the old rows.

A machine's own vectors are the memory. An update adds a correction that takes the new rows to
their codes while it holds the outputs at those vectors, each as firmly as the rows it stands for.
The sum is then pruned back to a fixed number of vectors.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ndcmh.core import progress
from ndcmh.core.arrays import Flags, Floats, Matrix
from ndcmh.core.labels import Labels, Positions
from ndcmh.core.matrices import single, stack, widened
from ndcmh.core.media import view_medium
from ndcmh.errors import InvalidInputError
from ndcmh.features.views import extract
from ndcmh.hashing.blas import THREADED_ROWS, one_blas_thread
from ndcmh.hashing.codewords import with_new_classes
from ndcmh.hashing.function import HashFunction, KernelMachine
from ndcmh.hashing.landmarks import LANDMARKS, LandmarkSpace, fit_ridge
from ndcmh.hashing.model import HashModel
from ndcmh.hashing.record import TrainingRecord, class_names, learned_codes
from ndcmh.hashing.shrinking import Pruner, Summary

LEAST_MEMORY = 500  # vectors that a model may grow to, however small its updates
MEMORY_CHUNKS = 3
FRESH_FAVOUR = 3.0  # new rows are about to be indexed, and their own vectors encode them best
LEAST_TRIAL_ROWS = 10
WORTH_REENCODING = 0.05


class Trial(NamedTuple):
    """The share of `rows` held-out new items whose code is nearest to a class of their own."""

    rows: int
    before: float
    after: float

    @property
    def reencode(self) -> bool:
        """Whether the gain is large enough to pay for indexing again, and is not noise."""
        return self.after - self.before > max(WORTH_REENCODING, self.rows**-0.5)


class Update(NamedTuple):
    """What an update brought. `trials` has the modalities that had enough labelled rows."""

    new_classes: tuple[str, ...]
    new_words: int
    trials: dict[str, Trial]


def update(
    model: HashModel,
    record: TrainingRecord,
    views: Mapping[str, Any],
    labels: Labels,
    rng: np.random.Generator,
) -> tuple[dict[str, HashFunction], TrainingRecord, Update]:
    """Return the hash functions and the record of a model that has also learned these items.

    The first columns of `labels` are the model's classes; see `classes.matched`.
    """
    if views.keys() != model.functions.keys():
        raise InvalidInputError(
            f"an update needs the model's modalities, {[*model.functions]}, but has {[*views]}"
        )
    functions, features = {}, {}
    for name, function in model.functions.items():
        functions[name], features[name] = with_new_words(name, function, views[name])
    margins = np.sum([f.margins(features[name]) for name, f in functions.items()], axis=0)
    votes, details = np.split(margins, [model.n_bits], axis=1)
    flags, classes = labels
    codebook = with_new_classes(record.codebook, flags, votes, rng)
    # An unlabelled item's views teach each other: its code is the one that they vote for.
    votes = np.where(flags.any(axis=1, keepdims=True), flags @ codebook, votes)
    codes = np.where(votes > 0, 1.0, -1.0)
    counts, trials = {}, {}
    advance = progress.stage("Updating the hash functions", len(functions))
    for name, function in functions.items():
        old, c = Summary(function.machine, record.counts[name]), record.kernels[name]["c"]
        mapped = function.feature_map(features[name])
        threads = one_blas_thread(len(old.counts) + len(codes) <= THREADED_ROWS)
        with threads, progress.listening(lambda name, total: lambda steps: None):
            if tried := trial(old, mapped, codes, flags, codebook, c, rng):
                trials[name] = tried
            machine, counts[name] = updated(old, mapped, codes, c, rng)
        functions[name] = replace(function, machine=machine)
        advance(1)
    now, before = (np.flatnonzero(book.any(axis=1)) for book in (codebook, record.codebook))
    new = tuple(classes[column] for column in np.setdiff1d(now, before))
    words = sum(f.n_features - model.functions[name].n_features for name, f in functions.items())
    learned = learned_codes(codes, [details])
    record = replace(
        record,
        codes=learned,
        class_names=class_names(classes),
        classes_are_named=not isinstance(classes, Positions),
        codebook=codebook,
        counts=counts,
    )
    return functions, record, Update(new, words, trials)


def with_new_words(name: str, function: HashFunction, view: Any) -> tuple[HashFunction, Matrix]:
    """Return `function` with a column for each new word of `view`, and the view's features."""
    if function.extractor is None or view_medium(view) == "vector":
        return function, extract(name, view, function.extractor)
    readings = function.extractor.read_all(view)
    extractor = function.extractor.extended(readings)
    features = extractor.matrix(readings)
    feature_map, machine = function.feature_map, function.machine
    if added := features.shape[1] - function.n_features:
        feature_map = replace(feature_map, scale=np.pad(feature_map.scale, (0, added), "edge"))
        machine = replace(machine, vectors=widened(machine.points, added), step=None)
    return HashFunction(extractor, feature_map, machine, function.detail), features


def corrected(
    summary: Summary, mapped: Matrix, codes: Floats, c: float, rng: np.random.Generator
) -> Summary:
    """Return the machine that also takes the `mapped` rows to their -1/+1 `codes`."""
    old, counts = summary
    fresh = np.sort(rng.permutation(len(codes))[:LANDMARKS])
    vectors, outputs = stack([old.points, mapped[fresh]]), old.margins(mapped)
    errors = np.where(outputs * codes > 1, 0, codes - outputs)  # as in the hinge loss
    weights = np.append(counts, np.ones(len(codes)))
    targets = np.pad(errors, ((len(counts), 0), (0, 0)))
    if len(fresh) == len(codes):
        change = fit_ridge(vectors, targets, old.gamma, c, weights)
    else:
        space = LandmarkSpace(stack([old.points, mapped]), vectors, old.gamma, weights)
        change = space.fit_ridge(targets, c)
    coefficients = change.coefficients + np.pad(old.coefficients, ((0, len(fresh)), (0, 0)))
    machine = KernelMachine(vectors, old.gamma, coefficients, old.intercepts + change.intercepts)
    return Summary(machine, single(np.append(counts, [len(codes) / len(fresh)] * len(fresh))))


def updated(
    summary: Summary, mapped: Matrix, codes: Floats, c: float, rng: np.random.Generator
) -> Summary:
    """Return `corrected`, pruned to a size that depends on the largest update, not their number."""
    most = max(len(summary.counts), min(max(LEAST_MEMORY, MEMORY_CHUNKS * len(codes)), LANDMARKS))
    grown = corrected(summary, mapped, codes, c, rng)
    if len(grown.counts) <= most:
        return grown
    favour = np.where(np.arange(len(grown.counts)) < len(summary.counts), 1, FRESH_FAVOUR)
    return Pruner(grown, most, favour).keep(most)


def share_placed(margins: Floats, labels: Flags, codebook: Floats) -> float:
    """Return the share of rows whose code is nearest to the codeword of one of their classes."""
    lengths = np.linalg.norm(codebook, axis=1)
    nearness = np.where(lengths > 0, np.sign(margins) @ codebook.T / lengths.clip(1e-9), -np.inf)
    return float(labels[np.arange(len(labels)), nearness.argmax(axis=1)].mean())


def trial(
    summary: Summary,
    mapped: Matrix,
    codes: Floats,
    labels: Flags,
    codebook: Floats,
    c: float,
    rng: np.random.Generator,
) -> Trial | None:
    """Update on a sample of the new rows, and compare both machines on a third as many others."""
    rows = rng.permutation(np.flatnonzero(labels.any(axis=1)))[: 2 * LEAST_MEMORY]
    held, taught = np.split(rows, [len(rows) // 4])
    if len(held) < LEAST_TRIAL_ROWS:
        return None
    after = corrected(summary, mapped[taught], codes[taught], c, rng).machine
    margins = (machine.margins(mapped[held]) for machine in (summary.machine, after))
    return Trial(len(held), *(share_placed(each, labels[held], codebook) for each in margins))
