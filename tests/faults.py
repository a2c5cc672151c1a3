"""A real Ray cluster of a head and two workers on loopback, and faults to inject into it.

Each scenario runs the real commands under a checked History, and returns what it measured.
"""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from threading import Event
from unittest.mock import patch

import psutil

from ndcmh import EdgeClient, errors
from ndcmh.cluster import quiet_settings
from references import listed
from services import COMMAND, eventually, free_address, process

TEXTS = ["red circles", "two blue squares on snow"]
# Without these, Ray takes 14 s to notice a dead node.
HEALTH = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
HEALTH |= {"health_check_timeout_ms": 5000, "health_check_failure_threshold": 4}


@contextmanager
def ray_cluster(head_cpus=1, worker_cpus=(1, 1), is_durable=False):
    """Yield a cluster. The head of a durable one keeps its state on disk, as deploy/ has it."""
    # Ray's processes read this before they fetch the head's settings, so it must be a variable.
    patience = {"RAY_gcs_rpc_server_reconnect_timeout_s": "600"} if is_durable else {}
    with patch.dict(os.environ, patience), quiet_settings():
        from ray.cluster_utils import Cluster

        small = {"object_store_memory": 100 << 20, "include_dashboard": False}
        head = {**small, "num_cpus": head_cpus, "_system_config": dict(HEALTH)}
        if is_durable:
            head["gcs_server_port"] = int(free_address().rpartition(":")[2])
            head["_system_config"] |= {
                "gcs_storage": "rocksdb",
                "gcs_storage_path": tempfile.mkdtemp(dir=os.environ["HOME"]),
            }
        cluster = Cluster(True, head_node_args=head, shutdown_at_exit=False)
        try:
            for cpus, site in zip(worker_cpus, cycle(("east", "west"))):
                cluster.add_node(
                    **small, num_cpus=cpus, labels={"site": site}, resources={"camera": 1}
                )
            yield cluster
        finally:
            cluster.shutdown()


def command(*arguments):
    """Run a command to its end, and return the finished process."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)


class Gateway(ExitStack):
    """`ndcmh serve` on the cluster, which can be started again on its folder and address."""

    def __init__(self, cluster, folder):
        super().__init__()
        self.cluster, self.folder, self.address, self.log = (
            cluster,
            folder,
            free_address(),
            folder / "log",
        )

    def start(self, shards, replicas, *options):
        self.close()
        layout = ("--shards", shards, "--replicas", replicas, "--ray-address", self.cluster.address)
        log = self.enter_context(self.log.open("w"))
        arguments = ("serve", "--data-dir", self.folder, "--listen", self.address, *layout)
        self.process = self.enter_context(process(*arguments, *options, stderr=log))

    def replicas(self):
        """Return (shard, process id, node) of every replica so far, oldest first."""
        found = re.findall(
            r"shard (\d+) has a replica in process (\d+) of node (\w+)", self.log.read_text()
        )
        return [(int(shard), int(pid), node) for shard, pid, node in found]

    def live(self):
        return [each for each in self.replicas() if is_running(each[1])]


def is_running(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED)
    return False


def measured(history, gateway, fault):
    """Inject `fault`, which returns the replicas that it cost, and wait until they are back."""
    history.advance()
    history.slowest_s.clear()
    counts, known, start = history.counts.copy(), len(gateway.replicas()), time.monotonic()
    lost = fault()
    eventually(lambda: len(gateway.replicas()) >= known + lost, 90)
    whole_s = time.monotonic() - start
    history.advance()
    return {
        "whole_s": whole_s,
        "counts": history.counts - counts,
        "slowest_s": history.slowest_s.copy(),
    }


def signal_a_shard(history, gateway, number):
    pid = gateway.live()[0][1]
    try:
        return measured(history, gateway, lambda: os.kill(pid, number) or 1)
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def kill_a_worker(history, gateway):
    def on(node):
        return sum(node.node_id.startswith(where) for *_, where in gateway.live())

    worker = max(gateway.cluster.worker_nodes, key=on)
    raylet = psutil.Process(worker.all_processes["raylet"][0].process.pid)

    def fault():
        lost = on(worker)
        for each in (*raylet.children(recursive=True), raylet):
            with suppress(psutil.Error):
                each.kill()
        return lost

    assert on(worker)
    outcome = measured(history, gateway, fault)
    gateway.cluster.remove_node(worker, allow_graceful=False)
    return outcome


def kill_the_gateway(history, gateway, shards, replicas):
    history.advance()
    before, start = set(gateway.live()), time.monotonic()
    gateway.process.kill()
    gateway.start(shards, replicas)  # as systemd or Kubernetes would
    history.advance(1)
    whole_s = time.monotonic() - start
    orphans = before - set(gateway.live())
    eventually(lambda: not any(is_running(pid) for _, pid, _ in orphans), 60)
    return {"whole_s": whole_s, "taken_over": len(before - orphans)}


def fleet(cluster, *arguments):
    done = command("fleet", *arguments, "--ray-address", cluster.address, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def kill_a_fog_node(nodes):
    """Kill the first node. Return the seconds until it is back, and what it then describes."""
    addresses = [node["address"] for node in nodes]
    with EdgeClient(addresses, retry_s=0) as either, EdgeClient(addresses[0], retry_s=0) as first:
        expected, start = either.search("red circles")[0].keys, time.monotonic()
        os.kill(nodes[0]["pid"], signal.SIGKILL)

        def is_back():
            assert either.search("red circles")[0].keys == expected
            with suppress(errors.UnavailableError):
                return not is_running(nodes[0]["pid"]) and first.describe()

        described = eventually(is_back, 60)
        return time.monotonic() - start, described


@contextmanager
def searching(address):
    """Search without a pause or a retry, and collect the distinct answers."""
    answers, stop = [], Event()

    def search():
        with EdgeClient(address, retry_s=0) as edge:
            while not stop.is_set():
                answers.append(listed(edge.search(TEXTS)))

    with ThreadPoolExecutor(2) as pool:
        searchers = [pool.submit(search) for _ in range(2)]
        try:
            yield answers
        finally:
            stop.set()
    for searcher in searchers:
        searcher.result()
