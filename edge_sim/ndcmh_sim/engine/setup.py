"""Laying out a scenario as the engine's records."""

import math
from typing import Any

import numpy as np

from ndcmh.core.arrays import Ints
from ndcmh.core.limits import Limit
from ndcmh_sim.engine import records
from ndcmh_sim.engine.records import NONE, World
from ndcmh_sim.scenario.schema import Link, Scenario, Strategy
from ndcmh_sim.wire import framing
from ndcmh_sim.workload.traces import Traces, mean_bytes_per_s
from ndcmh_sim.workload.traffic import Arrivals

CACHE_CELLS = Limit("fog nodes times distinct items, with a cache", 200_000_000)


def build_world(
    scenario: Scenario,
    strategy: Strategy,
    costs: Any,
    arrivals: Arrivals,
    traces: Traces,
    model_bytes: int,
    seed: int,
) -> World:
    """Return the world at time 0."""
    n_nodes = scenario.fog.nodes
    ports, opportunities = _ports(scenario, traces)
    stations, channel_ports = _stations(scenario)
    pushes = _pushes(scenario, strategy, len(stations))
    n_keys = int(costs["cache_key"].max()) + 1 if strategy.cache else 0
    CACHE_CELLS.check(n_nodes * n_keys)
    return World(
        plan=_plan(scenario, strategy, model_bytes, seed),
        jobs=_jobs(arrivals, first_device=n_nodes + 1),
        costs=costs,
        ports=ports,
        channels=_channels(ports["trace_stop"][channel_ports], opportunities),
        stations=stations,
        workers=np.zeros(stations["n_workers"].sum()),
        lines=np.full((n_nodes, costs["modality"].max() + 1), NONE, records.LINE),
        cache=np.full((n_nodes, n_keys), -np.inf),
        askers=np.full(n_keys, NONE, np.int32),
        outages=_outages(scenario),
        pushes=pushes,
        opportunities=opportunities,
        charges=records.EMPTY.charges,
        events=np.empty(len(arrivals) + len(pushes), records.EVENT),  # mostly never touched
    )


def _plan(scenario: Scenario, strategy: Strategy, model_bytes: int, seed: int) -> Any:
    values = {
        "duration_s": scenario.duration,
        "timeout_s": scenario.timeout,
        "keepalive_s": scenario.keepalive,
        "cache_s": strategy.cache,
        "model_bytes": model_bytes,
        "tls_bytes": framing.TLS_RECORD_BYTES * scenario.tls,
        "cloud_message_s": scenario.cloud.per_message,
        "seed": seed,
        "cloud": scenario.fog.nodes,
        "calls": scenario.fog.calls if strategy.batching else scenario.fog.unbatched_calls,
        "batch": scenario.fog.batch if strategy.batching else 1,
        "bypasses_fog": strategy.bypasses_fog,
    }
    return _filled(np.zeros(1, records.PLAN), **values)


def _filled(records: Any, **values: Any) -> Any:
    for field, value in values.items():
        records[field] = value
    return records


def _jobs(arrivals: Arrivals, first_device: int) -> Any:
    return _filled(
        np.zeros(len(arrivals), records.JOB),
        time_s=arrivals.times_s,
        station=arrivals.devices + first_device,
        cost=2 * arrivals.items + arrivals.is_upload,
    )


def _ports(scenario: Scenario, traces: Traces) -> tuple[Any, Any]:
    """Return the fog nodes' two ports and then each group's, and their capacity traces."""
    names, opportunities = scenario.link_names, np.zeros(0)
    ports = np.zeros((len(names), 2), records.PORT)
    for pair, name in zip(ports, names, strict=True):
        link = scenario.link(name)
        _filled(pair, link=names.index(name), **_settings(link))
        for port, rate, path in zip(
            pair, (link.up, link.down), (link.up_trace, link.down_trace), strict=True
        ):
            if path:
                moments = traces.capacity(path)
                rate = mean_bytes_per_s(moments)
                port["trace_start"] = len(opportunities)
                opportunities = np.append(opportunities, moments)
                port["trace_stop"] = len(opportunities)
            port["bytes_per_s"] = rate
    return ports.ravel(), opportunities


