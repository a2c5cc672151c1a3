"""Each command from start to exit, beside the least that a Python program needs for the same work.

The floor of a client command is starting Python with grpc and NumPy, plus the library call in a
warm process, plus json's own time for the lines that are read or printed. The data is generated.

usage: python benchmarks/commands.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import cloud_process, heading, race, row, uniform_codes
from ndcmh import NDCMH, Client, EdgeClient, load_dataset
from ndcmh.datasets.drawn import draw_dataset

from services import COMMAND, free_address, process  # isort: skip (harness puts it on the path)

SIZES = (1, 20_000, 200_000)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode


def run(*command):
    subprocess.run(list(map(str, command)), capture_output=True, check=True)


def python_s(source):
    return race(lambda: run(sys.executable, "-c", source), rounds=3)[0]


def report(name, command_s, floor_s):
    row(name, f"{command_s:.2f}", f"{floor_s:.2f}", f"{command_s / floor_s:.1f}")


def compare(name, arguments, library, start_s):
    command_s, library_s = race(lambda: run(*COMMAND, *arguments), library, rounds=2)
    report(name, command_s, start_s + library_s)


def bare_codes(cloud, folder, n, start_s):
    name, file, codes = f"c{n}", folder / "items.jsonl", uniform_codes(n, 64)
    rows = [{"id": i, "code": code.tobytes().hex()} for i, code in enumerate(codes)]
    file.write_text("\n".join(lines := list(map(json.dumps, rows))))
    cloud.create_collection(name, 64)
    some = range(max(1, n // 20))

    def upsert():
        list(map(json.loads, lines))
        cloud.upsert(name, "m", range(n), codes)

    def export():
        list(cloud.export(name, "m"))
        list(map(json.dumps, rows))

    def get():
        cloud.get(name, "m", some)
        list(map(json.dumps, rows[: len(some)]))

    for title, arguments, library in (
        (f"`items upsert`, {n:,}", ("upsert", name, "m", file), upsert),
        (f"`items export`, {n:,}", ("export", name, "m"), export),
        (f"`items get`, {len(some):,}", ("get", name, "m", "--ids", *some), get),
        (
            f"`items search`, k = {len(some):,}",
            ("search", name, "m", "00" * 8, "-k", len(some)),
            lambda: cloud.search(name, "m", codes[:1], len(some), with_keys=True),
        ),
        (
            f"`items delete`, {len(some):,}",
            ("delete", name, "--ids", *some),
            lambda: cloud.delete(name, None, some),
        ),
    ):
        compare(title, ("items", *arguments), library, start_s)


def raw_items(edge, manifest, n, start_s):
    part = manifest.with_name(f"first-{n}.jsonl")
    part.write_text("\n".join(manifest.read_text().splitlines()[:n]))
    items = load_dataset(part).items
    texts = items.views["text"]

    def index():
        for view in items.views.values():
            edge.index(items.keys, view)

    compare(f"`index`, captioned pictures: {n}", ("index", part, "--force"), index, start_s)
    compare(f"`search`, sentences: {n}", ("search", *texts), lambda: edge.search(texts), start_s)


def main(folder):
    manifest = draw_dataset(folder, per_class=42)
    train = load_dataset(manifest).query
    model = NDCMH(random_state=0).fit(train.views, train.labels)
    heading("Seconds from start to exit, or to listening", "Command", "Seconds", "Floor", "Ratio")
    compare(
        "`--help`; the floor is Python alone", ["--help"], lambda: run(sys.executable, "-c", ""), 0
    )
    start_s = python_s("import grpc, numpy")
    with cloud_process():  # leaves the compiled kernels in their cache
        floor_s = python_s("import grpc, ndcmh; ndcmh.HammingIndex(8).search([[0] * 8], 1)")
    began = time.perf_counter()
    with cloud_process() as server, Client(server.address) as cloud:
        report("`serve`; the floor loads a search kernel", time.perf_counter() - began, floor_s)
        cloud.publish_model(model, "default")
        fog = free_address()
        os.environ.update(NDCMH_CLOUD=server.address, NDCMH_FOG=fog, XDG_CACHE_HOME=str(folder))
        for n in SIZES:
            bare_codes(cloud, folder, n, start_s)
        floor_s, began = ray_start_s(), time.perf_counter()
        with process("fog", "--listen", fog, stderr=subprocess.DEVNULL), EdgeClient(fog) as edge:
            report("`fog`; the floor starts Ray and an actor", time.perf_counter() - began, floor_s)
            for n in (1, 50, 500):
                raw_items(edge, manifest, n, start_s)


def ray_start_s():
    source = """
from ndcmh.cluster import ray_session
with ray_session():
    import ray
    ray.get(ray.remote(type("Empty", (), {})).remote().__ray_ready__.remote())
    print(flush=True)
"""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
