"""The simulator against the real services, on scenarios that it was not calibrated on.

    python benchmarks/replay.py DATA SCENARIO     # one of SCENARIOS; about 50 s
    python benchmarks/replay.py DATA interface    # see `against_interface`

DATA is a set of captioned pictures. Its model is kept in out/replay.model for the next run.
"""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import trustme

from harness import heading, row
from ndcmh import AsyncClient, AsyncEdgeClient, Credentials
from ndcmh.rpc.security import Guard
from ndcmh_cli.stack import run_on_stack
from ndcmh_fog import service
from ndcmh_fog.node import FogSettings
from ndcmh_server.serve import serving
from ndcmh_sim.corpus import load_corpus
from ndcmh_sim.figures import HOPS
from ndcmh_sim.replay import fill_cloud, replay, replayable
from ndcmh_sim.simulation import Experiment
from ndcmh_sim.study import load_scenario
from ndcmh_sim.testbed import Testbed

MODEL = Path("out/replay.model")


def group(devices, link, rate, **more):
    # The replay makes recompressed pictures, features and codes beforehand, so devices are instant.
    return {"devices": devices, "link": link, "traffic": {"rate": rate}, "slowdown": 0} | more


BUSY_CELL = {
    "links": {"lte": {"shared_by": 12, "up": "4 Mbit/s"}, "wan": {"delay": "15 ms"}},
    "groups": {"cameras": group(12, "lte", "1.2 /s", mix={"image": 1})},
    "fog": {"nodes": 2},
    "strategies": {"raw": {}, "fog-codes": {}},
}
MIXED = {
    "k": 20,
    "links": {"wan": {"up": "3 Mbit/s", "delay": "25 ms"}},
    "groups": {
        "phones": group(5, "5g", "3 /s", uploads="10%"),
        "meters": group(4, "lte-m", "1 /s", mix={"text": 1}, popularity=1.2),
    },
    "strategies": {"raw": {}, "features": {}, "device-codes": {"cache": "5 s"}},
}
TEXTS = {
    "k": 5,
    "groups": {"phones": group(7, "wifi", "3 /s", mix={"text": 1})},
    "strategies": {"raw": {}, "fog-codes": {"plain": True}},
}
PICTURES_BACK = {
    "k": 3,
    "links": {"wan": {"down": "8 Mbit/s", "delay": "35 ms"}},
    "groups": {"phones": group(3, "lte", "3 /s", mix={"text": 1})},
    "strategies": {
        "raw": {"replies": "payloads"},
        "unbatched": {"hash_at": "fog", "replies": "payloads"},
    },
}
SCENARIOS = {
    "busy-cell": BUSY_CELL,
    "mixed": MIXED,
    "mixed-tls": MIXED | {"tls": True},
    "texts": TEXTS,
    "texts-tls": TEXTS | {"tls": True},
    "pictures-back": PICTURES_BACK,
}


def scenario_of(tables, data):
    model = {"file": MODEL} if MODEL.exists() else {}
    return load_scenario(tables | {"duration": "12 s", "data": {"path": data}, "model": model})


def tls_settings():
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    guard = Guard(certificate=leaf.cert_chain_pems[0].bytes(), key=leaf.private_key_pem.bytes())
    return guard, Credentials(ca=authority.cert_pem.bytes())


def against_relays(name, scenario, corpus):
    live, _ = replayable(scenario, scenario.duration)
    security = tls_settings() if live.tls else ()
    comparison = run_on_stack(lambda stack: replay(live, corpus, stack), *security)
    for run in comparison.strategies:
        cells = []
        for hop in HOPS:
            ways = [
                h for h in comparison.hops if (h["strategy"], h["hop"]) == (run["strategy"], hop)
            ]
            measured, simulated = (
                sum(way[f"{side}_stream_bytes"] for way in ways)
                for side in ("measured", "simulated")
            )
            each = ", ".join(f"{way['stream_bytes_error']:+.1%}" for way in ways)
            cells.append(f"{simulated / measured - 1:+.1%} ({each})")
        for key in ("latency_p50_s", "latency_p95_s"):
            cells.append(f"{run[f'measured_{key}'] * 1000:.0f} ms, {run[f'{key}_error']:+.1%}")
        row(name, run["strategy"], f"{run['measured_answered']} of {run['requests']}", *cells)


async def against_interface(name, scenario, corpus):
    """Count the kernel's own bytes, without relays, on a loopback that is like an Ethernet path:

    unshare -rn sh -c 'ip link set lo up mtu 1500 gso_max_segs 1 &&
        python benchmarks/replay.py DATA interface'
    """
    experiment, (strategy,) = Experiment(scenario, corpus), scenario.strategies.values()
    arrivals, testbed = experiment.arrivals(), Testbed(scenario, strategy, corpus)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        cloud = await enter(serving(Path(stack.enter_context(TemporaryDirectory()))))
        async with AsyncClient(cloud.address) as client:
            await fill_cloud(client, corpus, scenario)
        fog = await enter(service.serving(FogSettings(cloud.address)))
        testbed.devices = [await enter(AsyncEdgeClient(fog.address)) for _ in range(4)]
        await testbed.warm_up([fog.address], Credentials())
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        await testbed.send(arrivals, scenario.duration, name)
        counted = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
    hops = [hop for hop in experiment.measure(arrivals)[1] if hop["direction"] == "both"]
    stream, wire = (sum(hop[key] for hop in hops) for key in ("stream_bytes", "wire_bytes"))
    row(name, f"{stream:,.0f}", f"{wire:,.0f}", f"{counted:,}", f"{wire / counted - 1:+.1%}")


def main(data, name):
    corpus = load_corpus(scenario_of(TEXTS, data))
    corpus.model.save(MODEL)
    if name == "interface":
        heading("Both hops together", "Queries", "Stream", "Wire", "Interface", "Error")
        for modality, rate in (("image", "4 /s"), ("text", "1 /s"), ("text", "10 /s")):
            tables = {
                "links": {"lo": {"up": "10 Gbit/s", "down": "10 Gbit/s"}},
                "groups": {"devices": group(4, "lo", rate, mix={modality: 1})},
                "fog": {"link": "lo"},
                "strategies": {"fog-codes": {}},
            }
            asyncio.run(against_interface(f"{modality}, {rate}", scenario_of(tables, data), corpus))
        return
    columns = [f"{hop} stream bytes (up, down)" for hop in HOPS]
    heading("The simulator's error", "Scenario", "Strategy", "Answered", *columns, "p50", "p95")
    against_relays(name, scenario_of(SCENARIOS[name], data), corpus)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in (*SCENARIOS, "interface"):
        sys.exit(f"{__doc__}\nSCENARIOS: {', '.join(SCENARIOS)}")
    main(*sys.argv[1:])
