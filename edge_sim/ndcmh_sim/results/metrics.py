"""From a finished run to its figures, and from several runs to means and intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ndcmh_sim.engine.records import CACHED, FATES, World
from ndcmh_sim.scenario.schema import Scenario, Strategy
from ndcmh_sim.workload.items import Stock

Row = dict[str, Any]

HOPS = ("edge-fog", "fog-cloud")
DIRECTIONS = {"up": slice(1), "down": slice(1, 2), "both": slice(2)}
PERCENTILES = (50, 95, 99)
TOTALS = ("messages", "payload_bytes", "stream_bytes", "wire_bytes", "rollout_bytes", "drops")


def queueing_s(jobs: Any) -> Any:
    """Return the time that each job spent neither on a link nor being computed."""
    return (jobs["elapsed_s"] - jobs["transmission_s"] - jobs["compute_s"]).clip(0)


def strategy_figures(world: World, scenario: Scenario, stocks: Sequence[Stock]) -> Row:
    """Return what one strategy's run came to, over all hops."""
    jobs, costs, n_nodes = world.jobs, world.costs, scenario.fog.nodes
    fates = np.ascontiguousarray(jobs["fate"])
    is_answered, counts = fates <= CACHED, np.bincount(fates, minlength=len(FATES)).tolist()
    served = np.bincount(jobs["cost"][is_answered], minlength=len(costs))
    searches = np.bincount(costs["modality"], served * ~costs["is_upload"])
    stations = world.stations[: n_nodes + 1]
    load = stations["busy_s"] / stations["n_workers"] / scenario.duration
    return {
        "requests": len(jobs),
        "answered": int(served.sum()),
        "cache_hits": counts[CACHED],
        "dropped_share": 1 - served.sum() / len(jobs),
        **{f"dropped_{fate}": n for fate, n in zip(FATES[2:], counts[2:], strict=True)},
        **_spread("latency", jobs["elapsed_s"][is_answered]),
        **_spread("queueing", queueing_s(jobs)[is_answered]),
        **_spread("transmission", jobs["transmission_s"][is_answered]),
        **_spread("compute", jobs["compute_s"][is_answered]),
        "fog_utilisation": load[:n_nodes].max(),
        "cloud_utilisation": load[n_nodes],
        "device_energy_j": _device_energy_j(world, scenario),
        "money": _money(world, scenario),
        "cloud_storage_bytes": served @ costs["stored_bytes"],
        "map": _weighted([stock.map for stock in stocks], searches),
        "precision_at_k": _weighted([stock.precision for stock in stocks], searches),
    }


def _spread(name: str, seconds: Any) -> Row:
    keys = [f"{name}_mean_s", *(f"{name}_p{percentile}_s" for percentile in PERCENTILES)]
    if not len(seconds):
        return dict.fromkeys(keys)
    seconds.sort()  # vectorised, and so quicker than selecting three ranks
    ranks = [math.ceil(percentile / 100 * len(seconds)) - 1 for percentile in PERCENTILES]
    return dict(zip(keys, [seconds.mean(dtype=float), *seconds[ranks].tolist()], strict=True))


def _weighted(values: Sequence[float | None], weights: Any) -> float | None:
    if None in values or not weights.any():
        return None
    return float(np.average(np.array(values), weights=weights))


def _device_energy_j(world: World, scenario: Scenario) -> float | None:
    """Return the devices' energy for radio and computing, unless a link's is unknown."""
    total, devices = 0.0, world.stations[scenario.fog.nodes + 1 :]
    for pair, group in enumerate(scenario.groups.values(), 1):
        link = scenario.link(group.link)
        members, devices = devices[: group.devices], devices[group.devices :]
        if link.send_energy is None or link.receive_energy is None:
            return None
        sent, received = world.ports["wire_bytes"][2 * pair : 2 * pair + 2]
        total += sent * link.send_energy + received * link.receive_energy
        total += members["awake_s"].sum() * link.tail_power
        total += members["busy_s"].sum() * group.power
    return total


def _money(world: World, scenario: Scenario) -> float:
    prices = [scenario.link(name).price_per_gb for name in scenario.link_names]
    return float(np.repeat(prices, 2) @ world.ports["wire_bytes"] / 1e9)


def hop_figures(world: World, scenario: Scenario, strategy: Strategy) -> list[Row]:
    """Return a row for each hop and direction. Utilisation is that of the busiest channel."""
    ports, busy_s = world.ports.reshape(-1, 2), world.channels["busy_s"].reshape(-1, 2)
    n_backhauls = world.stations[scenario.fog.nodes - 1]["channel"] // 2 + 1
    receivers = [scenario.fog.nodes * (strategy.hash_at != "cloud")]
    receivers += [g.devices * (strategy.hash_at == "device") for g in scenario.groups.values()]
    totals = {total: ports[total] for total in TOTALS}
    totals["model_bytes"] = ports["model_bytes"] * np.array(receivers)[:, None]
    parts, rows = [(slice(1, None), busy_s[n_backhauls:]), (slice(1), busy_s[:n_backhauls])], []
    for hop, (own, busy) in zip(HOPS, parts, strict=True):
        sums = {total: values[own].sum(axis=0).tolist() for total, values in totals.items()}
        load = [busy[:, side].max() / scenario.duration for side in range(2)]
        rows += [
            {"hop": hop, "direction": direction}
            | {total: sum(pair[sides]) for total, pair in sums.items()}
            | {"utilisation": max(load[sides])}
            for direction, sides in DIRECTIONS.items()
        ]
    return rows


def averaged(rows: Sequence[Row]) -> Row:
    """Merge a row's replications. Of several, each figure gets its 95% half-width as `*_ci95`."""
    merged, n = Row(), len(rows)
    spread = float(stdtrit(n - 1, 0.975)) / math.sqrt(n * (n - 1)) if n > 1 else 0.0
    for key, first in rows[0].items():
        if isinstance(first, str):
            merged[key] = first
            continue
        values, mean, half = [row[key] for row in rows], None, None
        if None not in values:
            mean = math.fsum(values) / n
            half = spread * math.dist(values, [mean] * n)
        merged[key] = int(mean) if mean is not None and mean.is_integer() else mean
        if n > 1:
            merged[f"{key}_ci95"] = half
    return merged
