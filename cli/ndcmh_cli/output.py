"""Tables, JSON and progress bars. Results go to standard output, and all else to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ndcmh.core import progress
from ndcmh.reporting.table import ResultTable

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(value: object) -> str:
    """Return `value` as text, with the terminal's control characters escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))


def counted(number: int, noun: str) -> str:
    """Return such words as "1 hit" and "1,000 hits"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def say(text: object = "") -> None:
    """Print a line of the result."""
    print(printable(text), flush=True)


def note(text: object) -> None:
    """Print a line that is not part of the result."""
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """Print the result as JSON."""
    print(json.dumps(value, indent=2), flush=True)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Cells are never markup, and columns of numbers are aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[printable(cell) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, name in enumerate(columns):
        is_number = all(re.match(r"[-+.]?\d|-?$", row[position]) for row in cells)
        table.add_column(Text(name), justify="right" if is_number else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    if title:
        say(f"\n{title}")
    Console(width=None if sys.stdout.isatty() else 400).print(table)


def print_results(tables: Iterable[ResultTable]) -> None:
    """Print tables of results, each under its title and caption."""
    for table in tables:
        heading = f"{table.title}\n{table.caption}" if table.caption else table.title
        print_table(heading, table.columns, table.rows)


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show a bar for each stage that the library announces; without a terminal, a line."""
    if sys.stderr.isatty():
        from ndcmh_cli.progress_bars import StageBars

        with (
            StageBars() as bars,
            progress.listening(lambda name, n: bars.begin(printable(name), n)),
        ):
            yield
        return
    seen: set[str] = set()

    def announce(name: str, total: int) -> progress.Advance:
        if name not in seen:
            note(f"{name}...")
        seen.add(name)
        return lambda steps: None

    with progress.listening(announce):
        yield


@contextmanager
def compiling() -> Iterator[None]:
    """Announce a block that compiles kernels, which on a first run would look like a hang."""
    advance = progress.stage("Getting ready (the first run compiles, for up to a minute)", 1)
    yield
    advance(1)
