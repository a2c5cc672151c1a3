"""The report, the CSV files and the log of requests."""

import csv
import json
import re

import pytest

from ndcmh.errors import InvalidInputError
from ndcmh_sim import simulate, write_results
from ndcmh_sim.report.request_log import check_replaceable, write_log
from sim.scenarios import BOTH, IDLE, at_times, experiment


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
