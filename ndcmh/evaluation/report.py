"""An evaluation as files: CSV for programs, one HTML page for people, and PDF plots for papers."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from ndcmh.core.files import replacing
from ndcmh.evaluation import charts
from ndcmh.evaluation.protocols import PAIRED, PROTOCOLS
from ndcmh.evaluation.results import Evaluation
from ndcmh.reporting import spreadsheet
from ndcmh.reporting.html import chart, svg, write_page


def write_csv(found: Evaluation, path: str | os.PathLike[str]) -> None:
    """Write a line per method, length, protocol, kind of query and direction."""
    records = found.as_records()
    spreadsheet.write_csv(path, list(records[0]), [list(record.values()) for record in records])


def write_html(found: Evaluation, path: str | os.PathLike[str], data_name: str) -> None:
    """Write the tables and figures. Sensitivity and ablation need `Settings(studies=True)`."""
    plots = {}
    for name, draw in _plots(found):
        with chart() as figure:
            draw(figure)
            plots[name] = svg(figure)
    write_page(
        path,
        "ndcmh.evaluation",
        "evaluation.html",
        data_name=data_name,
        notes=found.notes(),
        tables=list(found.tables()),
        protocols=PROTOCOLS,
        plots=plots,
        studies=found.studies,
    )


def write_plots(found: Evaluation, folder: str | os.PathLike[str]) -> None:
    """Write each of the report's figures into `folder`, as a PDF of its own."""
    for name, draw in _plots(found):
        with chart() as figure, replacing(Path(folder, f"{name}.pdf")) as temporary:
            draw(figure)
            figure.savefig(temporary, format="pdf")


def _plots(found: Evaluation) -> Iterator[tuple[str, Callable[[Figure], None]]]:
    methods = list(dict.fromkeys(row.method for row in found.rows))
    for protocol in PROTOCOLS:
        if protocol != PAIRED and (rows := found.select(protocol=protocol, joint=False)):
            yield f"{protocol}-map", partial(charts.map_by_length, rows, methods)
            yield f"{protocol}-precision-recall", partial(charts.precision_recall, rows, methods)
    if found.objectives:
        yield "convergence", partial(charts.convergence, found.objectives)
    if found.studies:
        yield "sensitivity", partial(charts.sensitivity, found.studies)
        yield "ablation", partial(charts.ablation, found.studies)
