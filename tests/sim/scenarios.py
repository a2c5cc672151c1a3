"""Small scenarios in which everything is free but what a test asks for."""

from ndcmh_sim.scenario.study import load_study
from ndcmh_sim.simulation import prepare

INSTANT = {"up": "100000 TB/s", "down": "100000 TB/s", "framing": "none"}
IDLE = {
    "duration": "100 s",
    "modalities": {"item": {"size": "1000 B", "hash": "0 s", "items": 10}},
    "links": {"edge": dict(INSTANT), "backhaul": dict(INSTANT)},
    "groups": {"all": {"link": "edge", "traffic": {"rate": "10 /s"}}},
    "fog": {"link": "backhaul", "per_message": "0 s"},
    "cloud": {"per_message": "0 s", "search": "0 s", "upsert": "0 s"},
    "strategies": {"raw": {}},
}
FOG = {"strategies": {"fog": {"hash_at": "fog"}}}


def experiment(changes, tables=IDLE):
    (only,) = prepare(load_study(tables, changes))
    return only


def play(changes):
    """Return the engine's records after running the first strategy."""
    prepared = experiment(changes)
    return prepared.play(next(iter(prepared.scenario.strategies)), prepared.arrivals())


def at_times(folder, *times_s, **columns):
    """Return the change that makes requests arrive at just these times, counted from the first."""
    rows = [("time_s", *columns), *zip(times_s, *columns.values(), strict=True)]
    (folder / "trace.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return {"groups.all.traffic": {"kind": "trace", "file": folder / "trace.csv"}}
