"""Self-contained HTML pages: one frame and style, with charts and pictures inline."""

import base64
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from warnings import catch_warnings, filterwarnings

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from ndcmh.core.files import replacing

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#555555", "#b8a900")

_CHART_STYLE: Any = {
    "text.parse_math": False,  # a label may be a user's text, with dollar signs
    "svg.fonttype": "none",  # the browser sets the text, so every script has a font
    "svg.hashsalt": "ndcmh",  # equal figures give equal pages
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 10,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a0",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
}


def write_page(
    path: str | os.PathLike[str], package: str, template: str, /, **values: object
) -> None:
    """Write a page from `package`'s templates/ folder. Every value is escaped.

    A template extends "page.html" and fills its blocks `title`, `content` and, optionally,
    `style`. It can import the macro `table(columns, rows)` from "parts.html".
    """
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with replacing(path) as temporary:
        page = environment.get_template(template).render(values)
        temporary.write_text(page, "utf-8", errors="backslashreplace")


@contextmanager
def chart(width_in: float = 9.0, height_in: float = 3.6) -> Iterator[Figure]:
    """Yield a figure in the pages' style. Draw on it, and call `svg`, inside the block.

    No text is parsed as mathematics, so a logarithmic axis needs a plain tick formatter.
    """
    with matplotlib.rc_context(_CHART_STYLE), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width_in, height_in), layout="constrained")


def svg(figure: Figure) -> Markup:
    """Return a figure as an element to put in a page."""
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return Markup("<svg" + text.getvalue().partition("<svg")[2])


def data_uri(content: bytes, media_type: str) -> str:
    """Return an address that holds `content` itself, for a `src` attribute."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
