"""Everyday and awkward operations through each interface, on generated tables of two sizes.

usage: python benchmarks/interfaces.py [operations | streams | soak [MINUTES]]
"""

import asyncio
import itertools
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import uvloop

from harness import cloud_process, fill, heading, row, uniform_codes
from ndcmh import NDCMH, AsyncClient, Client, EdgeClient, HammingIndex, NdcmhError, load_dataset
from ndcmh.datasets.drawn import draw_dataset

from services import free_address, process, run  # isort: skip (harness puts it on the path)

SHARES = {"half": 2, "a hundredth": 100, "a ten-thousandth": 10_000}


def median_ms(operation, times=60):
    taken = []
    for turn in range(times):
        start = time.perf_counter()
        operation(turn)
        taken.append(time.perf_counter() - start)
    return f"{1e3 * np.median(taken):.2f}"


def operations():
    queries = uniform_codes(60, 32, seed=1)
    for n in (1_000_000, 10_000_000):
        heading(
            f"{n:,} uniform 32-bit codes, ms", "operation", "HammingIndex", "Client", "AsyncClient"
        )
        codes, index = uniform_codes(n, 32), HammingIndex(32)
        with cloud_process() as server, Client(server.address) as client:
            client.create_collection("c", 32)
            tags = [
                [name for name, step in SHARES.items() if at % step == 0] for at in range(500_000)
            ]
            for start in range(0, n, len(tags)):
                batch = np.arange(len(tags)) + start, codes[start : start + len(tags)]
                index.upsert(*batch, tags=tags)
                client.upsert("c", "m", *batch, tags=tags)
            time.sleep(2 + n / 2e6)
            waiting = AsyncClient(server.address)
            cases = {
                "search, k = 10": ("search", lambda t: (queries[t],), {}),
                "search, k = 10,000": ("search", lambda t: (queries[t], 10_000), {}),
                "search, radius 3": ("search", lambda t: (queries[t],), {"radius": 3}),
                **{
                    f"search, filtered to {s}": ("search", lambda t: (queries[t],), {"where": s})
                    for s in SHARES
                },
                "get one": ("get", lambda t: ([t * 999],), {}),
                "upsert one": ("upsert", lambda t: ([t * 999], queries[t]), {}),
                "delete one": (
                    "delete",
                    lambda t: ([int(time.perf_counter_ns()) % 1_000_000],),
                    {},
                ),
            }
            for case, (method, arguments, options) in cases.items():
                local = partial(getattr(index, method), **options)
                blocking = partial(getattr(client, method), "c", "m", **options)
                awaited = partial(getattr(waiting, method), "c", "m", **options)
                callers = local, blocking, lambda *given, call=awaited: run(call(*given))
                row(case, *(median_ms(lambda t, f=f, a=arguments: f(*a(t))) for f in callers))
            run(waiting.close())


def streams():
    async def ask(address, callers, queries):
        async with AsyncClient(address) as client:

            async def one(own):
                async for _ in client.search_stream("c", "m", own):
                    pass

            start = time.perf_counter()
            await asyncio.gather(*map(one, np.array_split(queries, callers)))
            return len(queries) / (time.perf_counter() - start)

    heading("Single queries on 1M codes, from many streams at once", "streams", "queries a second")
    with cloud_process() as server, Client(server.address) as client:
        client.create_collection("c", 32)
        fill(client, "c", uniform_codes(1_000_000, 32))
        for callers in (1, 30, 1000):
            row(
                callers,
                f"{uvloop.run(ask(server.address, callers, uniform_codes(12_000, 32, 1))):,.0f}",
            )


def soak(minutes=20):
    """Mixed searches, writes and broken requests through a fog actor and the cloud."""
    folder = Path(tempfile.mkdtemp())
    data = load_dataset(draw_dataset(folder, 20))
    model = NDCMH(32, detail_bits=32, random_state=0).fit(data.train.views, data.train.labels)
    images, texts = [p.read_bytes() for p in data.items.views["image"]], data.items.views["text"]
    address, counts, stop = free_address(), Counter(), threading.Event()
    with cloud_process() as server, Client(server.address) as cloud:
        cloud.publish_model(model, "default")
        with (
            process("fog", "--cloud", server.address, "--listen", address) as fog,
            EdgeClient(address) as edge,
        ):

            def abandon(n):
                with EdgeClient(address, timeout_s=0.001) as hasty:
                    hasty.search(images[n : n + 20])

            jobs = {
                "text": lambda n: edge.search(texts[n], with_payloads=True),
                "image": lambda n: edge.search([images[n], images[n][:300]]),
                "index": lambda n: edge.index([f"item {n}"], [images[n]], store_items=True),
                "upsert": lambda n: cloud.upsert(
                    "default",
                    "text",
                    np.arange(500) + 500 * (n % 40),
                    uniform_codes(500, 64, n),
                    model=model,
                ),
                "delete": lambda n: cloud.delete("default", None, np.arange(100) + 80 * n),
                "broken": lambda n: cloud.search(
                    "default", "text", uniform_codes(1, 24), model=model
                ),
                "abandoned": abandon,
            }

            def work():
                for turn, (name, job) in enumerate(itertools.cycle(jobs.items())):
                    try:
                        job(turn % len(images))
                        counts[name] += 1
                    except NdcmhError as error:
                        counts[f"{name}: {type(error).__name__}"] += 1
                    if stop.wait(0.05):
                        return

            (node,) = [p for p in psutil.Process(fog.pid).children(True) if "FogActor" in p.name()]
            watched = psutil.Process(server.pid), node, psutil.Process()
            heading("Memory in MB / threads / open files", "minute", "cloud", "fog node", "client")
            (worker := threading.Thread(target=work)).start()
            try:
                for step in range(1, 6):
                    time.sleep(12 * minutes)
                    usage = (
                        f"{p.memory_info().rss / 1e6:.0f} / {p.num_threads()} / {p.num_fds()}"
                        for p in watched
                    )
                    row(f"{step * minutes / 5:g}", *usage)
            finally:
                stop.set()
                worker.join()
    print(dict(counts))


if __name__ == "__main__":
    for part in (operations, streams, soak):
        if part.__name__ in (sys.argv[1:2] or [part.__name__]):
            part(*map(float, sys.argv[2:]))
