"""The simulator against the real services, on scenarios that it was not calibrated on.

    python benchmarks/replay.py [SCENARIO ...]    # about 35 s each; by default all six
    python benchmarks/replay.py interface         # see `against_interface`

The items are UCM's captioned pictures, in NDCMH_DATA.
"""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import trustme

from harness import heading, row
from learning_data import data_path
from ndcmh import AsyncClient, AsyncEdgeClient, Credentials
from ndcmh.protocol.security import Guard
from ndcmh_cli.workflows.stack import run_on_stack
from ndcmh_fog import service
from ndcmh_fog.node import FogSettings
from ndcmh_server.serve import serving
from ndcmh_sim.experiment import Experiment
from ndcmh_sim.replay.comparison import fill_cloud, replay, replayable
from ndcmh_sim.replay.testbed import Testbed
from ndcmh_sim.results.metrics import HOPS
from ndcmh_sim.scenario.study import load_scenario
from ndcmh_sim.workload.corpus import load_corpus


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
    return load_scenario(tables | {"duration": "12 s", "data": {"path": data}})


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
        errors = []
        for hop in HOPS:
            ways = [
                h for h in comparison.hops if (h["strategy"], h["hop"]) == (run["strategy"], hop)
            ]
            measured, simulated = (
                sum(way[f"{side}_stream_bytes"] for way in ways)
                for side in ("measured", "simulated")
            )
            errors.append(simulated / measured - 1)
        if run["first_error"]:
            print(f"{name}, {run['strategy']} had failures: {run['first_error']}", file=sys.stderr)
        errors += [run["latency_p50_s_error"], run["latency_p95_s_error"]]
        row(name, run["strategy"], *(f"{error:+.1%}" for error in errors))


async def against_interface(name, scenario, corpus):
    """Count the kernel's own bytes, without relays, on a loopback that is like an Ethernet path:

    unshare -rn sh -c 'ip link set lo up mtu 1500 gso_max_segs 1 &&
        python benchmarks/replay.py interface'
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
    wire = sum(hop["wire_bytes"] for hop in hops)
    row(name, f"{wire:,.0f}", f"{counted:,}", f"{wire / counted - 1:+.1%}")


def on_interface(data, corpus):
    heading("Both hops together", "Queries", "Simulated wire bytes", "Interface", "Error")
    for modality, rate in (("image", "4 /s"), ("text", "1 /s"), ("text", "10 /s")):
        tables = {
            "links": {"lo": {"up": "10 Gbit/s", "down": "10 Gbit/s"}},
            "groups": {"devices": group(4, "lo", rate, mix={modality: 1})},
            "fog": {"link": "lo"},
            "strategies": {"fog-codes": {}},
        }
        asyncio.run(against_interface(f"{modality}, {rate}", scenario_of(tables, data), corpus))


def main(*names):
    data = str(data_path("UCM"))
    corpus = load_corpus(scenario_of(TEXTS, data))
    if names == ("interface",):
        return on_interface(data, corpus)
    columns = [f"{hop} bytes" for hop in HOPS]
    heading("The simulator's error", "Scenario", "Strategy", *columns, "p50", "p95")
    for name in names or SCENARIOS:
        against_relays(name, scenario_of(SCENARIOS[name], data), corpus)
    return None


if __name__ == "__main__":
    if sys.argv[1:] != ["interface"] and set(sys.argv[1:]) - set(SCENARIOS):
        sys.exit(f"{__doc__}\nSCENARIOS: {', '.join(SCENARIOS)}")
    main(*sys.argv[1:])
