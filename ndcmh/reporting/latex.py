"""LaTeX tables in the style of the booktabs package."""

import os
from collections.abc import Iterable, Sequence

from ndcmh.core.files import replacing

_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "<": "$<$", ">": "$>$", "|": "$|$"}
)

Rows = Sequence[Sequence[str]]


def escape(text: str) -> str:
    """Return the LaTeX that prints `text` as it is."""
    return text.translate(_ESCAPES)


def multicolumn(n_columns: int, cell: str) -> str:
    """Return a cell that is centred over several columns."""
    return rf"\multicolumn{{{n_columns}}}{{c}}{{{cell}}}"


def table(caption: str, alignment: str, header: Rows, sections: Iterable[Rows]) -> str:
    """Return a table as wide as the page. All text is LaTeX already; see `escape`.

    Args:
        caption: The text above the table.
        alignment: One of l, c and r for each column.
        header: The rows of headings.
        sections: Groups of rows, with a rule above each.
    """
    lines = [
        r"\begin{table*}\centering\small",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignment}}}\toprule",
        *map(_line, header),
    ]
    for rows in sections:
        lines.append(r"\midrule")
        lines.extend(map(_line, rows))
    lines.append(r"\bottomrule\end{tabular}\end{table*}")
    return "\n".join(lines)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def write_tables(path: str | os.PathLike[str], tables: Iterable[str], notes: Iterable[str]) -> None:
    """Write what `table` returned to a file for a paper to include, with `notes` as comments."""
    comments = [r"% Needs \usepackage{booktabs}."]
    comments += [f"% {line}" for note in notes for line in note.splitlines()]
    text = "\n\n".join(["\n".join(comments), *tables]) + "\n"
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8", errors="backslashreplace")
