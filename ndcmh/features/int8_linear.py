"""A linear layer as an 8-bit matrix product. Importing this module imports PyTorch.

A few channels of a transformer's activations are far larger than the rest, and would leave those no
precision. So inputs and weights are both turned by a Hadamard transform, which spreads each channel
over others and leaves their product as it was. Then each token and each output channel gets its own
scale. That needs no sample data, and no token's result depends on another's.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ndcmh.core.arrays import Bytes, Floats
from ndcmh.core.jit import INT, array, bare_helper, kernel

MIXED_CHANNELS = 32
# Without VNNI, a processor adds pairs of products in 16 bits, which 2 * 255 * 63 still fits.
WEIGHT_LEVELS = 63
INPUT_LEVELS = 127
ZERO_LEVEL = 128


def is_supported() -> bool:
    """Return whether this processor has the instructions that make 8-bit products fast."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class Int8Linear:
    """Linear layers with one input, side by side. Their outputs are joined in order."""

    def __init__(self, *layers: Any) -> None:
        self._n_mixed = math.gcd(layers[0].in_features, MIXED_CHANNELS)
        self._bias = torch.cat([layer.bias for layer in layers])
        levels, steps = self._quantised(torch.cat([each.weight for each in layers]), WEIGHT_LEVELS)
        signed = (levels - ZERO_LEVEL).view(torch.int8)
        self._weights = torch.ops.onednn.qlinear_prepack(signed, None)
        self._weight_steps = steps / self._n_mixed  # the two transforms together scale by this
        self._weight_zeros = torch.zeros(len(steps), dtype=torch.int64)

    def _quantised(self, rows: Tensor, n_levels: int) -> tuple[Tensor, Tensor]:
        levels, steps = _quantise(rows.contiguous().numpy(), self._n_mixed, n_levels)
        return torch.from_numpy(levels), torch.from_numpy(steps)

    def __call__(self, inputs: Tensor) -> Tensor:
        levels, steps = self._quantised(inputs.flatten(end_dim=-2), INPUT_LEVELS)
        products = torch.ops.onednn.qlinear_pointwise(
            qx=levels,
            x_scale=1.0,
            x_zero_point=ZERO_LEVEL,
            qw=self._weights,
            w_scale=self._weight_steps,
            w_zero_point=self._weight_zeros,
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )
        outputs = torch.addcmul(self._bias, products, steps[:, None], out=products)
        return outputs.unflatten(0, inputs.shape[:-1])


@bare_helper
def _mix(row: Floats, n_mixed: int) -> None:
    """Apply the Hadamard transform, in place, across the row's `n_mixed` equal parts."""
    half = len(row)
    while half > len(row) // n_mixed:
        half //= 2
        for start in range(0, len(row), 2 * half):
            first, second = row[start : start + half], row[start + half : start + 2 * half]
            for i in range(half):
                first[i], second[i] = first[i] + second[i], first[i] - second[i]


@kernel(array("float32", 2), INT, INT)
def _quantise(rows: Floats, n_mixed: int, n_levels: int) -> tuple[Bytes, Floats]:
    """Mix each row, and return it as `n_levels` steps either side of ZERO_LEVEL, with its step."""
    n_rows, width = rows.shape
    levels = np.empty((n_rows, width), np.uint8)
    steps = np.empty(n_rows, np.float32)
    mixed = np.empty(width, np.float32)
    largest = np.empty(1, np.float32)
    # Magnitudes are ordered as their bits are, and only the maximum of integers is vectorised.
    mixed_bits, largest_bits = mixed.view(np.int32), largest.view(np.int32)
    for row in range(n_rows):
        for i in range(width):
            mixed[i] = rows[row, i]
        _mix(mixed, n_mixed)
        most = np.int32(0)
        for i in range(width):
            most = max(most, np.int32(mixed_bits[i] & 0x7FFFFFFF))
        largest_bits[0] = most
        steps[row] = max(largest[0], 1e-20) / n_levels
        scale = np.float32(1) / steps[row]
        for i in range(width):
            levels[row, i] = np.int32(mixed[i] * scale + np.float32(ZERO_LEVEL + 0.5))
    return levels, steps
