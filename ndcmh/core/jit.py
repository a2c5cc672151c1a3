"""How every numba kernel is compiled."""

import ast
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# How numba fails when it has no folder to write in, the disk is full, or a file was cut short.
_CACHE_ERRORS = (RuntimeError, OSError, EOFError, pickle.UnpicklingError)


def kernel(*argument_types: Any) -> Callable[[F], F]:
    """Compile at import, for exactly these types, so that no first call waits for the compiler.

    Kernels are serial and release the GIL: numba's own threads can abort a threaded process.
    The compiled code is cached on disk, where that is possible.
    """

    def compile_kernel(function: F) -> F:
        # numba's cache watches only the kernel's own file, but helpers and constants from others
        # are compiled in. It names its files after the function, so the name covers those too.
        function.__qualname__ += f"_{_sources_digest(function.__module__)}"
        try:
            return cast("F", numba.njit(argument_types, nogil=True, cache=True)(function))
        except _CACHE_ERRORS:
            return cast("F", numba.njit(argument_types, nogil=True)(function))

    return compile_kernel


def _sources_digest(module: str) -> str:
    """Return a digest of a module and all that it imports from ndcmh or from its own package."""
    packages = ("ndcmh", module.partition(".")[0])
    digests: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in digests and name in sys.modules and name.partition(".")[0] in packages:
            digests[name], imported = _digest_and_imports(name)
            waiting += imported
    return hashlib.sha256(b"".join(digests.values())).hexdigest()[:16]


@cache
def _digest_and_imports(name: str) -> tuple[bytes, list[str]]:
    """Return the digest of a module's source, and the dotted names that it imports at the top."""
    module = sys.modules[name]
    source = Path(inspect.getfile(module)).read_bytes()
    imported = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            imported += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            relative = "." * statement.level + (statement.module or "")
            origin = resolve_name(relative, module.__package__)
            imported += [origin, *(f"{origin}.{alias.name}" for alias in statement.names)]
    return hashlib.sha256(source).digest(), imported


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
