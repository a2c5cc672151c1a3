"""Savings, costs, sweeps and intervals."""

import csv
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from ndcmh.errors import InvalidInputError
from ndcmh_cli.workflows.demo import summary as demo_page
from ndcmh_cli.workflows.demo.measure import compare_passes
from ndcmh_sim import simulate, write_results
from ndcmh_sim.replay.relay import Meter
from ndcmh_sim.replay.testbed import Measurement
from ndcmh_sim.report import summary
from ndcmh_sim.report.request_log import check_replaceable, write_log
from ndcmh_sim.report.tables import point_tables
from ndcmh_sim.results.metrics import HOPS
from sim.scenarios import IDLE, at_times, experiment

EXAMPLES = Path(__file__).parents[2] / "examples"
BOTH = {"strategies": {"raw": {}, "fog": {"hash_at": "fog"}, "device": {"hash_at": "device"}}}


def test_the_saving_and_the_break_even_count_are_those_worked_out_by_hand(tmp_path):
    changes = BOTH | {
        "modalities.item.model_size": "96 kB",
        "fog.nodes": 2,
        "groups.all.devices": 5,
    }
    changes |= at_times(tmp_path, 0, 1, 2, 3)
    outcome = simulate(IDLE, changes)
    # Each query is 40 bytes in place of 1,000, and each reply is 100.
    assert outcome.hop("fog", "fog-cloud")["saving"] == approx(1 - 140 / 1100)
    assert outcome.hop("fog", "edge-fog")["saving"] == 0
    assert outcome.hop("fog", "fog-cloud")["break_even_requests"] == 2 * 100
    assert outcome.hop("device", "edge-fog")["break_even_requests"] == 5 * 100
    rolled = simulate(IDLE, changes | {"rollouts": [{"at": "50 s"}]}).hop("fog", "fog-cloud")
    assert rolled["saving"] == approx(1 - (4 * 140 + 2 * 96_000) / 4400)
    assert rolled["break_even_requests"] == 2 * 100


def test_a_negative_saving_is_shown_as_such():
    outcome = simulate(IDLE, BOTH | {"modalities.item.size": "20 B"})
    assert outcome.hop("fog", "fog-cloud", "up")["saving"] == approx(-1)
    sentence = dict(summary.findings(outcome, 0))["fog"]
    assert "costs 16.7% more on fog-cloud" in sentence
    assert "never pays" in sentence
    assert "-16.7%" in point_tables(outcome, 0)[0].rows[1]


def test_dropping_requests_is_no_saving():
    changes = {"strategies.slow.batching": True, "fog.per_message": "1 s"}
    outcome = simulate(IDLE, changes)
    assert outcome.strategy("slow")["dropped_share"] > 0.7
    assert outcome.hop("slow", "fog-cloud")["saving"] == approx(0)
    assert outcome.hop("slow", "edge-fog")["saving"] == approx(0)
    assert outcome.hop("slow", "edge-fog")["wire_bytes_per_request"] == approx(1100)


def test_a_baseline_that_drops_requests_gives_no_saving_to_a_hop_that_has_none():
    outcome = simulate(IDLE, BOTH | {"links.backhaul.up": "3 kB/s"})
    assert outcome.strategy("raw")["dropped_share"] > 0.5
    assert outcome.strategy("fog")["dropped_share"] == 0
    edge, backhaul = (outcome.hop("fog", hop) for hop in ("edge-fog", "fog-cloud"))
    assert (edge["saving"], backhaul["saving"]) == approx((0, 1 - 140 / 1100))
    assert edge["compared_requests"] == outcome.strategy("raw")["answered"]
    assert "of requests that both answer" in dict(summary.findings(outcome, 0))["fog"]


def test_a_saving_is_of_the_requests_that_both_strategies_answered(tmp_path):
    changes = BOTH | {"modalities.large": {"size": "1 MB", "hash": "0 s", "items": 10}}
    changes |= {"links.backhaul.up": "10 kB/s"}
    # The first large item holds the link so long that the second is dropped, unless it is hashed.
    changes |= at_times(tmp_path, 0, 1, 2, modality=["item", "large", "large"])
    hop = simulate(IDLE, changes).hop("fog", "fog-cloud")
    assert hop["compared_requests"] == 2
    assert 1 - hop["saving"] == approx(2 * 140 / (1100 + 1_000_100))


@pytest.mark.parametrize("strategy", [{}, {"hash_at": "fog", "batching": True, "cache": "1 s"}])
def test_every_wire_byte_of_a_busy_run_is_charged_to_a_request(strategy):
    links = {"edge": {"preset": "wifi", "loss": "1%"}, "backhaul": {"preset": "wan"}}
    changes = {"links": links, "strategies": {"one": strategy}, "duration": "5 s"}
    prepared = experiment(changes | {"groups.all.traffic.rate": "200 /s"})
    arrivals = prepared.arrivals()
    charges = prepared.run("one", arrivals, with_request_bytes=True).request_bytes
    totals = [
        hop["wire_bytes"] for hop in prepared.measure(arrivals)[1] if hop["direction"] != "both"
    ]
    assert charges.sum(axis=0, dtype=float).ravel() == approx(totals)


