"""Keeping BLAS on one thread for small matrices.

NumPy and SciPy each have a pool of BLAS threads that spin while they wait. On small matrices the
pools slow each other, and on a busy machine they make a fit several times slower than one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that it is found)
from threadpoolctl import ThreadpoolController

# Where the threads start to pay: the rows to train on, and the items to encode.
THREADED_ROWS, THREADED_BATCH = 3000, 256

# The limit is the whole process's. A second holder would take it for the usual count, and keep it.
_limiting = threading.Lock()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread(when: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread inside the block, if `when` and no other block is doing so."""
    with ExitStack() as stack:
        if when and _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_blas().limit(limits=1))
        yield
