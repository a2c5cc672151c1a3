"""Mixed searches, writes and broken requests through a fog actor and the cloud, on generated data.

usage: python benchmarks/soak.py [MINUTES]
"""

import itertools
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from harness import cloud_process, heading, row, uniform_codes
from ndcmh import NDCMH, Client, EdgeClient, NdcmhError, TagFilter, load_dataset
from ndcmh.datasets.drawn import draw_dataset

from services import free_address, process  # isort: skip (harness puts it on the path)


def soak(folder, minutes=20):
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
                "index": lambda n: edge.index(
                    [f"item {n}"],
                    [images[n]],
                    tags=[[f"owner {time.time_ns()}", "all"]],
                    store_items=True,
                ),
                "filter": lambda n: edge.search(texts[n], where=TagFilter("all", none_of=str(n))),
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
    with tempfile.TemporaryDirectory() as temporary:
        soak(Path(temporary), *map(float, sys.argv[1:]))
