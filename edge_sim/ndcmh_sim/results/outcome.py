"""The figures of a study, as rows."""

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
        """Return one row of `strategies`."""
        return self._row(point, name)

    def hop(self, strategy: str, hop: str, direction: str = "both", point: int = 0) -> Row:
        """Return one row of `hops`: "edge-fog" or "fog-cloud", and "up", "down" or "both"."""
        return self._row(point, strategy, hop, direction)

    def at(self, point: int) -> list[Row]:
        """Return the strategies of a point, the baseline first."""
        return [self.strategy(name, point) for name in self.study.points[point].scenario.strategies]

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
