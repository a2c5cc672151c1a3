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

MAX_UNTHREADED_ROWS = 3000  # training on more rows than this gains from threads
MIN_THREADED_BATCH = 256  # and so does encoding this many items

# The limit applies to the whole process, so only one block may set it at a time. A second block
# would save the limited thread count as the original one, and restore that for good.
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
