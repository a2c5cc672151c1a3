"""This checkout's speed beside another's, such as the last release's, in one run.

Each has its own cloud, fog node and client processes, and they take turns. The data is generated.

usage: python benchmarks/against.py OTHER_CHECKOUT
"""

import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from harness import cloud_process, fog_process, heading, row, uniform_codes
from ndcmh import Client, EdgeClient, HammingIndex, Payload
from ndcmh_sim import simulate

PACKAGES = (".", "server", "fog_node", "edge_sim", "cli", "tests")
ROUNDS = 11
MILLION = 1_000_000
CITY = {
    "duration": "300 s",
    "replications": 1,
    "modalities": {"image": {"size": "18 kB"}, "text": {"size": "50 B"}},
    "groups": {"phones": {"devices": 10_000, "link": "lte", "traffic": {"rate": "6 /min"}}},
    "fog": {"nodes": 20},
    "strategies": {"fog-codes": {}},
}


def service_jobs(cloud, edge):
    """Return functions that each do a little work, and say how many items it had."""
    from texts import sentence, text_model

    rng, numbers = np.random.default_rng(0), count()
    codes, texts = uniform_codes(10_000, 32), [sentence(rng) for _ in range(1000)]
    for name in ("random", "ascending", "keys", "single"):
        cloud.create_collection(name, 32)
    cloud.publish_model(text_model(0), "texts")

    def keys(n_items):
        return [f"item {next(numbers)}" for _ in range(n_items)]

    def random_ids():
        for _ in range(20):
            cloud.upsert("random", "m", rng.integers(0, 2**63, len(codes)), codes)
        return 20 * len(codes)

    def ascending_ids(firsts=count(0, len(codes))):  # noqa: B008
        for _ in range(20):
            cloud.upsert("ascending", "m", np.arange(len(codes)) + next(firsts), codes)
        return 20 * len(codes)

    def keys_and_payloads():
        names = keys(len(codes))
        cloud.upsert("keys", "m", names, codes, payloads=[Payload(uri=name) for name in names])
        return len(codes)

    def single_writes(n_items=200):
        for name in keys(n_items):
            cloud.upsert("single", "m", [name], codes[:1])
        return n_items

    def many_writers():
        with ThreadPoolExecutor(30) as pool:
            return sum(pool.map(single_writes, [15] * 30))

    def single_deletes():
        for number in range(200):
            cloud.delete("single", "m", [f"item {number}"])
        return 200

    def through_the_fog(batch, n_batches):
        payloads = [Payload(text.encode()) for text in texts[:batch]]
        for _ in range(n_batches):
            indexed = edge.index(keys(batch), texts[:batch], collection="texts", payloads=payloads)
            assert not indexed.errors
        return batch * n_batches

    def searches():
        for query in codes[:300]:
            cloud.search("keys", "m", query[None], with_keys=True)
        return 300

    def streamed_searches():
        batches = np.split(codes[:5120], 20)
        return sum(map(len, cloud.search_stream("random", "m", batches)))

    def fog_searches():
        for text in texts[:200]:
            edge.search(text, collection="texts", target="text")
        return 200

    return {
        "Ingest in batches of 10,000, random ids": random_ids,
        "The same with ascending ids": ascending_ids,
        "The same with keys and URIs": keys_and_payloads,
        "Single writes": single_writes,
        "Single writes from 30 callers": many_writers,
        "Single deletes": single_deletes,
        "Texts through the fog, in batches of 1,000": lambda: through_the_fog(1000, 5),
        "Single texts through the fog": lambda: through_the_fog(1, 150),
        "Single searches with keys": searches,
        "Searches streamed in batches of 256": streamed_searches,
        "Single searches through the fog": fog_searches,
    }


def library_jobs():
    """Return functions that search or simulate in this process, and say how many queries."""

    @cache
    def index_of(n_bits):
        index = HammingIndex(n_bits, n_threads=1)
        index.upsert(np.arange(MILLION), uniform_codes(MILLION, n_bits))
        return index

    def batch(n_bits, n_queries):
        weights = np.random.default_rng(2).integers(0, 16, (n_queries, n_bits))
        return len(index_of(n_bits).search(uniform_codes(n_queries, n_bits, 1), weights=weights))

    def one_by_one():
        for query in uniform_codes(1000, 32, seed=1):
            index_of(32).search(query[None])
        return 1000

    def city():
        simulate(CITY, n_threads=1)
        return 300_000

    return {
        "In-process weighted batches on 1M 64-bit codes": lambda: batch(64, 1024),
        "The same on 512-bit codes": lambda: batch(512, 128),
        "In-process single queries on 1M 32-bit codes": one_by_one,
        "Simulated queries from 10,000 devices": city,
    }


def work():
    """Print the jobs' names, and then the rate of each job that is named on the standard input."""
    with (
        cloud_process() as server,
        fog_process(server.address) as fog,
        Client(server.address) as cloud,
        EdgeClient(fog.address) as edge,
    ):
        named = service_jobs(cloud, edge) | library_jobs()
        print(*named, sep="\t", flush=True)
        for name in sys.stdin:
            start = time.perf_counter()
            n_items = named[name.strip()]()
            rate = n_items / (time.perf_counter() - start)
            time.sleep(0.55)  # its compaction and checkpoint must not slow the other checkout
            print(rate, flush=True)


def start_worker(checkout):
    path = os.pathsep.join(str(checkout / package) for package in PACKAGES)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.Popen([sys.executable, __file__], cwd=checkout, env=environment, **options)


def rate_of(worker, name):
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main(other):
    heading("Items a second, medians", "job", "this checkout", "the other", "median ratio")
    with ExitStack() as stack:
        checkouts = Path(__file__).resolve().parents[1], Path(other).resolve()
        workers = [stack.enter_context(start_worker(checkout)) for checkout in checkouts]
        names, _ = (worker.stdout.readline().strip().split("\t") for worker in workers)
        for name in names:
            rates = [[rate_of(worker, name) for worker in workers] for _ in range(ROUNDS)]
            medians = (f"{statistics.median(own):,.0f}" for own in zip(*rates, strict=True))
            row(name, *medians, f"{statistics.median(ours / theirs for ours, theirs in rates):.2f}")


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else work()
