"""How the engine's helpers are compiled."""

from ndcmh import jit


def helper(function: jit.F) -> jit.F:
    """Compile a helper that allocates nothing, and so need not count references.

    Otherwise each call counts every array of the world, which takes most of the engine's time.
    """
    compiled = jit.helper(function)
    compiled.targetoptions["_nrt"] = False  # type: ignore[attr-defined]
    return compiled
