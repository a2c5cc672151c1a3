"""The steps of a fit: learn the codes, then the hash functions that reproduce them."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ndcmh.core import progress
from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.labels import Labels, Positions
from ndcmh.errors import TrainingError
from ndcmh.features.extractor import Extractor
from ndcmh.hashing.cca import detail_projections
from ndcmh.hashing.code_learning import CodeLearner, check_codes
from ndcmh.hashing.codewords import fit_codebook
from ndcmh.hashing.hash_function import FeatureMap, HashFunction
from ndcmh.hashing.pruning import CountedMachine
from ndcmh.hashing.solver import TradeOffs
from ndcmh.hashing.svm import MAX_EXACT_ROWS, fit_machine, is_exact
from ndcmh.hashing.training_record import TrainingRecord, pack_class_names, pack_learned_codes
from ndcmh.hashing.tuning import SQUARED_HINGE, KernelSettings, TunedKernel, beats_chance, tune

CHECKED_ROWS = 500  # on which the SVMs must give more than one code
_CALLER_OF_FIT = 4  # the stack level to which a warning is attributed


class TrainingSettings(NamedTuple):
    """The checked arguments of `NDCMH`, with kernel settings for every modality."""

    n_bits: int
    detail_bits: int
    trade_offs: TradeOffs
    n_neighbours: int
    max_iter: int
    kernels: Mapping[str, KernelSettings]


def train(
    extractors: Mapping[str, Extractor | None],
    features: Mapping[str, Matrix],
    labels: Labels,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> tuple[dict[str, HashFunction], TrainingRecord]:
    """Return each modality's hash functions, and the record that updates will need.

    Args:
        extractors: By modality, what made its features; None if they were given as vectors.
        features: By modality, an (n, d) matrix.
        labels: A row for each of the n items.
        settings: The estimator's settings.
        rng: The source of every random choice.

    Raises:
        TrainingError: The codes collapsed, or ignore the labels.
    """
    codes, objective = _learn_codes(features, labels, settings, rng)

    kernels, mapped, counts, functions = {}, {}, {}, {}
    for name, matrix in features.items():
        kernels[name] = _choose_kernel(name, matrix, codes, settings.kernels[name], rng)
        feature_map = FeatureMap.fit(kernels[name].feature_map, matrix)
        mapped[name] = feature_map(matrix)
        machine, counts[name] = _fit_svms(name, mapped[name], codes, kernels[name], rng)
        functions[name] = HashFunction(extractors[name], feature_map, machine)

    detail_margins = np.zeros((len(codes), settings.detail_bits), np.float32)
    if settings.detail_bits:
        details = detail_projections([*mapped.values()], settings.detail_bits, rng)
        for name, detail in zip(mapped, details, strict=True):
            functions[name] = replace(functions[name], detail=detail)
            detail_margins += detail(mapped[name])

    return functions, TrainingRecord(
        codes=pack_learned_codes(codes, detail_margins),
        class_names=pack_class_names(labels.classes),
        codebook=fit_codebook(labels.matrix, codes),
        counts=counts,
        kernels={name: kernel._asdict() for name, kernel in kernels.items()},
        objective=np.array(objective),
        trade_offs={name: float(value) for name, value in settings.trade_offs._asdict().items()},
        n_neighbours=int(settings.n_neighbours),
        max_iter=int(settings.max_iter),
        classes_are_named=not isinstance(labels.classes, Positions),
    )


def _learn_codes(
    features: Mapping[str, Matrix],
    labels: Labels,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> tuple[Floats, list[float]]:
    advance = progress.stage("Learning the codes", 2)
    views = list(features.values())
    learner = CodeLearner(views, labels.matrix, settings.n_bits, settings.n_neighbours, rng)
    advance(1)
    codes, objective = learner.learn(settings.trade_offs, settings.max_iter)
    check_codes(codes, learner.start, labels.matrix, rng)
    advance(1)
    return codes, objective


def _choose_kernel(
    name: str, features: Matrix, codes: Floats, given: KernelSettings, rng: np.random.Generator
) -> TunedKernel:
    advance = progress.stage(f"Choosing the {name} kernel", 1)
    kernel = tune(features, codes, given, rng)
    if kernel.agreement is not None and not beats_chance(kernel.agreement, len(codes)):
        warnings.warn(
            f"the {name} features predict the codes of held-out items no better than chance; "
            "check that rows and labels line up, or give more items",
            stacklevel=_CALLER_OF_FIT,
        )
    advance(1)
    return kernel


def _fit_svms(
    name: str, mapped: Matrix, codes: Floats, kernel: TunedKernel, rng: np.random.Generator
) -> CountedMachine:
    exact = is_exact(codes, kernel.loss)
    if not exact and kernel.loss != SQUARED_HINGE:
        warnings.warn(
            f"the {name} SVMs use the squared hinge loss: the hinge loss that was asked for takes "
            f"at most {MAX_EXACT_ROWS:,} items",
            stacklevel=_CALLER_OF_FIT,
        )
    machine = fit_machine(mapped, codes, kernel.gamma, kernel.c, rng, kernel.loss)
    sample = rng.permutation(len(codes))[:CHECKED_ROWS]
    bits = machine.margins(mapped[sample]) > 0
    if (bits == bits[0]).all():
        raise TrainingError(
            f"the SVMs give every {name} item the same code with {kernel}; check that its rows "
            "and the labels line up, and leave `kernel` unset so that it is chosen from them"
        )
    n_vectors = len(machine.coefficients)
    rows_per_vector = 1 if exact else len(codes) / n_vectors
    return CountedMachine(machine, np.full(n_vectors, rows_per_vector, np.float32))
