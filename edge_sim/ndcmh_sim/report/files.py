"""Writing an outcome to a folder: JSON, CSV and a self-contained HTML report."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from markupsafe import Markup

from ndcmh.core.files import replacing
from ndcmh.reporting import html
from ndcmh.reporting.spreadsheet import write_csv
from ndcmh_sim.report import charts, summary
from ndcmh_sim.report.summary import Table
from ndcmh_sim.results.outcome import Outcome
from ndcmh_sim.scenario.schema import Scenario
from ndcmh_sim.scenario.units import show

CHARTED_POINTS = 8  # later points of a sweep get tables alone


def write_results(outcome: Outcome, folder: str | os.PathLike[str]) -> Path:
    """Write results.json, strategies.csv, hops.csv and report.html. Return the report's path."""
    folder = Path(folder)
    with replacing(folder / "results.json") as temporary:
        temporary.write_text(json.dumps(outcome.as_json(), indent=2))
    for name, rows in (("strategies", outcome.strategies), ("hops", outcome.hops)):
        write_csv(folder / f"{name}.csv", [*rows[0]], ([*row.values()] for row in rows))
    _write_report(outcome, folder / "report.html")
    return folder / "report.html"


def _write_report(outcome: Outcome, path: Path) -> None:
    """Write the report as one file that needs no network."""
    points, scenario = outcome.study.points, outcome.study.points[0].scenario
    has_quality = any(row["map"] is not None for row in outcome.strategies)
    is_sweep = len(points) > 1
    html.write_page(
        path,
        __package__,
        "report.html",
        scenario=scenario,
        lead=summary.describe(outcome),
        sweep=is_sweep and (_drawn(charts.sweep, 6.0, outcome), summary.sweep_table(outcome)),
        quality=has_quality and _drawn(charts.quality, 3.4, outcome),
        points=[_point(outcome, number) for number in range(len(points))],
        links=_links(scenario),
        sources={name: scenario.link(name).source for name in scenario.link_names},
    )


def _drawn(draw: Callable[..., None], height_in: float, *arguments: object) -> Markup:
    with html.chart(11, height_in) as figure:
        draw(figure, *arguments)
        return html.svg(figure)


def _point(outcome: Outcome, number: int) -> dict[str, object]:
    n_rows, is_charted = len(outcome.at(number)), number < CHARTED_POINTS
    drawings = [
        is_charted and _drawn(draw, 1 + n_rows * row_in, outcome, number)
        for draw, row_in in ((charts.wire_bytes, 0.45), (charts.latency, 0.3))
    ]
    tables = [*summary.point_tables(outcome, number), summary.hop_table(outcome, number)]
    return {
        "label": summary.label(outcome, number),
        "findings": summary.findings(outcome, number),
        "sections": list(zip(tables, [*drawings, None, None], strict=True)),
    }


def _links(scenario: Scenario) -> Table:
    rows = []
    for name in dict.fromkeys(scenario.link_names):
        link = scenario.link(name)
        rates = [
            trace.name if trace else show(8 * (rate or 0), "B").replace("B", "bit/s")
            for rate, trace in ((link.up, link.up_trace), (link.down, link.down_trace))
        ]
        times = [show(link.delay, "s"), show(link.jitter, "s")]
        shares = [show(link.loss, "%"), show(link.duty_cycle, "%")]
        rows.append([name, link.framing, *rates, *times, *shares, link.shared_by])
    qualities = ("delay", "jitter", "loss", "duty cycle")
    return Table("Links", ["link", "framing", "up", "down", *qualities, "shared by"], rows, 2)
