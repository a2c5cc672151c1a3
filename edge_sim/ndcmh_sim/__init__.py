"""What a Cloud-Fog-Edge network costs: simulated, or replayed through the real services."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ndcmh_sim.simulation import simulate as simulate

__all__ = ["simulate"]


def __getattr__(name: str) -> Any:
    """Load the compiled engine on first use, since reading a scenario does not need it."""
    if name != "simulate":
        raise AttributeError(f"module 'ndcmh_sim' has no attribute {name!r}")
    from ndcmh_sim.simulation import simulate

    return simulate
