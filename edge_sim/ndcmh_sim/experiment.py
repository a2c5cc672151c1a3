"""One scenario, ready to run: every strategy on the same arrivals."""

from functools import partial

from ndcmh_sim.engine.run import Run, run_strategy
from ndcmh_sim.results.metrics import Row, hop_metrics, strategy_metrics
from ndcmh_sim.results.savings import RunBytes, compare
from ndcmh_sim.scenario.schema import Scenario
from ndcmh_sim.workload.items import Workload
from ndcmh_sim.workload.traces import Traces
from ndcmh_sim.workload.traffic import Arrivals, check_traffic, draw_arrivals


class Experiment:
    """A scenario with its items measured and its traces read. Threads may run it side by side."""

    def __init__(
        self, scenario: Scenario, workload: Workload, traces: Traces | None = None
    ) -> None:
        self.scenario = scenario
        self.workload = workload
        self._traces = traces or Traces(scenario)
        check_traffic(scenario, workload.n_items, self._traces)
        self._profiles = {
            name: [
                workload.profile(each, strategy.send_format, scenario.k)
                for each in workload.n_items
            ]
            for name, strategy in scenario.strategies.items()
        }

    def arrivals(self, replication: int = 0) -> Arrivals:
        """Draw the requests that every strategy gets."""
        return draw_arrivals(self.scenario, self.workload.n_items, self._traces, replication)

    def run(
        self,
        name: str,
        arrivals: Arrivals,
        replication: int = 0,
        *,
        with_request_bytes: bool = False,
    ) -> Run:
        """Run the strategy of this name. See `run_strategy`."""
        return run_strategy(
            self.scenario,
            self.scenario.strategies[name],
            self.workload,
            self._traces,
            arrivals,
            replication,
            with_request_bytes=with_request_bytes,
        )

    def measure(self, arrivals: Arrivals, replication: int = 0) -> tuple[list[Row], list[Row]]:
        """Run every strategy. Return their rows, and those of their hops."""
        rows, hops = [], []
        baseline = None
        for name in self.scenario.strategies:
            row, run_bytes = self._measure(name, arrivals, replication)
            baseline = baseline or run_bytes
            rows.append(row)
            hops += compare(run_bytes, baseline)
        return rows, hops

    def _measure(self, name: str, arrivals: Arrivals, replication: int) -> tuple[Row, RunBytes]:
        """Return only what outlives a run, so that one run at a time is in memory."""
        run = self.run(name, arrivals, replication)
        row = strategy_metrics(run, self.scenario, self._profiles[name])
        hops = hop_metrics(run, self.scenario, self.scenario.strategies[name])
        run_bytes = RunBytes(
            is_answered=run.is_answered,
            hops=[{"strategy": name} | hop for hop in hops],
            run_again=partial(self.run, name, arrivals, replication, with_request_bytes=True),
        )
        return {"strategy": name} | row, run_bytes
