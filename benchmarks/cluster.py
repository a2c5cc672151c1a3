"""Recovery and throughput on a Ray cluster of a head and two workers, all on this machine.

usage: python benchmarks/cluster.py [recovery | throughput | fog]
"""

import asyncio
import json
import signal
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import uvloop

from harness import cloud_process, fill, heading, race, row, uniform_codes
from ndcmh import NDCMH, AsyncEdgeClient, Client, EdgeClient, HammingIndex, load_dataset
from ndcmh.datasets.drawn import draw_dataset
from ndcmh.protocol.security import Credentials
from ndcmh_cli.workflows.indexing import index_entries
from ndcmh_cli.workflows.rollout import roll_back, roll_out

import faults  # isort: skip (harness puts it on the path)
from history import History  # isort: skip


def show(fault, outcome):
    counts, slowest = outcome.get("counts"), outcome.get("slowest_s")
    seen = (
        ("", "", "")
        if counts is None
        else (
            f"{counts['failed search']} of {counts['failed search'] + counts['search']}",
            f"{counts['failed write']} of {counts['failed write'] + counts['write']}",
            f"{slowest['search']:.2f} / {slowest['write']:.2f}",
        )
    )
    row(fault, f"{outcome['whole_s']:.1f}", *seen)


def recovery(cluster, folder):
    heading(
        "Faults under checked searches and writes, without retries",
        "fault",
        "whole again, s",
        "failed searches",
        "failed writes",
        "slowest search / write, s",
    )
    with faults.Gateway(cluster, folder) as gateway:
        gateway.start(shards=2, replicas=2)
        with History(gateway.address, pause_s=0.01) as history:
            for replicas in (2, 1):
                for name, number in (("kill -9", signal.SIGKILL), ("SIGSTOP", signal.SIGSTOP)):
                    show(
                        f"{name} of a shard, R = {replicas}",
                        faults.signal_a_shard(history, gateway, number),
                    )
                show(
                    f"kill -9 of a worker node, R = {replicas}",
                    faults.kill_a_worker(history, gateway),
                )
                if replicas == 2:
                    show("kill -9 of the gateway", faults.kill_the_gateway(history, gateway, 3, 1))


def throughput(cluster, folder):
    """Uniform 64-bit codes, which the trie cannot help, so that every query is a scan."""
    codes, batches = uniform_codes(10_000_000, 64), np.split(uniform_codes(1024, 64, seed=1), 4)
    index = HammingIndex(64)
    index.upsert(np.arange(len(codes)), codes)
    with faults.Gateway(cluster, folder) as gateway, Client(gateway.address) as client:
        gateway.start(shards=2, replicas=1)
        client.create_collection("c", 64)
        fill(client, "c", codes)
        time.sleep(8)  # compaction
        assert np.array_equal(client.search("c", "m", batches[0]).ids, index.search(batches[0]).ids)
        actors, local = race(
            lambda: list(client.search_stream("c", "m", batches)),
            lambda: [index.search(b) for b in batches],
            rounds=3,
        )
    heading(
        "Queries a second on 10M codes", "2 shard actors, through gRPC", "HammingIndex", "share"
    )
    row(f"{1024 / actors:,.0f}", f"{1024 / local:,.0f}", f"{local / actors:.0%}")


@contextmanager
def fleet_of_two(cluster, server):
    joined = ("--ray-address", cluster.address)
    started = faults.command(
        "fog", "--cloud", server.address, "--listen", "127.0.0.1:0", "--nodes", 2, *joined, "--json"
    )
    try:
        yield json.loads(started.stdout)
    finally:
        faults.command("fleet", "stop", *joined)


async def search_each(address, requests, callers=8):
    async with AsyncEdgeClient(address) as edge:
        waiting = iter(requests)

        async def call():
            for items in waiting:
                assert not (await edge.search(items)).errors

        await asyncio.gather(*(call() for _ in range(callers)))


def fog(cluster, folder):
    data = load_dataset(draw_dataset(folder / "drawn"))
    old, new = (
        NDCMH(32, detail_bits=32, random_state=seed).fit(data.train.views, data.train.labels)
        for seed in (0, 1)
    )
    images = [path.read_bytes() for path in data.items.views["image"]]
    with cloud_process() as server, Client(server.address) as cloud:
        cloud.publish_model(old, "default")
        with (
            fleet_of_two(cluster, server) as nodes,
            EdgeClient(address := nodes[0]["address"]) as edge,
        ):
            for view in (images, data.items.views["text"]):
                edge.index(data.items.keys, view, store_items=True)
            heading(
                "Generated pictures a second",
                "pictures a request",
                "a fog node, searching",
                "bare encoding",
                "share",
            )
            for size in (1, 20):
                requests = [images[at : at + size] for at in range(0, len(images), size)]
                served, bare = race(
                    lambda requests=requests: uvloop.run(search_each(address, requests)),
                    partial(old.encode_queries, "image", images),
                    rounds=3,
                )
                row(
                    size,
                    f"{len(images) / served:.0f}",
                    f"{len(images) / bare:.0f}",
                    f"{bare / served:.0%}",
                )
            print(f"\nA killed fog node was back after {faults.kill_a_fog_node(nodes)[0]:.1f} s.")
            addresses, before = (
                [node["address"] for node in nodes],
                cloud.describe_collection("default"),
            )
            with faults.searching(addresses[1]) as answers:  # raises if any search fails
                roll_out(
                    cloud, "default", new.model_, partial(index_entries, addresses, Credentials())
                )
                time.sleep(1)
                roll_back(
                    cloud,
                    "default",
                    next(c.name for c in cloud.list_collections() if c.uid == before.uid),
                )
                time.sleep(1)
            distinct = len(set(map(repr, answers)))
            print(
                f"Rollout and rollback: {len(answers):,} searches, all answered in {distinct} ways."
            )


if __name__ == "__main__":
    chosen = [
        part
        for part in (throughput, fog, recovery)
        if part.__name__ in (sys.argv[1:] or [part.__name__])
    ]
    with faults.ray_cluster() as running:
        for part in chosen:
            with tempfile.TemporaryDirectory() as temporary:
                part(running, Path(temporary))
