"""Running a study: every strategy on the same arrivals, for each point and replication."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ndcmh import progress
from ndcmh.errors import InvalidInputError
from ndcmh.spreadsheet import write_csv
from ndcmh.threads import thread_count, thread_map
from ndcmh_sim import engine, figures
from ndcmh_sim.costs import cost_table
from ndcmh_sim.figures import Row
from ndcmh_sim.network import build_world
from ndcmh_sim.scenario import Scenario
from ndcmh_sim.state import FATES, World
from ndcmh_sim.study import Source, Study, load_study
from ndcmh_sim.traffic import Arrivals, draw_arrivals
from ndcmh_sim.workload import Assumed, Workload

LOG_COLUMNS = (
    *("strategy", "time_s", "group", "device", "fog_node", "operation", "modality", "item", "fate"),
    *("latency_s", "queueing_s", "transmission_s", "compute_s"),
)
LOG_ROWS = 65_536  # turned into Python objects at a time


@dataclass(frozen=True)
class Outcome:
    """The figures of a study, as rows that start with their point's number and swept values.

    Attributes:
        strategies: A row for each point and strategy.
        hops: A row for each point, strategy, hop and direction.
    """

    study: Study
    strategies: list[Row]
    hops: list[Row]

    def strategy(self, name: str, point: int = 0) -> Row:
        """Return one row of `strategies`."""
        return _find(self.strategies, point=point, strategy=name)

    def hop(self, strategy: str, hop: str, direction: str = "both", point: int = 0) -> Row:
        """Return one row of `hops`: "edge-fog" or "fog-cloud", and "up", "down" or "both"."""
        return _find(self.hops, point=point, strategy=strategy, hop=hop, direction=direction)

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


def _find(rows: list[Row], **wanted: object) -> Row:
    for row in rows:
        if wanted.items() <= row.items():
            return row
    raise InvalidInputError(f"no row has {wanted}")


class Experiment:
    """A scenario with its items measured and its messages sized, ready to run many times."""

    def __init__(self, scenario: Scenario, workload: Workload) -> None:
        self.scenario, self.workload = scenario, workload
        self._costs = {
            name: cost_table(scenario, strategy, workload)
            for name, strategy in scenario.strategies.items()
        }
        self._stocks = {
            name: [workload.stock(each, strategy.form, scenario.k) for each in workload.n_items]
            for name, strategy in scenario.strategies.items()
        }

    def arrivals(self, replication: int = 0) -> Arrivals:
        """Draw the requests that every strategy gets."""
        return draw_arrivals(self.scenario, self.workload.n_items, replication)

    def play(self, strategy: str, arrivals: Arrivals, replication: int = 0) -> World:
        """Run one strategy, and return the engine's records."""
        scenario, model_bytes = self.scenario, self.workload.model_bytes
        seed = int(np.random.SeedSequence([scenario.seed, replication]).generate_state(1)[0])
        plan, costs = scenario.strategies[strategy], self._costs[strategy]
        world = build_world(scenario, plan, costs, arrivals, model_bytes, seed)
        engine.run(world)
        return world

    def measure(self, arrivals: Arrivals, replication: int = 0) -> tuple[list[Row], list[Row]]:
        """Run every strategy. Return their rows, and those of their hops."""
        runs = [self._measure(name, arrivals, replication) for name in self.scenario.strategies]
        baseline, baseline_hops = runs[0]
        for row, hops in runs:
            for hop, other in zip(hops, baseline_hops, strict=True):
                model = (hop["model_bytes"] - other["model_bytes"]) * (hop["direction"] == "both")
                hop |= figures.compare(hop, row["answered"], other, baseline["answered"], model)
        return [row for row, _ in runs], [hop for _, hops in runs for hop in hops]

    def _measure(self, name: str, arrivals: Arrivals, replication: int) -> tuple[Row, list[Row]]:
        world, scenario = self.play(name, arrivals, replication), self.scenario
        row = figures.strategy_figures(world, scenario, self._stocks[name])
        hops = figures.hop_figures(world, scenario, scenario.strategies[name])
        return {"strategy": name} | row, [{"strategy": name} | hop for hop in hops]

    def write_log(self, path: str | os.PathLike[str]) -> None:
        """Write CSV with a row for each request and strategy, from the first replication."""
        write_csv(path, LOG_COLUMNS, self._log(self.arrivals()))

    def _log(self, arrivals: Arrivals) -> Iterator[Sequence[object]]:
        groups, n_items = self.scenario.groups, self.workload.n_items
        group_of = np.repeat([*groups], [group.devices for group in groups.values()])
        modality_of = np.repeat([*n_items], [*n_items.values()])
        row_of = np.concatenate([np.arange(n) for n in n_items.values()])
        for name in self.scenario.strategies:
            all_jobs = self.play(name, arrivals).jobs
            for start in range(0, len(arrivals), LOG_ROWS):
                part = slice(start, start + LOG_ROWS)
                jobs, devices, items = all_jobs[part], arrivals.devices[part], arrivals.items[part]
                times = (
                    *(jobs["elapsed_s"], figures.queueing_s(jobs)),
                    *(jobs["transmission_s"], jobs["compute_s"]),
                )
                columns = (
                    *(
                        np.full(len(jobs), name),
                        jobs["time_s"].round(6),
                        group_of[devices],
                        devices,
                    ),
                    *(jobs["node"], np.where(arrivals.is_upload[part], "upload", "search")),
                    *(modality_of[items], row_of[items], np.array(FATES)[jobs["fate"]]),
                    *(seconds.astype(float).round(6) for seconds in times),
                )
                yield from zip(*(column.tolist() for column in columns), strict=True)


def prepare(study: Study) -> list[Experiment]:
    """Return each point's experiment. Points with the same data and model train it once."""
    corpora: dict[object, Workload] = {}

    def workload(scenario: Scenario) -> Workload:
        if scenario.data is None:
            return Assumed(scenario)
        from ndcmh_sim.corpus import load_corpus  # scikit-learn, which sizes do not need

        if (key := (scenario.data, scenario.model)) not in corpora:
            corpora[key] = load_corpus(scenario)
        return corpora[key]

    return [Experiment(point.scenario, workload(point.scenario)) for point in study.points]


def run_study(
    study: Study, experiments: Sequence[Experiment], n_threads: int | None = None
) -> Outcome:
    """Run every point's replications side by side. The number of threads changes no figure."""
    tasks = [(each, number) for each in experiments for number in range(study.replications)]
    run = partial(_replicate, progress.stage("Simulating", len(tasks)))
    runs = thread_map(run, tasks, thread_count(n_threads))
    outcome = Outcome(study, [], [])
    for number, point in enumerate(study.points):
        own = runs[number * study.replications : (number + 1) * study.replications]
        for rows, tables in zip(
            (outcome.strategies, outcome.hops), zip(*own, strict=True), strict=True
        ):
            rows += [
                {"point": number, **point.parameters, **figures.averaged(replications)}
                for replications in zip(*tables, strict=True)
            ]
    return outcome


def _replicate(advance: progress.Advance, task: tuple[Experiment, int]) -> Any:
    experiment, replication = task
    rows = experiment.measure(experiment.arrivals(replication), replication)
    advance(1)
    return rows


def simulate(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    *,
    n_threads: int | None = None,
) -> Outcome:
    """Simulate a scenario file, or a dict of the same shape. See `load_study` for the arguments."""
    study = load_study(source, overrides, sweep)
    return run_study(study, prepare(study), n_threads)
