"""The figures of a study, as rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ndcmh.errors import InvalidInputError
from ndcmh_sim.results.metrics import DIRECTIONS, HOPS, Row
from ndcmh_sim.scenario.study import Study


@dataclass(frozen=True, repr=False)
class Outcome:
    """The figures of a study, as dicts that start with their point's number and swept values.

    Attributes:
        study: The scenarios that were run.
        strategies: A row for each point and strategy.
        hops: A row for each point, strategy, hop and direction.
    """

    study: Study
    strategies: list[Row]
    hops: list[Row]

    def __repr__(self) -> str:
        points, scenario = self.study.points, self.study.points[0].scenario
        return f"<Outcome of {scenario.name!r}: {[*scenario.strategies]}, points: {len(points)}>"

    def strategy(self, name: str, point: int = 0) -> Row:
        """Return one row of `strategies`.

        Raises:
            InvalidInputError: There is no such strategy or point.
        """
        return self._row(point, name)

    def hop(self, strategy: str, hop: str, direction: str = "both", point: int = 0) -> Row:
        """Return one row of `hops`.

        Args:
            strategy: Its name in the scenario.
            hop: "edge-fog" or "fog-cloud".
            direction: "up", which is towards the cloud, "down" or "both".
            point: The point of the sweep, from 0.

        Raises:
            InvalidInputError: There is no such row.
        """
        return self._row(point, strategy, hop, direction)

    def at(self, point: int) -> list[Row]:
        """Return the strategies of a point, the baseline first."""
        return [self.strategy(name, point) for name in self.study.points[point].scenario.strategies]

    def hops_of(self, row: Row) -> list[Row]:
        """Return the two hops of a row of `strategies`, each in both directions together."""
        return [self.hop(row["strategy"], hop, point=row["point"]) for hop in HOPS]

    def break_even_requests(self, row: Row) -> float | None:
        """Return after how many requests a strategy's model has paid off on every hop it crosses.

        This is infinite if it never does, and None if the strategy ships no more than the baseline.
        """
        baseline = self.at(row["point"])[0]
        counts = [
            hop["break_even_requests"] or math.inf
            for hop, baseline_hop in zip(self.hops_of(row), self.hops_of(baseline), strict=True)
            if hop["model_bytes"] > baseline_hop["model_bytes"] and hop["saving"] is not None
        ]
        return max(counts, default=None)

    def as_json(self) -> dict[str, Any]:
        """Return everything, ready for `json.dump`."""
        scenario = self.study.points[0].scenario
        return {
            "scenario": scenario.name,
            "seed": scenario.seed,
            "replications": self.study.replications,
            "baseline": next(iter(scenario.strategies)),
            "strategies": self.strategies,
            "hops": self.hops,
        }

    @cached_property
    def _rows(self) -> dict[tuple[object, ...], Row]:
        keys = ("point", "strategy", "hop", "direction")
        return {tuple(row[k] for k in keys if k in row): row for row in self.strategies + self.hops}

    def _row(self, *key: object) -> Row:
        if key not in self._rows:
            raise InvalidInputError(
                f"no row is for {key}; there are points 0 to {len(self.study.points) - 1}, "
                f"strategies {[*dict.fromkeys(row['strategy'] for row in self.strategies)]}, "
                f"hops {[*HOPS]} and directions {[*DIRECTIONS]}"
            )
        return self._rows[key]
