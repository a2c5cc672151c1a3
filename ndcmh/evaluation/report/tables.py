"""An evaluation as the tables of the terminal and the HTML page."""

from collections.abc import Sequence

from ndcmh.evaluation.method import KINDS
from ndcmh.evaluation.protocols import PAIRED, PROTOCOLS
from ndcmh.evaluation.results import Evaluation, Row, group_rows
from ndcmh.reporting.numbers import MISSING, format_score
from ndcmh.reporting.table import ResultTable

BRIEF_METRICS = 3  # what fits in a terminal

_JOINT = "Each stored code comes from all of its item's views, so the task is partly same-modality."
_HEADINGS = {
    "map": "MAP",
    "map_at_k": "MAP@{k}",
    "precision_at_k": "P@{k}",
    "recall_at_k": "R@{k}",
    "f_measure_at_k": "F@{k}",
    "mrr": "MRR",
    "own_mrr": "Own MRR",
    "percentage": "In top 20%",
}


def tables_by_protocol(evaluation: Evaluation, brief: bool = False) -> dict[str, list[ResultTable]]:
    """Return a table for each protocol and pair of modalities, with joint codes apart.

    A cell gives both directions between the two. A `brief` table leaves out recall and F-measure.
    """
    modalities = list(evaluation.set_up["features"])

    def task(row: Row) -> tuple[bool, str]:
        first, second = sorted((row.query, row.target), key=modalities.index)
        return row.joint, f"{first} to {second} / {second} to {first}"

    tables: dict[str, list[ResultTable]] = {}
    for protocol in PROTOCOLS:
        ordered = sorted(evaluation.select(protocol=protocol), key=lambda row: row.joint)
        for (_, directions), rows in group_rows(ordered, task).items():
            table = _table(rows, directions, evaluation.cut_off(protocol), brief)
            tables.setdefault(protocol, []).append(table)
    return tables


def _table(rows: Sequence[Row], directions: str, k: int, brief: bool) -> ResultTable:
    first = rows[0]
    if first.joint:
        title, caption = f"{first.protocol}, joint codes: {directions}", _JOINT
    else:
        title, caption = f"{first.protocol}: {directions}", PROTOCOLS[first.protocol]
    if "chance" in first.mean:
        caption += f" Chance MAP is {format_score(first.mean['chance'])}."

    metrics = [name for name in first.mean if name in _HEADINGS]
    if brief and first.protocol != PAIRED:
        metrics = metrics[:BRIEF_METRICS]
    ordered = sorted(rows, key=lambda row: KINDS.index(row.kind))
    pairs = group_rows(ordered, lambda row: (row.kind, row.method, row.bits))
    lines = [_line(pair, metrics, k) for pair in pairs.values()]
    return ResultTable.from_dicts(title, lines, text_columns=2, caption=caption)


def _line(pair: Sequence[Row], metrics: Sequence[str], k: int) -> dict[str, str]:
    """Return one method's cells at one length, from the rows of its two directions."""
    first = pair[0]
    line = {"Queries": first.kind, "Method": first.method, "Bits": str(first.bits or MISSING)}
    if first.detail_bits:
        line["Bits"] += f" ({first.detail_bits} detail)"
    for metric in metrics:
        cells = (_cell(row, metric, with_sd=metric == metrics[0]) for row in pair)
        line[_HEADINGS[metric].format(k=k)] = " / ".join(cells)
    distinct = [row.mean.get("distinct_codes") for row in pair]
    line["Distinct"] = " / ".join(f"{count:,.0f}" for count in distinct if count) or MISSING
    line["Train s"] = f"{first.mean['training_s']:.1f}"
    return line


def _cell(row: Row, metric: str, *, with_sd: bool) -> str:
    cell = format_score(row.mean[metric])
    if with_sd and metric in row.sd:
        cell += f" ±{format_score(row.sd[metric])}"
    return cell
