"""An outcome as a folder of files: JSON, CSV and an HTML report."""

import json
import os
from functools import partial
from pathlib import Path

from ndcmh.core.files import replacing
from ndcmh.reporting import html, spreadsheet
from ndcmh_sim.report import charts, summary, tables
from ndcmh_sim.results.outcome import Outcome

CHARTED_POINTS = 8  # later points of a sweep get tables alone


def write_results(outcome: Outcome, folder: str | os.PathLike[str]) -> Path:
    """Write results.json, strategies.csv, hops.csv and report.html, and return the report's path.

    Args:
        outcome: What `simulate` returned.
        folder: It is made if need be. Files of these names in it are replaced.
    """
    folder = Path(folder)
    with replacing(folder / "results.json") as temporary:
        temporary.write_text(json.dumps(outcome.as_json(), indent=2))
    spreadsheet.write_dicts(folder / "strategies.csv", outcome.strategies)
    spreadsheet.write_dicts(folder / "hops.csv", outcome.hops)
    _write_report(outcome, folder / "report.html")
    return folder / "report.html"


def _write_report(outcome: Outcome, path: Path) -> None:
    scenario = outcome.study.points[0].scenario
    has_quality = any(row["map"] is not None for row in outcome.strategies)
    html.write_page(
        path,
        __package__,
        "report.html",
        scenario=scenario,
        description=summary.describe(outcome),
        points=[_point(outcome, point) for point in range(len(outcome.study.points))],
        sweep_chart=partial(charts.sweep, outcome),
        sweep_table=tables.sweep_table(outcome),
        quality_chart=partial(charts.quality, outcome) if has_quality else None,
        links_table=tables.links_table(scenario),
        sources={name: scenario.link(name).source for name in scenario.link_names},
    )


def _point(outcome: Outcome, point: int) -> dict[str, object]:
    """Return what the page shows of one point. A section is a table and its chart, if any."""
    bytes_chart = latency_chart = None
    if point < CHARTED_POINTS:
        bytes_chart = partial(charts.wire_bytes, outcome, point)
        latency_chart = partial(charts.latency, outcome, point)
    bytes_table, latency_table, costs_table = tables.point_tables(outcome, point)
    parameters = outcome.study.points[point].parameters
    return {
        "label": ", ".join(f"{key} = {value}" for key, value in parameters.items()),
        "findings": summary.findings(outcome, point),
        "sections": [
            (bytes_table, bytes_chart),
            (latency_table, latency_chart),
            (costs_table, None),
            (tables.hop_table(outcome, point), None),
        ],
    }
