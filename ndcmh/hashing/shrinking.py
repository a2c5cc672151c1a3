"""Fitting a model into a size budget, with narrower numbers and then fewer support vectors."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from ndcmh.core.arrays import Floats
from ndcmh.core.matrices import as_float32, dense, scale_columns, values, with_values
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.hash_function import KernelFunction, KernelMachine
from ndcmh.hashing.model_file import ModelFile
from ndcmh.hashing.pruning import CountedMachine, Pruner
from ndcmh.hashing.training_record import TrainingRecord

MIN_VECTORS = 16
HEADER_ALLOWANCE_BYTES = 256  # by which the new version's header may be longer
BYTES_PER_SPARSE_VALUE = 5  # an int8, and its int32 column


def quantise(machine: KernelMachine) -> KernelMachine:
    """Return `machine` with a byte for each coordinate, and two for each coefficient."""
    step = as_float32(dense(abs(machine.support_vectors).max(axis=0)).ravel() / 127)
    step[step == 0] = 1
    steps = scale_columns(machine.support_vectors, 1 / step)
    return replace(
        machine,
        vectors=with_values(steps, np.rint(values(steps)).astype(np.int8)),
        step=step,
        coefficients=machine.coefficients.astype(np.float16),
    )


def shrink(
    functions: Mapping[str, KernelFunction], record: TrainingRecord, excess_bytes: int
) -> tuple[dict[str, KernelFunction], TrainingRecord]:
    """Return hash functions that are smaller by `excess_bytes` or more, and their record.

    The modalities share the cut in proportion to what each could give up.

    Raises:
        InvalidInputError: They cannot be made that small.
    """
    sizes = {name: _size_bytes(name, f, f.machine) for name, f in functions.items()}
    floors = {
        name: min(sizes[name], _size_bytes(name, f, _smallest_machine(f.machine)))
        for name, f in functions.items()
    }
    reducible = {name: sizes[name] - floors[name] for name in functions}
    spare = sum(reducible.values()) - excess_bytes - HEADER_ALLOWANCE_BYTES
    if spare < 0:
        raise InvalidInputError(
            f"the size budget is {-spare:,} bytes too small: the vocabulary, the feature "
            "settings, the basis and the detail bits cannot shrink. Raise it, or train with fewer "
            "bits"
        )
    smaller, counts = dict(functions), dict(record.counts)
    # The smallest goes first, and the later ones share whatever it leaves unused.
    for name in sorted(reducible, key=reducible.__getitem__):
        allowed = floors[name] + spare * reducible[name] // (sum(reducible.values()) or 1)
        del reducible[name]
        function = functions[name]
        if sizes[name] > allowed:
            machine, counts[name] = _shrink_machine(name, function, counts[name], allowed)
            smaller[name] = replace(function, machine=machine)
        spare -= _size_bytes(name, function, smaller[name].machine) - floors[name]
    return smaller, replace(record, counts=counts)


def _size_bytes(name: str, function: KernelFunction, machine: KernelMachine) -> int:
    """Return the bytes that a modality would take in a model file if it had this `machine`."""
    parts = {name: replace(function, machine=machine)}
    return len(ModelFile.of({"code_space": ""}, parts).to_bytes())


def _smallest_machine(machine: KernelMachine) -> KernelMachine:
    """Return a machine of the size below which none is shrunk. It is only for measuring."""
    machine = quantise(machine)
    return replace(
        machine,
        vectors=machine.vectors[:MIN_VECTORS],
        coefficients=machine.coefficients[:MIN_VECTORS],
    )


def _shrink_machine(
    name: str, function: KernelFunction, counts: Floats, allowed_bytes: int
) -> CountedMachine:
    """Quantise a modality's machine, and then prune it until it takes at most `allowed_bytes`."""
    original = CountedMachine(function.machine, counts)
    machine = quantise(function.machine)
    pruner = None
    while len(counts) > 1:
        excess_bytes = _size_bytes(name, function, machine) - allowed_bytes
        if excess_bytes <= 0:
            break
        n_vectors = max(1, int(len(counts) - excess_bytes / _bytes_per_vector(machine)))
        if pruner is None:
            pruner = Pruner(original, n_vectors)
        pruned, counts = pruner.keep(n_vectors)
        machine = quantise(pruned)
    return CountedMachine(machine, counts)


def _bytes_per_vector(machine: KernelMachine) -> float:
    vectors = machine.vectors
    stored = vectors.nnz * BYTES_PER_SPARSE_VALUE if sparse.issparse(vectors) else vectors.nbytes
    return float((stored + machine.coefficients.nbytes) / len(machine.coefficients))
