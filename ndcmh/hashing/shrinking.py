"""Making a kernel machine smaller: fewer vectors, and narrower numbers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Floats, Ints
from ndcmh.core.matrices import dense, scale_columns, single, values, with_values
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.function import HashFunction, KernelMachine, rbf_kernel
from ndcmh.hashing.landmarks import JITTER, LandmarkSpace
from ndcmh.hashing.model_file import ModelFile

LEAST_VECTORS = 16
REFIT_C = 300.0  # nearly an interpolation, but with coefficients that float16 can hold
PANEL = 256


class Summary(NamedTuple):
    """A machine, and the number of training rows that each of its vectors stands for."""

    machine: KernelMachine
    counts: Floats


def choose_vectors(kernel: Floats, outputs: Floats, most: int, favour: Floats | float) -> Ints:
    """Return the vectors that best reproduce `outputs`, the most useful first.

    This is a pivoted Cholesky factorisation whose pivot most lowers the error in the kernel's norm.
    Each vector's gain is multiplied by its `favour`.
    """
    panel, chosen = np.empty((PANEL, len(kernel)), np.float32), np.empty(most, np.int64)
    unexplained, residual = np.full(len(kernel), 1 + JITTER), outputs.copy()
    for step in range(most):
        row = step % PANEL
        if step and not row:  # one matrix product, in place of reading the panel at every step
            kernel = kernel - panel.T @ panel
        gains = np.einsum("ij,ij->i", residual, residual) * favour / unexplained.clip(JITTER)
        gains[chosen[:step]] = -1
        pivot = chosen[step] = gains.argmax()
        length = np.float32(max(unexplained[pivot], JITTER) ** 0.5)
        column = panel[row] = (kernel[pivot] - panel[:row, pivot] @ panel[:row]) / length
        residual -= np.outer(column, residual[pivot] / length)
        unexplained -= column**2
    return chosen


class Pruner:
    """Refits a machine on its most useful vectors, to give the outputs that it gives now."""

    def __init__(self, summary: Summary, most: int, favour: Floats | float = 1.0) -> None:
        self.machine, self.counts = summary
        points = self.machine.points
        self.kernel = rbf_kernel(points, points, self.machine.gamma)
        self.outputs = self.kernel @ single(self.machine.coefficients)
        self.order = choose_vectors(self.kernel, self.outputs, min(most, len(self.counts)), favour)

    def keep(self, n_vectors: int) -> Summary:
        """Return the machine with `n_vectors`. Each of the others counts for its nearest."""
        kept, points = np.sort(self.order[:n_vectors]), self.machine.points
        space = LandmarkSpace(points, points[kept], self.machine.gamma, self.counts)
        machine = space.fit_ridge(self.outputs + self.machine.intercepts, REFIT_C)
        near = self.kernel[:, kept]
        near[kept, np.arange(len(kept))] = 1 + JITTER  # ahead of any copy of itself
        return Summary(machine, single(np.bincount(near.argmax(axis=1), self.counts, len(kept))))


def narrowed(machine: KernelMachine) -> KernelMachine:
    """Return `machine` with a byte for each coordinate, and two for each coefficient."""
    step = single(dense(abs(machine.points).max(axis=0)).ravel() / 127)
    step[step == 0] = 1
    steps = scale_columns(machine.points, 1 / step)
    return replace(
        machine,
        vectors=with_values(steps, np.rint(values(steps)).astype(np.int8)),
        step=step,
        coefficients=machine.coefficients.astype(np.float16),
    )


def size_bytes(name: str, function: HashFunction) -> int:
    """Return the bytes that a modality takes in a model file."""
    return len(ModelFile.of({"code_space": ""}, {name: function}).to_bytes())


def within_budget(
    functions: Mapping[str, HashFunction], counts: Mapping[str, Floats], budget_bytes: int
) -> dict[str, Summary]:
    """Share `budget_bytes` among the modalities, in proportion to what each could give up."""
    sizes = {name: size_bytes(name, function) for name, function in functions.items()}
    summaries = {name: Summary(functions[name].machine, counts[name]) for name in functions}

    def smallest(name: str) -> int:
        machine = narrowed(functions[name].machine)
        few = {key: getattr(machine, key)[:LEAST_VECTORS] for key in ("vectors", "coefficients")}
        return min(sizes[name], _size(name, functions[name], replace(machine, **few)))

    floors = {name: smallest(name) for name in functions}
    spare = budget_bytes - sum(floors.values())
    if spare < 0:
        raise InvalidInputError(
            f"the size budget is {-spare:,} bytes too small: the vocabulary, the feature settings "
            "and the detail bits cannot shrink. Raise it, or train with fewer detail bits"
        )
    slack = {name: sizes[name] - floors[name] for name in functions}
    for name in sorted(slack, key=slack.__getitem__):
        allowed = floors[name] + spare * slack[name] // (sum(slack.values()) or 1)
        del slack[name]
        if sizes[name] > allowed:
            summaries[name] = _fitted(name, functions[name], counts[name], allowed)
        spare -= _size(name, functions[name], summaries[name].machine) - floors[name]
    return summaries


def _size(name: str, function: HashFunction, machine: KernelMachine) -> int:
    return size_bytes(name, replace(function, machine=machine))


def _fitted(name: str, function: HashFunction, counts: Floats, allowed: int) -> Summary:
    summary, pruner = Summary(narrowed(function.machine), counts), None
    while (size := _size(name, function, summary.machine)) > allowed and len(summary.counts) > 1:
        vectors = summary.machine.vectors
        stored = vectors.nnz * 5 if sparse.issparse(vectors) else vectors.nbytes
        each = (stored + summary.machine.coefficients.nbytes) / len(summary.counts)
        n_vectors = max(1, int(len(summary.counts) - (size - allowed) / each))
        pruner = pruner or Pruner(Summary(function.machine, counts), n_vectors)
        machine, merged = pruner.keep(n_vectors)
        summary = Summary(narrowed(machine), merged)
    return summary
