"""Seeds, intervals, sweeps, and the scenarios that the manual shows."""

import re
import tomllib

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from ndcmh.errors import InvalidInputError
from ndcmh_sim import simulate
from sim.scenarios import BOTH, EXAMPLES, IDLE, experiment


def test_one_seed_gives_one_result_on_any_number_of_threads():
    changes = BOTH | {"replications": 4, "links.edge.jitter": "3 ms", "links.edge.loss": "5%"}
    one, three = (simulate(IDLE, changes, n_threads=n).as_json() for n in (1, 3))
    assert one == three
    assert simulate(IDLE, changes | {"seed": 1}).strategies != one["strategies"]


def test_an_interval_is_student_s():
    counts = [len(experiment({}).arrivals(replication)) for replication in range(5)]
    row = simulate(IDLE, {"replications": 5}).strategy("raw")
    low, high = stats.t.interval(0.95, 4, np.mean(counts), stats.sem(counts))
    assert (row["requests"], row["requests_ci95"]) == approx(((low + high) / 2, (high - low) / 2))


def test_a_sweep_runs_every_combination():
    sweep = {"links.edge.delay": ["1 s", "2 s"], "links.backhaul.delay": ["0 s", "10 s"]}
    rows = simulate(IDLE, {"fog.unbatched_calls": 1}, sweep).strategies
    assert [row["latency_p50_s"] for row in rows] == approx([2, 22, 4, 24])
    assert [rows[1][key] for key in sweep] == ["1 s", "10 s"]
    outcome = simulate(IDLE, sweep={"fog.nodes": np.arange(1, 3)})
    assert outcome.strategy("raw", point=1)["fog.nodes"] == 2
    with pytest.raises(InvalidInputError, match=r"points 0 to 1, strategies \['raw'\]"):
        outcome.hop("row", "edge-fog")


def test_the_manual_s_scenario_runs():
    page = (EXAMPLES.parent / "docs/guides/simulation.md").read_text()
    outcome = simulate(tomllib.loads(re.search("```toml(.*?)```", page, re.DOTALL)[1]))
    slow, fast = (outcome.strategy("raw", point)["latency_p95_s"] for point in (0, 1))
    assert slow > 2 * fast


def test_the_examples_without_data_show_what_they_say():
    outcome = simulate(EXAMPLES / "codes-do-not-pay.toml", {"replications": 1})
    assert outcome.hop("fog-codes", "fog-cloud")["saving"] < -0.5
    outcome = simulate(EXAMPLES / "low-power-sensors.toml", {"replications": 1, "duration": "1 d"})
    assert outcome.hop("device-codes", "edge-fog")["saving"] > 0.7
    assert outcome.strategy("device-codes", point=3)["dropped_link_queue"] > 1000
