"""Keeping BLAS on one thread for small matrices.

NumPy and SciPy each have a pool of BLAS threads that spin while they wait. On small matrices the
pools slow each other, and on a busy machine they make a fit several times slower than one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that it is found)
from threadpoolctl import ThreadpoolController

# Where the threads start to pay: the rows to train on, and the items to encode.
THREADED_ROWS, THREADED_BATCH = 3000, 256

_lock = threading.Lock()
# The limit is the whole process's, so the first caller's counts return when the last one leaves.
_counts_found: list[list[int]] = []


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_blas_thread(when: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread inside the block, if `when`. Blocks may overlap across threads."""
    if not when:
        yield
        return
    with _lock:
        _counts_found.append([library.num_threads for library in _libraries()])
        _set_counts([1] * len(_libraries()))
    try:
        yield
    finally:
        with _lock:
            _set_counts(_counts_found.pop())


def _set_counts(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)
