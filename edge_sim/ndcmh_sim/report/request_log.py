"""Writing a row for each request of a run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ndcmh.errors import InvalidInputError
from ndcmh.reporting.spreadsheet import write_csv
from ndcmh_sim.engine.run import FATES
from ndcmh_sim.experiment import Experiment

COLUMNS = (
    "strategy",
    "time_s",
    "group",
    "device",
    "fog_node",
    "operation",
    "modality",
    "item",
    "fate",
    "latency_s",
    "queueing_s",
    "transmission_s",
    "compute_s",
)
ROWS_AT_ONCE = 65_536  # as Python objects


def check_replaceable(path: Path) -> None:
    """Refuse to write over anything but an earlier log: a trace is a CSV file too."""
    header = ",".join(COLUMNS).encode()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(header)) in (header, b""):
                return
    if path.exists():
        raise InvalidInputError(f"{path} is not a log of requests; choose another name for the log")


def write_log(experiment: Experiment, path: Path) -> None:
    """Write CSV with a row for each request and strategy, from the first replication."""
    write_csv(path, COLUMNS, _rows(experiment))


def _rows(experiment: Experiment) -> Iterator[Sequence[object]]:
    groups, n_items = experiment.scenario.groups, experiment.workload.n_items
    group_of = np.repeat([*groups], [group.devices for group in groups.values()])
    modality_of = np.repeat([*n_items], [*n_items.values()])
    row_of = np.concatenate([np.arange(n) for n in n_items.values()])
    arrivals = experiment.arrivals()
    for name in experiment.scenario.strategies:
        run = experiment.run(name, arrivals)
        durations = run.latency_s, run.queueing_s, run.transmission_s, run.compute_s
        for start in range(0, len(arrivals), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            devices, items = arrivals.devices[part], arrivals.items[part]
            columns = (
                np.full(len(devices), name),
                arrivals.times_s[part].round(6),
                group_of[devices],
                devices,
                run.fog_nodes[part],
                np.where(arrivals.is_upload[part], "upload", "search"),
                modality_of[items],
                row_of[items],
                np.array(FATES)[run.fates[part]],
                *(seconds[part].astype(float).round(6) for seconds in durations),
            )
            yield from zip(*(column.tolist() for column in columns), strict=True)
