"""An evaluation as the tables that papers print: methods down, directions and lengths across."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from ndcmh.core.files import replacing
from ndcmh.evaluation.method import KINDS
from ndcmh.evaluation.protocols import PAIRED, PROTOCOLS
from ndcmh.evaluation.results import Evaluation, Row, short

_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "<": "$<$", ">": "$>$", "|": "$|$"}
)


def write_latex(found: Evaluation, path: str | os.PathLike[str]) -> None:
    """Write a booktabs table of each protocol's MAP, or of MRR for paired. No codes are joint."""
    lines = [r"% Needs \usepackage{booktabs}."]
    lines += [f"% {line}" for note in found.notes() for line in note.splitlines()]
    for protocol in PROTOCOLS:
        if rows := found.select(protocol=protocol, joint=False):
            lines += ["", *_table(rows, len(found.set_up["seeds"]))]
    with replacing(path) as temporary:
        temporary.write_text("\n".join([*lines, ""]), "utf-8", errors="backslashreplace")


def _table(rows: Sequence[Row], n_seeds: int) -> Iterator[str]:
    protocol = rows[0].protocol
    figure = "mrr" if protocol == PAIRED else "map"
    directions = list(dict.fromkeys(f"{row.query} to {row.target}" for row in rows))
    lengths = sorted({row.bits for row in rows if row.bits}) or [0]
    seeds = f"Mean and standard deviation over {n_seeds} seeds." if n_seeds > 1 else "One seed."
    yield r"\begin{table*}\centering\small"
    yield rf"\caption{{{figure.upper()}, {protocol}. {PROTOCOLS[protocol]} {seeds}}}"
    yield rf"\begin{{tabular}}{{ll{'c' * len(lengths) * len(directions)}}}\toprule"
    yield _line("", "", *(_across(len(lengths), name.translate(_ESCAPES)) for name in directions))
    yield _line("Queries", "Method", *[f"{n} bits" if n else "" for n in lengths] * len(directions))
    for kind, alike in groupby(sorted(rows, key=lambda r: KINDS.index(r.kind)), lambda r: r.kind):
        yield r"\midrule"
        for method, own in _by_method(list(alike)).items():
            cells = (cell for each in own.values() for cell in _cells(each, lengths, figure))
            yield _line(kind, method.translate(_ESCAPES), *cells)
    yield r"\bottomrule\end{tabular}\end{table*}"


def _by_method(rows: Sequence[Row]) -> dict[str, dict[tuple[str, str], list[Row]]]:
    found: dict[str, dict[tuple[str, str], list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        found[row.method][row.query, row.target].append(row)
    return found


def _cells(rows: Sequence[Row], lengths: Sequence[int], figure: str) -> list[str]:
    """Return one method's cells in one direction. Without a length, it spans them all."""
    shown = {
        row.bits: short(row.mean[figure])
        + (rf"{{\tiny$\pm${short(row.sd[figure])}}}" if row.sd else "")
        for row in rows
    }
    return (
        [_across(len(lengths), shown[None])]
        if None in shown
        else [shown.get(n, "") for n in lengths]
    )


def _across(n_columns: int, text: str) -> str:
    return rf"\multicolumn{{{n_columns}}}{{c}}{{{text}}}"


def _line(*cells: str) -> str:
    return " & ".join(cells) + r" \\"