def _settings(link: Link) -> dict[str, float]:
    packet_holds, header_bytes = {
        "grpc": (framing.SEGMENT_BYTES, framing.TCP_IP_BYTES),
        "datagram": (link.max_payload, link.header),
        "none": (1e18, 0),
    }[link.framing]
    return {
        "delay_s": link.delay,
        "jitter_s": link.jitter,
        "log_delivery": math.log1p(-link.loss),
        "duty_cycle": link.duty_cycle,
        "tail_s": link.tail,
        "framing": records.FRAMINGS.index(link.framing),
        "packet_holds": packet_holds,
        "header_bytes": header_bytes,
    }


def _stations(scenario: Scenario) -> tuple[Any, Ints]:
    """Return the fog nodes, the cloud and the devices, and the port of each channel."""
    fog, cloud, groups = scenario.fog, scenario.cloud, scenario.groups.values()
    ends = np.cumsum([fog.nodes, 1, *(group.devices for group in groups)])
    stations = np.zeros(ends[-1], records.STATION)
    nodes, centre, *fleets = np.split(stations, ends[:-1])
    for members, machine in ((nodes, fog), (centre, cloud)):
        _filled(members, slowdown=machine.slowdown, longest_wait_s=machine.longest_wait)
        _filled(members, n_workers=machine.workers, port=NONE)
    for members, group in zip(fleets, groups, strict=True):
        _filled(members, slowdown=group.slowdown, longest_wait_s=scenario.timeout, n_workers=1)
    channel_ports, first = [], 0
    for pair, (members, name) in enumerate(zip([nodes, *fleets], scenario.link_names, strict=True)):
        cells = np.arange(len(members)) // scenario.link(name).shared_by
        _filled(members, port=2 * pair, channel=first + 2 * cells)
        channel_ports.append(np.tile([2 * pair, 2 * pair + 1], cells[-1] + 1))
        first += len(channel_ports[-1])
    stations["node"] = (np.arange(len(stations)) - fog.nodes - 1) % fog.nodes
    stations["first_worker"] = stations["n_workers"].cumsum() - stations["n_workers"]
    return _filled(stations, probe_gap_s=framing.FIRST_PROBE_GAP_S), np.concatenate(channel_ports)


def _channels(trace_stops: Ints, opportunities: Any) -> Any:
    """A link's channels start at evenly spread points of its trace, so they fade apart."""
    channels = np.zeros(len(trace_stops), records.CHANNEL)
    for stop in np.unique(trace_stops[trace_stops > 0]):
        traced = trace_stops == stop
        channels["phase_s"][traced] = np.linspace(0, opportunities[stop - 1], traced.sum(), False)
    return channels


def _outages(scenario: Scenario) -> Any:
    rows = [
        (
            outage.at,
            outage.at + outage.lasts,
            NONE if outage.link is None else scenario.link_names.index(outage.link),
            NONE if outage.fog_node is None else outage.fog_node,
        )
        for outage in scenario.outages
    ]
    return np.array(sorted(rows), records.OUTAGES)


def _pushes(scenario: Scenario, strategy: Strategy, n_stations: int) -> Any:
    """A fog node gets the model even where devices hash, since they get it from there."""
    n_nodes = scenario.fog.nodes
    tiers = [np.arange(n_nodes), np.arange(n_nodes + 1, n_stations)]
    parts = [
        _filled(
            np.zeros(len(tier), records.PUSH),
            time_s=rollout.at + np.linspace(0, rollout.over, len(tier), endpoint=False),
            station=tier,
        )
        for rollout in scenario.rollouts
        for tier in tiers[: ("cloud", "fog", "device").index(strategy.hash_at)]
    ]
    pushes = np.concatenate([np.zeros(0, records.PUSH), *parts], dtype=records.PUSH)
    return pushes[pushes["time_s"] < scenario.duration]
