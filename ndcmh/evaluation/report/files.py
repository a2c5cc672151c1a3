"""An evaluation as files: CSV for programs, an HTML page for people, LaTeX and PDF for papers."""

import os
from functools import partial
from pathlib import Path

from ndcmh.evaluation.protocols import PAIRED, PROTOCOLS
from ndcmh.evaluation.report import charts
from ndcmh.evaluation.report.paper_tables import paper_tables
from ndcmh.evaluation.report.tables import tables_by_protocol
from ndcmh.evaluation.results import Evaluation
from ndcmh.reporting import html, latex, spreadsheet
from ndcmh.reporting.charts import Chart, write_file


def write_csv(evaluation: Evaluation, path: str | os.PathLike[str]) -> None:
    """Write a line for each method, length, protocol, kind of query and direction."""
    spreadsheet.write_dicts(path, evaluation.as_records())


def write_latex(evaluation: Evaluation, path: str | os.PathLike[str]) -> None:
    """Write a table for each protocol, as papers print it."""
    latex.write_tables(path, paper_tables(evaluation), evaluation.notes())


def write_html(evaluation: Evaluation, path: str | os.PathLike[str], data_name: str) -> None:
    """Write the tables and charts. Sensitivity and ablation need `Settings(studies=True)`."""
    html.write_page(
        path,
        __package__,
        "evaluation.html",
        data_name=data_name,
        notes=evaluation.notes(),
        tables_by_protocol=tables_by_protocol(evaluation),
        protocols=PROTOCOLS,
        charts=_named_charts(evaluation),
        studies=evaluation.studies,
    )


def write_plots(evaluation: Evaluation, folder: str | os.PathLike[str]) -> None:
    """Write each of the page's charts into `folder`, as a PDF file of its own."""
    for name, chart in _named_charts(evaluation).items():
        write_file(Path(folder, f"{name}.pdf"), chart)


def _named_charts(evaluation: Evaluation) -> dict[str, Chart]:
    methods = list(dict.fromkeys(row.method for row in evaluation.rows))
    named: dict[str, Chart] = {}
    for protocol in PROTOCOLS:
        rows = evaluation.select(protocol=protocol, joint=False)
        if rows and protocol != PAIRED:
            named[f"{protocol}-map"] = partial(charts.map_by_length, rows, methods)
            named[f"{protocol}-precision-recall"] = partial(charts.precision_recall, rows, methods)
    if evaluation.objectives:
        named["convergence"] = partial(charts.convergence, evaluation.objectives)
    if evaluation.studies:
        named["sensitivity"] = partial(charts.sensitivity, evaluation.studies)
        named["ablation"] = partial(charts.ablation, evaluation.studies)
    return named
