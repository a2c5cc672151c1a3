"""An evaluation as the tables that papers print: methods down, directions and lengths across."""

from collections.abc import Iterator, Sequence

from ndcmh.evaluation.method import KINDS
from ndcmh.evaluation.protocols import PAIRED, PROTOCOLS
from ndcmh.evaluation.results import Evaluation, Row, group_rows
from ndcmh.reporting import latex
from ndcmh.reporting.numbers import format_score


def paper_tables(evaluation: Evaluation) -> Iterator[str]:
    """Yield a LaTeX table of each protocol's MAP, or MRR for paired. Joint codes are left out."""
    for protocol in PROTOCOLS:
        if rows := evaluation.select(protocol=protocol, joint=False):
            yield _table(protocol, rows, len(evaluation.set_up["seeds"]))


def _table(protocol: str, rows: Sequence[Row], n_seeds: int) -> str:
    metric = "mrr" if protocol == PAIRED else "map"
    seeds = f"Mean and standard deviation over {n_seeds} seeds." if n_seeds > 1 else "One seed."
    caption = f"{metric.upper()}, {protocol}. {PROTOCOLS[protocol]} {seeds}"

    directions = list(dict.fromkeys(row.direction for row in rows))
    lengths = sorted({row.bits for row in rows if row.bits}) or [0]
    spans = [latex.multicolumn(len(lengths), latex.escape(name)) for name in directions]
    headings = [f"{bits} bits" if bits else "" for bits in lengths] * len(directions)
    header = [["", "", *spans], ["Queries", "Method", *headings]]

    by_kind = group_rows(rows, lambda row: row.kind)
    sections = [_section(by_kind[kind], lengths, metric) for kind in KINDS if kind in by_kind]
    return latex.table(caption, "ll" + "c" * len(headings), header, sections)


def _section(rows: Sequence[Row], lengths: Sequence[int], metric: str) -> list[list[str]]:
    """Return a line for each method, of rows that have one kind of query."""
    lines = []
    for method, method_rows in group_rows(rows, lambda row: row.method).items():
        line = [rows[0].kind, latex.escape(method)]
        for direction_rows in group_rows(method_rows, lambda row: row.direction).values():
            cells = {row.bits: _cell(row, metric) for row in direction_rows}
            if None in cells:  # a method without a code length spans them all
                line.append(latex.multicolumn(len(lengths), cells[None]))
            else:
                line.extend(cells.get(bits, "") for bits in lengths)
        lines.append(line)
    return lines


def _cell(row: Row, metric: str) -> str:
    cell = format_score(row.mean[metric])
    if row.sd:
        cell += rf"{{\tiny$\pm${format_score(row.sd[metric])}}}"
    return cell
