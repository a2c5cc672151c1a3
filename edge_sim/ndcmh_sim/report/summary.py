"""An outcome in words and tables, for the terminal and the report alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ndcmh_sim.results.metrics import HOPS, Row
from ndcmh_sim.results.outcome import Outcome
from ndcmh_sim.scenario.schema import GENERATED
from ndcmh_sim.scenario.units import show

NOTABLE_DROPS = 0.005
WITH_INTERVALS = ("saving", "latency_p50_s", "latency_p95_s", "dropped_share")  # JSON has all


class Table(NamedTuple):
    """Cells as text. The first `text_columns` hold names, and the rest figures."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1


def cell(row: Row, key: str, unit: str = "", per: float = 1) -> str:
    """Return a figure and, if it is a main one, the half-width of its 95% interval."""
    if row[key] is None or not per:
        return "-"
    half = row.get(f"{key}_ci95") or 0
    is_visible = key in WITH_INTERVALS and half >= (0.0005 if unit == "%" else row[key] / 500)
    return show(row[key] / per, unit) + f" \u00b1{show(half, unit)}" * is_visible


def describe(outcome: Outcome) -> str:
    """Return what was simulated, in a sentence or two."""
    study, scenario = outcome.study, outcome.study.points[0].scenario
    if scenario.data is None:
        items = "Item sizes are the scenario's own assumptions."
    else:
        is_drawn = scenario.data.path == GENERATED
        name = "a generated set of pictures" if is_drawn else Path(scenario.data.path).name
        items = f"Sizes, hits and quality come from {name}."
    runs = f", the mean of {study.replications} runs with 95% intervals" * (study.replications > 1)
    points = f"{len(study.points):,} points. The first has " * (len(study.points) > 1)
    devices = sum(group.devices for group in scenario.groups.values())
    return (
        f"{points}{outcome.strategies[0]['requests']:,.0f} requests in {scenario.duration:,g} s "
        f"(devices: {devices:,}, fog nodes: {scenario.fog.nodes:,}, k = {scenario.k}, "
        f"{'TLS' if scenario.tls else 'no TLS'}, seed {scenario.seed}){runs}. {items}"
    )


def label(outcome: Outcome, point: int) -> str:
    """Return the swept values of a point."""
    return ", ".join(f"{k} = {v}" for k, v in outcome.study.points[point].parameters.items())


def _hops(outcome: Outcome, row: Row, direction: str = "both") -> list[Row]:
    return [outcome.hop(row["strategy"], hop, direction, row["point"]) for hop in HOPS]


def point_tables(outcome: Outcome, point: int) -> list[Table]:
    """Return the tables of one point."""
    rows, k = outcome.at(point), outcome.study.points[point].scenario.k
    ways = [f"{hop} {way}" for hop in HOPS for way in ("up", "down", "saving")]
    parts = ("queueing", "transmission", "compute")
    costs = ("energy/request", "money", "stored", "MAP", f"P@{k}")
    return [
        Table(
            f"Wire bytes per answered request, and the saving on those that {rows[0]['strategy']} "
            "answered too",
            ["strategy", *ways, "model pays after"],
            [[row["strategy"], *_traffic(outcome, row), _break_even(outcome, row)] for row in rows],
        ),
        Table(
            "Latency, and the parts of its mean",
            ["strategy", "p50", "p95", "p99", *parts, "dropped", "from cache"],
            [
                [
                    row["strategy"],
                    *(cell(row, f"latency_p{rank}_s", "s") for rank in (50, 95, 99)),
                    *(cell(row, f"{part}_mean_s", "s") for part in parts),
                    cell(row, "dropped_share", "%"),
                    cell(row, "cache_hits", "%", row["requests"]),
                ]
                for row in rows
            ],
        ),
        Table(
            "Utilisation of the busiest link or machine, costs and quality",
            ["strategy", *HOPS, "fog", "cloud", *costs],
            [[row["strategy"], *_load(outcome, row), *_costs(row)] for row in rows],
        ),
    ]


def _traffic(outcome: Outcome, row: Row) -> list[str]:
    by_hop = zip(*(_hops(outcome, row, way) for way in ("up", "down", "both")), strict=True)
    key = "wire_bytes_per_request"
    return [
        text
        for up, down, both in by_hop
        for text in (cell(up, key, "B"), cell(down, key, "B"), cell(both, "saving", "%"))
    ]


def _break_even(outcome: Outcome, row: Row) -> str:
    """The model has paid off when it has on every hop that it crosses."""
    counts = [
        hop["break_even_requests"]
        for hop, other in zip(
            _hops(outcome, row), _hops(outcome, outcome.at(row["point"])[0]), strict=True
        )
        if hop["model_bytes"] > other["model_bytes"] and hop["saving"] is not None
    ]
    return "-" if not counts else "never" if None in counts else f"{max(counts):,.0f} requests"


