"""HTML pages that need no other file: the style, charts and pictures are inline."""

import base64
import os

import jinja2

from ndcmh.core.files import replacing
from ndcmh.reporting.charts import to_svg


def write_page(
    path: str | os.PathLike[str], package: str, template: str, /, **values: object
) -> None:
    """Write a page from a Jinja template.

    A template extends "page.html" and fills its blocks `title`, `content` and, optionally, `style`.
    The filter `svg` draws a `Chart`, and the macro `table` in "parts.html" shows a `ResultTable`.

    Args:
        path: The file to write or replace.
        package: The package whose templates/ folder holds the template.
        template: The template's file name.
        **values: The template's variables. Text is escaped.
    """
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = to_svg
    page = environment.get_template(template).render(values)
    with replacing(path) as temporary:
        temporary.write_text(page, "utf-8", errors="backslashreplace")


def data_uri(content: bytes, media_type: str) -> str:
    """Return an address that holds `content` itself, for a `src` attribute."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
