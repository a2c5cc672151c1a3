"""Discrete descent: the code b of -1/+1 that makes b G b - 2 b c small, for each row c.

This is the paper's code step, for new items and a fixed basis. The search is chaotic: a change in
the last digit may lead to another code that is just as good. So every matrix product is of
numbers on a grid, coarse enough that float32 adds them exactly. An item's code then does not
depend on its batch, the number of threads or the processor.
"""

import numpy as np

from ndcmh.core.arrays import Floats
from ndcmh.core.jit import array, helper, kernel

STEPS = 20
PENALTY = 0.6  # ADMM's rho, in units of the mean of G's diagonal
RELAXATION = 1.7
FIRST_PUSH, LAST_PUSH = 1.3, 2.0  # how far each step stretches a point towards the corners
GRID = 64  # the relaxed codes are multiplied as whole numbers of 1 / GRID
LARGEST = 4 * GRID
BLOCK_ROWS = 128  # few enough to stay in the processor's cache


class Descent:
    """Finds codes for one (n_bits, n_bits) matrix G, which is symmetric and not negative."""

    def __init__(self, gram: Floats) -> None:
        self._unit = float(np.mean(np.diag(gram))) or 1.0
        gram = gram / self._unit
        self._inverse = np.linalg.inv(gram + PENALTY * np.eye(len(gram)))
        self._smoothing = _on_grid(PENALTY / GRID * self._inverse, LARGEST)
        self._gram = _on_grid(gram, 1)

    def __call__(self, targets: Floats) -> Floats:
        """Return the (n, n_bits) float32 codes for float64 rows c."""
        targets = targets / self._unit
        starts = (targets @ self._inverse).astype(np.float32)
        targets = targets.astype(np.float32, order="C")
        codes = np.empty_like(targets)
        for start in range(0, len(codes), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            _descend(starts[rows], targets[rows], self._smoothing, self._gram, codes[rows])
        return codes


def _on_grid(matrix: Floats, largest_factor: int) -> Floats:
    """Round `matrix` so that float32 multiplies it exactly with whole numbers up to this size."""
    largest_sum = largest_factor * np.abs(matrix).sum(axis=0).max()
    step = 2.0 ** (np.frexp(largest_sum)[1] - 23)
    return np.ascontiguousarray(np.rint(matrix / step) * step, np.float32)


@helper
def _multiply(rows: Floats, matrix: Floats, product: Floats) -> None:
    if len(rows) == 1:  # as a matrix, BLAS would first copy `matrix` whole
        np.dot(rows[0], matrix, product[0])
    else:
        np.dot(rows, matrix, product)


@helper
def _relax(starts: Floats, smoothing: Floats, codes: Floats) -> None:
    """Alternate least squares with a push into the cube's corners (ADMM), and keep the signs."""
    one, largest = np.float32(1), np.float32(LARGEST)
    relaxation = np.float32(RELAXATION)
    duals = np.zeros(codes.shape, np.float32)
    pulls = np.zeros(codes.shape, np.float32)
    smoothed = np.zeros(codes.shape, np.float32)
    codes.fill(0)
    for step in range(STEPS):
        push = np.float32(FIRST_PUSH + (LAST_PUSH - FIRST_PUSH) * step / STEPS)
        if step:
            _multiply(pulls, smoothing, smoothed)
        for row in range(codes.shape[0]):
            for bit in range(codes.shape[1]):
                before = codes[row, bit]
                fitted = starts[row, bit] + smoothed[row, bit]
                point = before + relaxation * (fitted - before) + duals[row, bit]
                inside = min(max(push * point, -one), one)
                dual = point - inside
                pull = np.rint(np.float32(GRID) * (inside - dual))
                codes[row, bit] = inside
                duals[row, bit] = dual
                pulls[row, bit] = min(max(pull, -largest), largest)
    for row in range(codes.shape[0]):
        for bit in range(codes.shape[1]):
            codes[row, bit] = one if codes[row, bit] > 0 else -one


@helper
def _flip(code: Floats, fitted: Floats, target: Floats, gram: Floats, diagonal: Floats) -> None:
    """Flip the bit that lowers the error most, while any does. `fitted` is code @ gram."""
    for _ in range(len(code)):
        best_bit, best_gain = -1, np.float32(0)
        for bit in range(len(code)):
            gain = code[bit] * (fitted[bit] - target[bit]) - diagonal[bit]
            if gain > best_gain:
                best_bit, best_gain = bit, gain
        if best_bit < 0:
            return
        change = np.float32(-2) * code[best_bit]
        code[best_bit] += change
        for bit in range(len(code)):
            fitted[bit] += change * gram[best_bit, bit]


_MATRIX = array("float32", 2)


@kernel(_MATRIX, _MATRIX, _MATRIX, _MATRIX, array("float32", 2, writable=True))
def _descend(
    starts: Floats, targets: Floats, smoothing: Floats, gram: Floats, codes: Floats
) -> None:
    _relax(starts, smoothing, codes)
    fitted = np.empty(codes.shape, np.float32)
    _multiply(codes, gram, fitted)
    diagonal = np.empty(len(gram), np.float32)
    for bit in range(len(gram)):
        diagonal[bit] = gram[bit, bit]
    for row in range(len(codes)):
        _flip(codes[row], fitted[row], targets[row], gram, diagonal)
