"""The demo's comparison of its two passes."""

import numpy as np

from ndcmh_cli.workflows.demo import summary
from ndcmh_cli.workflows.demo.measure import compare_passes
from ndcmh_sim.replay.relay import Meter
from ndcmh_sim.replay.testbed import Measurement
from ndcmh_sim.results.metrics import HOPS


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
        return row["wire_saving"], f"{summary.describe(figures)} {summary.tables(figures)}"

    assert shown(120, 120)[0] == {"edge-fog": 0, "fog-cloud": 0}
    for answered in ((43, 85), (85, 85), (120, 119)):
        savings, text = shown(*answered)
        assert savings == {"edge-fog": None, "fog-cloud": None}
        assert "no saving is given" in text and "%" not in text
