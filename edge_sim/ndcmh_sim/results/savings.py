"""Comparing two strategies' bytes on the same requests: those that both of them answered."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ndcmh.core.arrays import Flags, Floats
from ndcmh_sim.engine.run import Run
from ndcmh_sim.results.metrics import DIRECTIONS, HOPS, Row


def saving(cost: float | None, baseline: float | None) -> float | None:
    """Return the share of the baseline that is saved, which is negative where it costs more."""
    return None if cost is None or not baseline else 1 - cost / baseline


@dataclass(frozen=True)
class RunBytes:
    """One strategy's run: which requests it answered, and its bytes on each hop."""

    is_answered: Flags
    hops: list[Row]  # from `hop_metrics`
    run_again: Callable[[], Run]  # with the same seed, recording `request_bytes`

    @cached_property
    def wire_bytes(self) -> Floats:
        """What each request caused, (requests, hops, directions).

        RequestTrace it slows a run by a tenth, and only a comparison with drops needs it.
        """
        return self.run_again().request_bytes

    def per_request(self, is_counted: Flags) -> list[float | None]:
        """Return the mean wire bytes of the counted requests, for each row of `hops`.

        Bytes that no request caused, such as a rollout's, are spread over all that were offered.
        """
        n_offered, n_counted = len(is_counted), np.count_nonzero(is_counted)
        if not n_counted:
            return [None] * len(self.hops)
        excess = np.zeros((len(HOPS), 2))
        if n_counted < n_offered:
            counted = self.wire_bytes[is_counted].mean(axis=0, dtype=float)
            excess = counted - self.wire_bytes.mean(axis=0, dtype=float)
        return [
            row["wire_bytes"] / n_offered
            + float(excess[HOPS.index(row["hop"]), DIRECTIONS[row["direction"]]].sum())
            for row in self.hops
        ]


def compare(run: RunBytes, baseline: RunBytes) -> list[Row]:
    """Return the run's `hops` with the bytes of an answered request, and what they save."""
    is_compared = run.is_answered & baseline.is_answered
    n_compared = int(np.count_nonzero(is_compared))
    sizes = run.per_request(run.is_answered)
    costs, baseline_costs = run.per_request(is_compared), baseline.per_request(is_compared)
    rows = []
    for number, (hop, other) in enumerate(zip(run.hops, baseline.hops, strict=True)):
        cost, baseline_cost = costs[number], baseline_costs[number]
        break_even = None
        if cost is not None and baseline_cost is not None and hop["direction"] == "both":
            break_even = _break_even(hop, other, baseline_cost - cost, len(is_compared))
        metrics = {
            "wire_bytes_per_request": sizes[number],
            "saving": saving(cost, baseline_cost),
            "break_even_requests": break_even,
            "compared_requests": n_compared,
        }
        rows.append(hop | metrics)
    return rows


def _break_even(hop: Row, baseline: Row, saved_bytes: float, n_requests: int) -> int | None:
    """Return how many requests, each saving `saved_bytes`, pay for shipping the model once."""
    # The saving has the run's rollouts taken off it, and they must not be paid for twice.
    gain = saved_bytes + (hop["rollout_bytes"] - baseline["rollout_bytes"]) / n_requests
    model_bytes = hop["model_bytes"] - baseline["model_bytes"]
    return math.ceil(model_bytes / gain) if model_bytes > 0 and gain > 0 else None
