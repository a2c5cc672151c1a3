"""Everything in the search that is compiled.

These loops check no bounds. The modules of `ndcmh.search` check shapes before they call them.
"""

import pkgutil
from importlib import import_module

from ndcmh.core.jit import Kernel


def compile_kernels() -> None:
    """Compile every search kernel now, or load it from the cache, so that no later call waits."""
    for module in pkgutil.iter_modules(__path__, prefix=f"{__name__}."):
        for member in vars(import_module(module.name)).values():
            if isinstance(member, Kernel):
                member.compile()
