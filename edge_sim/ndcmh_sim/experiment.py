"""One scenario, ready to run: every strategy on the same arrivals."""

import numpy as np

from ndcmh_sim.engine import loop
from ndcmh_sim.engine.costs import cost_table
from ndcmh_sim.engine.records import CACHED, World
from ndcmh_sim.engine.setup import build_world
from ndcmh_sim.results import metrics
from ndcmh_sim.results.metrics import Row
from ndcmh_sim.results.savings import Usage, compare
from ndcmh_sim.scenario.schema import Scenario
from ndcmh_sim.workload.items import Workload
from ndcmh_sim.workload.traces import Traces
from ndcmh_sim.workload.traffic import Arrivals, check_traffic, draw_arrivals


class Experiment:
    """A scenario with its items measured and its traces read. Threads may run it side by side."""

    def __init__(
        self, scenario: Scenario, workload: Workload, traces: Traces | None = None
    ) -> None:
        self.scenario, self.workload, self._traces = scenario, workload, traces or Traces(scenario)
        check_traffic(scenario, workload.n_items, self._traces)
        self._stocks = {
            name: [workload.stock(each, strategy.form, scenario.k) for each in workload.n_items]
            for name, strategy in scenario.strategies.items()
        }

    def arrivals(self, replication: int = 0) -> Arrivals:
        """Draw the requests that every strategy gets."""
        return draw_arrivals(self.scenario, self.workload.n_items, self._traces, replication)

    def play(
        self, name: str, arrivals: Arrivals, replication: int = 0, *, with_charges: bool = False
    ) -> World:
        """Run one strategy, and return the engine's records, with each request's bytes if asked."""
        scenario, strategy = self.scenario, self.scenario.strategies[name]
        seed = int(np.random.SeedSequence([scenario.seed, replication]).generate_state(1)[0])
        costs, model_bytes = (
            cost_table(scenario, strategy, self.workload),
            self.workload.model_bytes,
        )
        world = build_world(scenario, strategy, costs, arrivals, self._traces, model_bytes, seed)
        if with_charges:
            world = world._replace(charges=np.zeros((len(arrivals), 2, 2), np.float32))
        loop.run(world)
        return world

    def measure(self, arrivals: Arrivals, replication: int = 0) -> tuple[list[Row], list[Row]]:
        """Run every strategy. Return their rows, and those of their hops."""
        rows, hops, baseline = [], [], None
        for name in self.scenario.strategies:
            row, usage = self._measure(name, arrivals, replication)
            baseline = baseline or usage
            rows.append(row)
            hops += compare(usage, baseline)
        return rows, hops

    def _measure(self, name: str, arrivals: Arrivals, replication: int) -> tuple[Row, Usage]:
        world, scenario = self.play(name, arrivals, replication), self.scenario
        row = metrics.strategy_figures(world, scenario, self._stocks[name])
        hops = metrics.hop_figures(world, scenario, scenario.strategies[name])
        usage = Usage(
            is_answered=world.jobs["fate"] <= CACHED,
            hops=[{"strategy": name} | hop for hop in hops],
            run_again=lambda: self.play(name, arrivals, replication, with_charges=True),
        )
        return {"strategy": name} | row, usage
