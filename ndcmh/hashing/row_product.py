"""One row times a float32 matrix, added up in float64.

NumPy would need the matrix as float64, and reading it is most of the time that one item takes.
"""

import numpy as np

from ndcmh.core.arrays import Floats
from ndcmh.core.jit import array, kernel


def row_times(row: Floats, matrix: Floats) -> Floats:
    """Return the (1, m) float64 product of a (1, d) float64 row and a (d, m) float32 matrix."""
    if row.shape != (1, len(matrix)):
        raise ValueError(f"a row of shape {row.shape} cannot multiply a {matrix.shape} matrix")
    product = np.zeros((1, matrix.shape[1]))
    _add_products(np.ascontiguousarray(row[0]), matrix, product[0])
    return product


@kernel(array("float64"), array("float32", 2), array("float64", writable=True))
def _add_products(row: Floats, matrix: Floats, product: Floats) -> None:
    whole = len(row) - len(row) % 4
    for i in range(0, whole, 4):  # four at a time, so that `product` is written less often
        a, b, c, d = row[i], row[i + 1], row[i + 2], row[i + 3]
        first, second, third, fourth = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        for j in range(len(product)):
            product[j] += a * first[j] + b * second[j] + c * third[j] + d * fourth[j]
    for i in range(whole, len(row)):
        for j in range(len(product)):
            product[j] += row[i] * matrix[i, j]
