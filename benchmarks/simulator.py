"""The simulator's speed against the tests' SimPy model, and its time and memory at scale.

python benchmarks/simulator.py
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np

from harness import heading, race, row
from ndcmh_sim import simulate
from ndcmh_sim.scenario import Form
from ndcmh_sim.simulation import prepare
from ndcmh_sim.study import load_study

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from sim import simpy_model

CITY = {
    "duration": "1000 s",
    "modalities": {
        "image": {"size": "18 kB", "distribution": "lognormal"},
        "text": {"size": "50 B"},
    },
    "links": {"lte": {"shared_by": 50, "jitter": "5 ms", "loss": "0.1%"}},
    "groups": {
        "phones": {
            "devices": 100_000,
            "link": "lte",
            "traffic": {"rate": "6 /min"},
            "popularity": 1,
        }
    },
    "fog": {"nodes": 200},
    "cloud": {"workers": 32},
    "strategies": {"fog-codes": {"cache": "1 min"}},
}


def against_simpy():
    """SimPy is given its arrivals, while the simulator draws them and works out its figures."""
    (experiment,) = prepare(load_study(simpy_model.scenario(250)))
    arrivals, sizes = experiment.arrivals(), experiment.workload.stock("image", Form(), 10)
    requests = simpy_model.requests_of(arrivals, sizes.sent_bytes)
    theirs = simpy_model.latencies(requests, **simpy_model.NETWORK)
    np.testing.assert_allclose(experiment.play("codes", arrivals).jobs["elapsed_s"], theirs, 1e-4)
    ours_s, theirs_s = race(
        lambda: experiment.measure(experiment.arrivals()),
        lambda: simpy_model.latencies(requests, **simpy_model.NETWORK),
        rounds=3,
    )
    heading(f"{len(requests):,} queries a run, one thread", "ndcmh, /s", "SimPy, /s", "Ratio")
    row(
        f"{len(requests) / ours_s:,.0f}",
        f"{len(requests) / theirs_s:,.0f}",
        f"{theirs_s / ours_s:.0f}",
    )


def at_scale():
    start = time.perf_counter()
    (figures,) = simulate(CITY).strategies
    seconds, peak_kb = (
        time.perf_counter() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    heading("100,000 devices, one strategy", "Queries", "Answered", "Seconds", "Peak memory")
    row(
        f"{figures['requests']:,}",
        f"{figures['answered']:,}",
        f"{seconds:.1f}",
        f"{peak_kb / 1e6:.2f} GB",
    )


if __name__ == "__main__":
    against_simpy()
    at_scale()
