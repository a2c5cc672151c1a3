"""An evaluation as a file: CSV for programs, and one self-contained HTML page for people."""

import os

from ndcmh import spreadsheet
from ndcmh.evaluation import charts
from ndcmh.evaluation.protocols import PAIRED, PROTOCOLS
from ndcmh.evaluation.results import Evaluation
from ndcmh.html import write_page


def write_csv(found: Evaluation, path: str | os.PathLike[str]) -> None:
    """Write a line per method, length, protocol, kind of query and direction."""
    records = found.as_records()
    spreadsheet.write_csv(path, list(records[0]), [list(record.values()) for record in records])


def write_html(found: Evaluation, path: str | os.PathLike[str], data_name: str) -> None:
    """Write the tables and figures. Sensitivity and ablation need `Settings(studies=True)`."""
    methods, studies = list(dict.fromkeys(row.method for row in found.rows)), found.studies
    plots = {
        protocol: (charts.map_by_length(rows, methods), charts.precision_recall(rows, methods))
        for protocol in PROTOCOLS
        if protocol != PAIRED and (rows := found.select(protocol=protocol, joint=False))
    }
    write_page(
        path,
        "ndcmh.evaluation",
        "evaluation.html",
        data_name=data_name,
        notes=found.notes(),
        tables=list(found.tables()),
        protocols=PROTOCOLS,
        plots=plots,
        convergence=found.objectives and charts.convergence(found.objectives),
        studies=studies,
        sensitivity=studies and charts.sensitivity(studies),
        ablation=studies and charts.ablation(studies),
    )
