"""The report's charts. Each function draws on an empty figure."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ndcmh.reporting.html import COLOURS
from ndcmh_sim.results.metrics import HOPS, Row
from ndcmh_sim.results.outcome import Outcome
from ndcmh_sim.scenario.units import show

MARKERS = "os^Dv<>P"
MOST_LABELS = 12  # of a sweep's points, along an axis
PER_REQUEST = "wire_bytes_per_request"


def _numbers(rows: list[Row], key: str) -> Any:
    return np.array([row.get(key) for row in rows], float)


def _ticks(axis: Any, unit: str) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value, unit).replace(".0%", "%")))
    axis.set_minor_formatter(NullFormatter())


def _span(axis: Any, values: Any, unit: str) -> None:
    """Label an axis of sizes or times. It is logarithmic where the values lie far apart."""
    known = values[np.isfinite(values) & (values > 0)]
    setters = [getattr(axis.axes, f"set_{axis.axis_name}{what}") for what in ("scale", "lim")]
    if len(known) and known.max() > 20 * known.min():
        setters[0]("log")
        axis.set_major_locator(LogLocator(numticks=6))
        setters[1](10 ** np.floor(np.log10(known.min() / 1.5)), None)
    else:
        setters[1](0, 1.1 * known.max(initial=1e-3))
    _ticks(axis, unit)


def _strategy_rows(axes: Any, rows: list[Row]) -> None:
    axes.set_yticks(range(len(rows)), [row["strategy"] for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)


def wire_bytes(figure: Figure, outcome: Outcome, point: int) -> None:
    """Bytes per request on each hop, up and down, with the saving."""
    rows, panels = outcome.at(point), figure.subplots(1, 2, sharex=True, sharey=True)
    drawn = []
    for axes, hop in zip(panels, HOPS, strict=True):
        for way, shift in (("up", -0.19), ("down", 0.19)):
            hops = [outcome.hop(row["strategy"], hop, way, point) for row in rows]
            drawn.append(sizes := _numbers(hops, PER_REQUEST))
            bars = axes.barh(np.arange(len(rows)) + shift, np.nan_to_num(sizes), 0.36, label=way)
            axes.bar_label(bars, [show(size, "B") for size in sizes], padding=3, fontsize=8)
        for place, row in enumerate(rows[1:], 1):
            saving = outcome.hop(row["strategy"], hop, "both", point)["saving"]
            colour = COLOURS[1] if (saving or 0) < 0 else COLOURS[2]
            colour = colour if abs(saving or 0) >= 0.0005 else COLOURS[6]
            at = {"transform": axes.get_yaxis_transform(), "va": "center", "weight": "bold"}
            axes.text(1.02, place, show(saving, "%"), color=colour, **at)
        axes.text(1.02, 0, "saving", transform=axes.get_yaxis_transform(), va="center")
        axes.set_title(hop)
        _strategy_rows(axes, rows)
    _span(panels[0].xaxis, np.concatenate(drawn), "B")
    low, high = panels[0].get_xlim()
    panels[0].set_xlim(low, high * ((high / low) ** 0.15 if low else 1.1))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


def latency(figure: Figure, outcome: Outcome, point: int) -> None:
    """The parts of the mean latency, and the 95th percentile."""
    rows, axes = outcome.at(point), figure.subplots()
    places, left = np.arange(len(rows)), np.zeros(len(rows))
    for part, colour in (("transmission", 0), ("compute", 2), ("queueing", 3)):
        widths = np.nan_to_num(_numbers(rows, f"{part}_mean_s"))
        axes.barh(places, widths, 0.6, left=left, color=COLOURS[colour], label=part)
        left = left + widths
    for rank, marker in ((50, "o"), (95, "D")):
        seconds = _numbers(rows, f"latency_p{rank}_s")
        axes.plot(seconds, places, marker, color="#1c2530", ms=5, mec="white", label=f"p{rank}")
    for place, row in enumerate(rows):
        if row["dropped_share"] >= 0.0005:
            text, at = f"{show(row['dropped_share'], '%')} dropped", axes.get_yaxis_transform()
            axes.text(1.01, place, text, transform=at, va="center", color=COLOURS[1])
    _strategy_rows(axes, rows)
    _ticks(axes.xaxis, "s")
    figure.legend(loc="outside lower center", ncols=5)


def _series(outcome: Outcome) -> list[tuple[list[Row], dict[str, Any]]]:
    """Return each strategy's rows over the points, and its look."""
    return [
        (
            [row for row in outcome.strategies if row["strategy"] == name],
            {"color": COLOURS[n % 8], "marker": MARKERS[(n + n // 8) % 8], "label": name},
        )
        for n, name in enumerate(dict.fromkeys(row["strategy"] for row in outcome.strategies))
    ]


def _legend(figure: Figure, outcome: Outcome) -> None:
    looks = [look for _, look in _series(outcome)]
    handles = [Line2D([], [], ls="", **look) for look in looks]
    figure.legend(handles, [look["label"] for look in looks], loc="outside right center")


def _on_hop(outcome: Outcome, rows: list[Row], hop: str) -> list[Row]:
    return [outcome.hop(row["strategy"], hop, "both", row["point"]) for row in rows]


def quality(figure: Figure, outcome: Outcome) -> None:
    """MAP against bytes per request, for every strategy and point."""
    panels, drawn = figure.subplots(1, 2, sharex=True, sharey=True), []
    for axes, hop in zip(panels, HOPS, strict=True):
        for rows, look in _series(outcome):
            drawn.append(sizes := _numbers(_on_hop(outcome, rows, hop), PER_REQUEST))
            axes.plot(sizes, _numbers(rows, "map"), ls="", ms=9, mfc="none", mew=2, **look)
        axes.set(title=hop, xlabel="wire bytes per request")
    scores = _numbers(outcome.strategies, "map")
    panels[0].set(
        ylabel="MAP", ylim=(np.nanmin(scores) - 0.05, min(1.01, np.nanmax(scores) + 0.05))
    )
    _span(panels[0].xaxis, np.concatenate(drawn), "B")
    _legend(figure, outcome)


def sweep(figure: Figure, outcome: Outcome) -> None:
    """Bytes, latency and drops at each point, with their 95% intervals."""
    points, panels = outcome.study.points, figure.subplots(2, 2, sharex=True).ravel()
    plots = [(f"{hop}: wire bytes per request", hop, PER_REQUEST, "B") for hop in HOPS]
    plots += [("p95 latency", "", "latency_p95_s", "s"), ("dropped", "", "dropped_share", "%")]
    names = [", ".join(map(str, point.parameters.values())) for point in points]
    step = -(-len(names) // MOST_LABELS)
    slant = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 36 else {}
    for axes, (title, hop, key, unit) in zip(panels, plots, strict=True):
        drawn = []
        for rows, look in _series(outcome):
            shown = _on_hop(outcome, rows, hop) if hop else rows
            drawn.append(values := _numbers(shown, key))
            halves = _numbers(shown, f"{key}_ci95")
            axes.errorbar(_numbers(rows, "point"), values, halves, mfc="none", **look)
        _span(axes.yaxis, np.ones(1) if unit == "%" else np.concatenate(drawn), unit)
        axes.set_title(title)
        axes.set_xticks(range(0, len(names), step), names[::step], **slant)
    panels[-1].set_ylim(-0.03, 1.03)
    figure.supxlabel(", ".join(points[0].parameters), fontsize=10)
    _legend(figure, outcome)
