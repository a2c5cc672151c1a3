"""The paper's five kinds of figure. Each function sizes an empty figure, and draws on it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ndcmh.evaluation.method import KINDS
from ndcmh.evaluation.results import Row, Studies, Trial, group_rows
from ndcmh.reporting.charts import COLOURS, GREY, RED
from ndcmh.reporting.numbers import format_score

_COLOURS = (*COLOURS, "#7a3fb0", "#8c564b")
_DASHES = dict(zip(KINDS, ("-", "--", ":"), strict=True))

Style = dict[str, Any]


def map_by_length(rows: Sequence[Row], methods: Sequence[str], figure: Figure) -> None:
    """Plot one protocol's MAP against the code length. A method without one is a level line."""
    lengths = sorted({row.bits for row in rows if row.bits})

    def draw(axes: Axes, line: Sequence[Row], style: Style) -> None:
        line = sorted(line, key=lambda row: row.bits or 0)
        means = [row.mean["map"] for row in line]
        deviations = [row.sd.get("map", 0) for row in line]
        if line[0].bits is None:
            axes.axhline(means[0], linewidth=1.2, **style)
        else:
            places = [lengths.index(row.bits or 0) for row in line]
            axes.plot(places, means, marker="o", markersize=4, **style)
            axes.errorbar(places, means, deviations, fmt="none", color=style["color"], capsize=2)
        axes.set_xticks(range(len(lengths)), map(str, lengths))
        axes.set(xlabel="bits", ylabel="MAP")

    _by_direction(figure, rows, methods, draw, rows[0].mean["chance"])


def precision_recall(rows: Sequence[Row], methods: Sequence[str], figure: Figure) -> None:
    """Plot one protocol's precision against recall, for each method's longest code."""

    def draw(axes: Axes, line: Sequence[Row], style: Style) -> None:
        recall, precision = zip(*max(line, key=lambda row: row.bits or 0).curve, strict=True)
        axes.plot(recall, precision, linewidth=1.4, **style)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1))

    # A random order's precision is that of the whole database, where every curve ends.
    _by_direction(figure, rows, methods, draw, rows[0].curve[-1][1])


def _by_direction(
    figure: Figure,
    rows: Sequence[Row],
    methods: Sequence[str],
    draw: Callable[[Axes, Sequence[Row], Style], None],
    chance: float,
) -> None:
    """Draw a panel for each direction, with a line for each method and kind of query."""
    panels = group_rows(rows, lambda row: row.direction)
    figure.set_size_inches(10, 3.6 * len(panels) / 2)
    grid = figure.subplots(len(panels) // 2, 2, squeeze=False)
    for axes, (title, panel_rows) in zip(grid.flat, panels.items(), strict=True):
        lines = group_rows(panel_rows, lambda row: (row.method, row.kind))
        for (method, kind), line in lines.items():
            colour = _COLOURS[methods.index(method) % len(_COLOURS)]
            label = f"{method}, {kind}"
            draw(axes, line, {"color": colour, "linestyle": _DASHES[kind], "label": label})
        axes.axhline(chance, color=GREY, linewidth=0.8, label="chance")
        axes.set_title(title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize=9)


def convergence(objectives: Mapping[str, Sequence[float]], figure: Figure) -> None:
    """Plot each objective against the iteration, as a share of its first value."""
    figure.set_size_inches(7, 3)
    axes = figure.subplots()
    for label, history in objectives.items():
        shares = np.divide(history, history[0])
        axes.plot(range(1, len(history) + 1), shares, marker="o", markersize=3, label=label)
    axes.set(xlabel="iteration", ylabel="objective / its first value")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right upper")


def sensitivity(studies: Studies, figure: Figure) -> None:
    """Plot the validation MAP along the grid of each trade-off."""
    figure.set_size_inches(11, 3.1)
    panels = figure.subplots(1, len(studies.sensitivity), sharey=True)
    for axes, (name, trials) in zip(panels, studies.sensitivity.items(), strict=True):
        values = np.array([trial.map for trial in trials], float)
        axes.plot(values, "o-", markersize=5, label="the paper's method")
        refused = np.where(np.isnan(values), 0.01, np.nan)
        axes.plot(refused, "x", color=RED, label="training refused the codes")
        axes.set_xticks(range(len(values)), [f"{v:g}" for v in studies.grid], rotation=60)
        axes.set_title(name)
    best = max(trial.map or 0 for trials in studies.sensitivity.values() for trial in trials)
    panels[0].set(ylabel="validation MAP", ylim=(0, 1.15 * best or 1))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)


def ablation(studies: Studies, figure: Figure) -> None:
    """Plot the validation MAP with each part of the method left out, and how far codes moved."""
    figure.set_size_inches(8, 3.2)
    axes = figure.subplots()
    trials = studies.ablation.values()
    bars = axes.barh(list(studies.ablation), [trial.map or 0 for trial in trials], height=0.6)
    axes.bar_label(bars, [*map(_bar_label, trials)], padding=4)
    axes.set(xlabel="validation MAP")
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)


def _bar_label(trial: Trial) -> str:
    if trial.map is None:
        return "refused"
    return f"{format_score(trial.map)} ({trial.moved:.0%} of bits moved)"
