"""The options that choose items by their tags and fields, and the times and ranges in them."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli.options import Group

if TYPE_CHECKING:
    from ndcmh.core.fields import Range
    from ndcmh.core.query import TagFilter

TIME = "time"
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


@dataclass(frozen=True)
class Filtering(Group):
    """A filter on tags and fields."""

    tag: Annotated[list[str] | None, Option(help="Only items with all these tags.")] = None
    any_tag: Annotated[list[str] | None, Option(help="Only items with one of these.")] = None
    not_tag: Annotated[list[str] | None, Option(help="Only items with none of these.")] = None
    ranges: Annotated[
        list[str] | None,
        Option(
            "--range",
            metavar="FIELD=LOW..HIGH",
            help="Only items whose field is within these, inclusive. One may be left out.",
        ),
    ] = None
    since: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help='Only items whose "time" is from then on: 2026, 2026-06-01, 2026-06-01T14:30, '
            "or 90m, 2h or 7d ago.",
        ),
    ] = None
    until: Annotated[
        str | None,
        Option(metavar="TIME", help="Only items up to then. A whole day, month or year counts."),
    ] = None

    def where(self) -> "TagFilter | None":
        """Return the filter, or None if no option was given."""
        from ndcmh.core.fields import Range
        from ndcmh.core.query import Filter, as_filter

        given = [_named_range(text) for text in self.ranges or ()]
        if self.since is not None:
            given.append((TIME, Range(gte=period_of(self.since, "--since")[0])))
        if self.until is not None:
            given.append((TIME, Range(lte=period_of(self.until, "--until")[1])))
        ranges: dict[str, Range] = {}
        for name, new in given:
            old = ranges.get(name, new)
            ranges[name] = Range(gte=max(old.low, new.low), lte=min(old.high, new.high))
        return as_filter(Filter(self.tag or (), self.any_tag or None, self.not_tag or (), ranges))


def number_of(text: str) -> float:
    """Return the number that a text spells. A whole one stays an int, which is never rounded."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def _named_range(text: str) -> "tuple[str, Range]":
    from ndcmh.core.fields import Range

    name, _, bounds = text.rpartition("=")
    try:
        low, high = (number_of(each) if each else None for each in bounds.split(".."))
        if name and "..." not in bounds:
            return name, Range(gte=low, lte=high)
    except ValueError:
        pass
    raise InvalidInputError(
        f"--range takes such as size=10..20, size=10.. or size=..20, not {text!r}"
    )


def period_of(text: str, option: str) -> tuple[float, float]:
    """Return the first and last moment of a year, month, day or instant, in seconds since 1970.

    It is local time, unless it has a zone.
    """
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            moment = datetime.now().timestamp() - float(ago[1]) * UNIT_SECONDS[ago[2]]
            return moment, moment
        if re.fullmatch(r"\d{4}", text):
            start, stop = datetime(int(text), 1, 1), datetime(int(text) + 1, 1, 1)
        elif re.fullmatch(r"\d{4}-\d\d", text):
            start = datetime.fromisoformat(f"{text}-01")
            stop = (start + timedelta(days=31)).replace(day=1)
        elif re.fullmatch(r"\d{4}-?\d\d-?\d\d", text):
            start = datetime.fromisoformat(text)
            stop = start + timedelta(days=1)
        elif text.isdecimal():
            raise ValueError  # seconds since 1970, which ISO 8601 could take for a date
        else:
            moment = datetime.fromisoformat(text).timestamp()
            return moment, moment
        return start.timestamp(), math.nextafter(stop.timestamp(), -math.inf)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"{option} takes a time such as 2026-06, 2026-06-01T14:30 or 2h (ago), not {text!r}"
        ) from None