def test_the_demo_gives_no_saving_between_passes_that_answered_different_queries():
    def measured(n_answered):
        meters = {(hop, way): Meter(10**6, 10**6) for hop in HOPS for way in ("up", "down")}
        latencies_s = np.where(np.arange(120) < n_answered, 0.1, np.nan)
        return Measurement(meters, latencies_s, ["timed out"] * (120 - n_answered))

    def shown(n_raw, n_fog):
        row = {"modality": "image", "target": "text", "map": None}
        row |= compare_passes(measured(n_raw), measured(n_fog), 1000)
        figures = {"items": 120, "code_bits": 64, "k": 10, "model_wire_bytes": 1000}
        figures["modalities"] = [row]
        return row["wire_saving"], f"{demo_page.describe(figures)} {demo_page.tables(figures)}"

    assert shown(120, 120)[0] == {"edge-fog": 0, "fog-cloud": 0}
    for answered in ((43, 85), (85, 85), (120, 119)):
        savings, text = shown(*answered)
        assert savings == {"edge-fog": None, "fog-cloud": None}
        assert "no saving is given" in text and "%" not in text


def test_energy_money_and_storage_add_up(tmp_path):
    radio = {
        "send_energy": "2 mJ/B",
        "receive_energy": "1 mJ/B",
        "tail": "3 s",
        "tail_power": "1 W",
    }
    changes = {f"links.edge.{key}": value for key, value in radio.items()}
    changes |= {"links.backhaul.price_per_gb": 5, "groups.all.power": "4 W"}
    changes |= {"modalities.item.extract": "100 ms", "modalities.item.features": "500 B"}
    changes |= {"strategies": {"features": {"replies": "payloads"}}, "k": 1}
    changes |= at_times(tmp_path, 0, 1, operation=["search", "upload"])
    row = simulate(IDLE, changes).strategy("features")
    sent, received = 500 + (8 + 500 + 1000), 10 + 1000
    awake_s, busy_s = 1 + 3, 2 * 0.1 * 5
    assert row["device_energy_j"] == approx(0.002 * sent + 0.001 * received + awake_s + 4 * busy_s)
    assert row["money"] == approx(5 * (sent + received) / 1e9)
    assert row["cloud_storage_bytes"] == 8 + 8 + 1000
    assert simulate(IDLE).strategy("raw")["device_energy_j"] is None  # unknown, which is not zero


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


def test_two_strategies_get_identical_arrivals_and_another_seed_gets_others(tmp_path):
    def logged(seed):
        changes = BOTH | {"seed": seed, "groups.all.devices": 9, "duration": "12 s"}
        write_log(experiment(changes), tmp_path / "log.csv")
        rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
        return [
            [(row["time_s"], row["device"], row["item"]) for row in rows if row["strategy"] == name]
            for name in ("raw", "fog")
        ]

    raw, fog = logged(0)
    assert len(raw) > 900
    assert raw == fog
    assert logged(1)[0] != raw


def test_a_log_replaces_an_earlier_log_and_nothing_else(tmp_path):
    write_log(experiment(at_times(tmp_path, 0)), tmp_path / "log.csv")
    check_replaceable(tmp_path / "log.csv")
    for path in (tmp_path / "trace.csv", tmp_path):
        with pytest.raises(InvalidInputError, match="is not a log"):
            check_replaceable(path)


def test_recompressing_a_sound_costs_its_own_work_and_not_a_picture_s():
    sound = {"size": "8 kB", "recompressed": "50%", "recompress": "1 s"}
    changes = {"modalities.item": sound, "strategies": {"recompressed": {}}, "timeout": "1 d"}
    assert simulate(IDLE, changes).strategy("recompressed")["compute_p50_s"] == approx(5.0005)


def test_a_user_s_names_stay_text_in_every_output(tmp_path):
    name = "=<script>$\\frac$ \u6f22"
    changes = {"name": name, "strategies": {"raw": {}, name: {"hash_at": "fog"}}}
    page = write_results(simulate(IDLE, changes), tmp_path).read_text()
    assert "<script" not in page
    assert page.count("=&lt;script&gt;$\\frac$ \u6f22") > 8
    assert not re.search(r'(src|href)="(?!#|data:)', page)
    assert f"0,'{name}," in (tmp_path / "hops.csv").read_text()
    assert json.loads((tmp_path / "results.json").read_text())["scenario"] == name


def test_a_baseline_that_answers_nothing_is_reported(tmp_path):
    changes = BOTH | {"links.edge": {"preset": "lorawan"}, "modalities.item.size": "20 kB"}
    outcome = simulate(IDLE, changes)
    assert outcome.hop("device", "edge-fog")["saving"] is None
    assert "drops 100.0% of requests" in write_results(outcome, tmp_path).read_text()
    assert "NaN" not in (tmp_path / "results.json").read_text()


def test_the_manual_s_scenario_runs():
    page = (EXAMPLES.parent / "docs/simulator.md").read_text()
    outcome = simulate(tomllib.loads(re.search("```toml(.*?)```", page, re.DOTALL)[1]))
    slow, fast = (outcome.strategy("raw", point)["latency_p95_s"] for point in (0, 1))
    assert slow > 2 * fast


def test_the_examples_without_data_show_what_they_say():
    outcome = simulate(EXAMPLES / "codes-do-not-pay.toml", {"replications": 1})
    assert outcome.hop("fog-codes", "fog-cloud")["saving"] < -0.5
    outcome = simulate(EXAMPLES / "low-power-sensors.toml", {"replications": 1, "duration": "1 d"})
    assert outcome.hop("device-codes", "edge-fog")["saving"] > 0.7
    assert outcome.strategy("device-codes", point=3)["dropped_link_queue"] > 1000
