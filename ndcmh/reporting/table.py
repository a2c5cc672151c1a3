"""A table of results, as the terminal, an HTML page and a LaTeX file show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class ResultTable:
    """A table whose cells are ready to print.

    Attributes:
        title: The line above the table.
        columns: The headings.
        rows: A cell for each column.
        text_columns: How many of the first columns hold names. The others hold figures.
        caption: What a reader needs to know beyond the title.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1
    caption: str = ""

    @classmethod
    def from_dicts(
        cls,
        title: str,
        rows: Sequence[Mapping[str, object]],
        text_columns: int = 1,
        caption: str = "",
    ) -> Self:
        """Return the table of rows that each map the same headings to their cells."""
        columns = list(rows[0]) if rows else []
        cells = [[row[column] for column in columns] for row in rows]
        return cls(title, columns, cells, text_columns, caption)
