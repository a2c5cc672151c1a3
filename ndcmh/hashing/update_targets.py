"""What an update teaches the machines, and how new classes get their place in the code space."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ndcmh.core.arrays import Flags, Floats
from ndcmh.hashing.basis import Basis
from ndcmh.hashing.codewords import farthest_codeword, with_new_classes
from ndcmh.hashing.hash_function import KernelFunction
from ndcmh.hashing.score_function import ScoreFunction
from ndcmh.hashing.score_training import target_codes


class UpdateTargets(NamedTuple):
    """The start of an update.

    Attributes:
        functions: By modality, with an output for every class that needs one.
        codebook: (n_classes, outputs), with the new classes.
        targets: (n, outputs), which the machines should give the new items.
        codes: The new items' (n, n_bits) learned codes.
    """

    functions: dict[str, KernelFunction]
    codebook: Floats
    targets: Floats
    codes: Floats


def update_targets(
    functions: Mapping[str, KernelFunction],
    outputs: Mapping[str, Floats],
    labels: Flags,
    codebook: Floats,
    rng: np.random.Generator,
) -> UpdateTargets:
    """Return the targets of new items, given their `outputs` under each of the `functions`.

    A labelled item's targets come from its classes. An unlabelled one takes its views' vote.
    """
    scoring = {name: f for name, f in functions.items() if isinstance(f, ScoreFunction)}
    if scoring:
        return _score_targets(scoring, outputs, labels, codebook, rng)
    votes = np.sum([*outputs.values()], axis=0)
    codebook = with_new_classes(codebook, labels, votes, rng)
    votes = np.where(labels.any(axis=1, keepdims=True), labels @ codebook, votes)
    codes = np.where(votes > 0, 1.0, -1.0)
    return UpdateTargets(dict(functions), codebook, codes, codes)


def _score_targets(
    functions: Mapping[str, ScoreFunction],
    outputs: Mapping[str, Floats],
    labels: Flags,
    codebook: Floats,
    rng: np.random.Generator,
) -> UpdateTargets:
    votes = np.mean([f.calibration.expected(outputs[name]) for name, f in functions.items()], 0)
    codebook = np.pad(codebook, ((0, labels.shape[1] - len(codebook)), (0, 0)))
    new = np.flatnonzero(labels.any(axis=0) & ~codebook.any(axis=1))
    if len(new):
        basis = _with_further_axes(next(iter(functions.values())).score_basis, codebook, new, rng)
        functions = {name: _with_further_outputs(f, basis) for name, f in functions.items()}
        votes = np.pad(votes, ((0, 0), (0, len(new))))
        codebook = np.pad(codebook, ((0, 0), (0, len(new))))
        codebook[new, -len(new) :] = np.eye(len(new))
    targets = np.where(labels.any(axis=1, keepdims=True), labels @ codebook, votes)
    codes = target_codes(functions.values(), targets)
    return UpdateTargets(dict(functions), codebook, targets, codes)


def _with_further_axes(
    basis: Basis, codebook: Floats, new: np.ndarray, rng: np.random.Generator
) -> Basis:
    """Give each `new` class a column whose signs are far from those of every other class.

    The old columns stay, so a stored code keeps its meaning, and has about 0 for a new class.
    """
    weights = codebook[codebook.any(axis=1)] @ basis.rows.T.astype(np.float32)
    usual_weight = np.median(np.sqrt(np.square(weights).mean(axis=1)))
    codewords = np.sign(weights)
    for _ in new:
        codewords = np.vstack([codewords, farthest_codeword(codewords, rng)])
    columns = (usual_weight * codewords[len(weights) :].T).astype(basis.rows.dtype)
    return Basis(np.pad(basis.mean, (0, len(new))), np.hstack([basis.rows, columns]))


def _with_further_outputs(function: ScoreFunction, basis: Basis) -> ScoreFunction:
    """Return `function` with the wider `basis`. Its further outputs are 0 for every item."""
    count = len(basis.mean) - len(function.score_basis.mean)
    machine = replace(
        function.machine,
        coefficients=np.pad(function.machine.coefficients, ((0, 0), (0, count))),
        intercepts=np.pad(function.machine.intercepts, (0, count)),
    )
    calibration = function.calibration.with_further_outputs(count)
    return replace(function, machine=machine, calibration=calibration, score_basis=basis)
