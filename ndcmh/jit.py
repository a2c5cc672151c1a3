"""How every numba kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(*argument_types: Any) -> Callable[[F], F]:
    """Compile at import, for exactly these types, so that no first call waits for the compiler.

    Kernels are serial and release the GIL: numba's own threads can abort a threaded process.
    """
    return cast("Callable[[F], F]", numba.njit(argument_types, nogil=True, cache=True))


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast("F", numba.njit(forceinline=True, no_cpython_wrapper=True)(function))


def bare_helper(function: F) -> F:
    """Like `helper`, for a function that makes no array. It is spared counting references."""
    return cast("F", numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False)(function))


def array(dtype: str, ndim: int = 1, *, writable: bool = False) -> Any:
    """Return the type of a contiguous array. A read-only type takes writable arrays too."""
    return numba.types.Array(getattr(numba.types, dtype), ndim, "C", readonly=not writable)


INT = numba.types.int64
