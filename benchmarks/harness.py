"""What the benchmarks share: timing, generated codes, and a Markdown table of the results."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for its servers and checked histories


def race(*contenders, rounds=5):
    """Return each function's median seconds. They take turns, so drift affects them alike."""
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for function, taken in zip(contenders, times, strict=True):
            time.sleep(0.03)  # OpenMP's threads spin on after a call, on the other's cores
            start = time.perf_counter()
            function()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def uniform_codes(n, n_bits, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (n, n_bits // 8), np.uint8)


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def clustered_codes(n, n_queries, detail_bits=0, classes=100, seed=0):
    """Generate 32 label bits, and maybe detail bits, as a trained model gives them.

    An item's margins mix its class's codeword with a rival's, plus noise, so about half the label
    codes are exact codewords and the rest trail off. A detail bit follows the class three times in
    four. Return the codes, then fresh queries and their weights.
    """
    rng = np.random.default_rng(seed)
    words = rng.choice(np.float32([-1, 1]), (classes, 32 + detail_bits))

    def margins(count):
        own, rival = rng.integers(classes, size=(2, count))
        doubt = rng.beta(0.8, 2, (count, 1)).astype(np.float32)
        mixed = (1 - doubt) * words[own, :32] + doubt * words[rival, :32]
        return own, mixed + 0.3 * rng.standard_normal((count, 32), np.float32)

    own, label = margins(min(n, 1_000_000))
    pool = np.hstack([np.packbits(label > 0, axis=1), np.packbits(words[own, 32:] > 0, axis=1)])
    codes = np.empty((n, pool.shape[1]), np.uint8)
    for start in range(0, n, len(pool)):
        part = codes[start : start + len(pool)]
        part[:] = (
            pool[: len(part)]
            if not start
            else pool.take(rng.integers(len(pool), size=len(part)), 0)
        )
        coins = np.frombuffer(rng.bytes(2 * len(part) * detail_bits // 8), np.uint8)
        part[:, 4:] ^= np.bitwise_and(*coins.reshape(2, len(part), -1))
    own, label = margins(n_queries)
    detail = 0.55 * words[own, 32:] + 0.83 * rng.standard_normal((n_queries, detail_bits))
    sureness = np.hstack([15 * abs(label) / abs(label).max(axis=1, keepdims=True), 3 * abs(detail)])
    return (
        codes,
        np.packbits(np.hstack([label, detail]) > 0, axis=1),
        np.rint(sureness.clip(0, 15)).astype(np.uint8),
    )


@contextmanager
def cloud_process(folder=None, *options):
    """Run `ndcmh serve` in a process of its own, whose `address` is set."""
    from services import free_address, process

    with tempfile.TemporaryDirectory() as temporary:
        arguments = ("--data-dir", folder or temporary, "--listen", address := free_address())
        with process("serve", *arguments, "--log-level", "warning", *options) as server:
            server.address = address
            yield server


FOG_NODE = """
import asyncio, sys, uvloop
from ndcmh_fog.node import FogSettings
from ndcmh_fog.service import serving
async def serve():
    async with serving(FogSettings(sys.argv[1])) as server:
        print(server.address, flush=True)
        await asyncio.Event().wait()
uvloop.run(serve())
"""


@contextmanager
def fog_process(cloud_address):
    """Run a fog node without Ray in a process of its own, whose `address` is set."""
    command = [sys.executable, "-c", FOG_NODE, cloud_address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as fog:
        try:
            fog.address = fog.stdout.readline().strip()
            yield fog
        finally:
            fog.kill()


EMPTY_SERVER = """
import grpc, uvloop
async def call(request, context):
    return b""
async def stream(_, context):
    while await context.read() is not grpc.aio.EOF:
        await context.write(b"-")
async def serve():
    server = grpc.aio.server(options=[("grpc.server.max_pending_requests", 10_000)])
    handlers = {
        "Call": grpc.unary_unary_rpc_method_handler(call),
        "Stream": grpc.stream_stream_rpc_method_handler(stream),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Empty", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()
uvloop.run(serve())
"""


@contextmanager
def empty_server():
    """Run a gRPC server that does nothing, the floor of any call, and yield its address."""
    with subprocess.Popen([sys.executable, "-c", EMPTY_SERVER], stdout=subprocess.PIPE) as empty:
        try:
            yield f"127.0.0.1:{int(empty.stdout.readline())}"
        finally:
            empty.kill()


def fill(client, collection, codes, first_id=0):
    """Upsert `codes` into the modality "m" under consecutive ids."""
    for start in range(0, len(codes), 250_000):
        part = codes[start : start + 250_000]
        client.upsert(collection, "m", np.arange(len(part)) + first_id + start, part)


def memory_bytes(pid="self", field="VmRSS"):
    """Return a process's resident memory now, or at its peak with the field "VmHWM"."""
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