def _load(outcome: Outcome, row: Row) -> list[str]:
    links = [cell(hop, "utilisation", "%") for hop in _hops(outcome, row)]
    return [*links, cell(row, "fog_utilisation", "%"), cell(row, "cloud_utilisation", "%")]


def _costs(row: Row) -> list[str]:
    return [
        cell(row, "device_energy_j", "J", row["answered"]),
        cell(row, "money") if row["money"] else "-",
        cell(row, "cloud_storage_bytes", "B"),
        _quality(row["map"]),
        _quality(row["precision_at_k"]),
    ]


def _quality(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def hop_table(outcome: Outcome, point: int) -> Table:
    """Return the totals of a point, from payload to wire."""
    sizes = ("payload", "stream", "wire", "rollout")
    return Table(
        "Totals for each hop and direction",
        ["strategy", "hop", "direction", "messages", *sizes, "saving", "utilisation", "drops"],
        [
            [
                *(hop["strategy"], hop["hop"], hop["direction"], cell(hop, "messages")),
                *(cell(hop, f"{size}_bytes", "B") for size in sizes),
                *(cell(hop, "saving", "%"), cell(hop, "utilisation", "%"), cell(hop, "drops")),
            ]
            for hop in outcome.hops
            if hop["point"] == point and hop["direction"] != "both"
        ],
        text_columns=3,
    )


def sweep_table(outcome: Outcome) -> Table:
    """Return the main figures of every point."""
    keys = [*outcome.study.points[0].parameters, "strategy"]
    savings = [f"{hop} saving" for hop in HOPS]
    return Table(
        f"Savings of wire bytes against {outcome.strategies[0]['strategy']}, on the requests that "
        "both answered",
        [*keys, *savings, "p50", "p95", "dropped", "energy/request", "MAP"],
        [
            [
                *(row[key] for key in keys),
                *(cell(hop, "saving", "%") for hop in _hops(outcome, row)),
                *(cell(row, "latency_p50_s", "s"), cell(row, "latency_p95_s", "s")),
                *(cell(row, "dropped_share", "%"), _costs(row)[0], _quality(row["map"])),
            ]
            for row in outcome.strategies
        ],
        text_columns=len(keys),
    )


def findings(outcome: Outcome, point: int) -> list[tuple[str, str]]:
    """Return each strategy's name, and a sentence on how it does against the baseline."""
    baseline, *others = outcome.at(point)
    first = f"is the baseline, with a median latency of {show(baseline['latency_p50_s'], 's')}"
    return [(baseline["strategy"], f"{first}{_drops(baseline)}.")] + [
        (row["strategy"], f"{_finding(outcome, row, baseline)}{_drops(row)}.") for row in others
    ]


def _finding(outcome: Outcome, row: Row, baseline: Row) -> str:
    hops = _hops(outcome, row)
    if not row["answered"]:
        return "answers nothing"
    if hops[0]["saving"] is None:
        sizes = (f"{cell(hop, 'wire_bytes_per_request', 'B')} on {hop['hop']}" for hop in hops)
        text = f"takes {' and '.join(sizes)} per request"
    elif len({_change(hop["saving"]) for hop in hops}) == 1:
        text = f"{_change(hops[0]['saving'])} on both hops"
    else:
        text = " and ".join(f"{_change(hop['saving'])} on {hop['hop']}" for hop in hops)
    compared = hops[0]["compared_requests"] / row["requests"]
    are_alike = compared > 1 - NOTABLE_DROPS
    if hops[0]["saving"] is not None and not are_alike:
        text += f" for the {show(compared, '%')} of requests that both answer"
    text += f", with a median latency of {show(row['latency_p50_s'], 's')}"
    # MAP is weighted by the searches that were answered, so drops alone can change it.
    has_map = are_alike and None not in (row["map"], baseline["map"])
    if has_map and abs(row["map"] - baseline["map"]) >= 0.001:
        text += f"; MAP goes from {baseline['map']:.3f} to {row['map']:.3f}"
    if (count := _break_even(outcome, row)) != "-":
        text += (
            f"; shipping the model {'never pays' if count == 'never' else f'pays after {count}'}"
        )
    return text


def _change(saving: float) -> str:
    if abs(saving) < 0.005:
        return "saves nothing"
    if saving < -1:
        return f"takes {show(1 - saving)} times the bytes"
    return f"saves {show(saving, '%')}" if saving > 0 else f"costs {show(-saving, '%')} more"


def _drops(row: Row) -> str:
    if row["dropped_share"] < NOTABLE_DROPS:
        return ""
    causes = {
        "link_queue": "queues on links",
        "loss": "lost packets",
        "overload": "overloaded machines",
        "outage": "outages",
    }
    cause = max(causes, key=lambda name: row[f"dropped_{name}"])
    return f"; it drops {show(row['dropped_share'], '%')} of requests, mostly to {causes[cause]}"
