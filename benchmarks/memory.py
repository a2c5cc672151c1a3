"""The memory that requests at the stated limits take at the gateway and at a fog node.

Each case has new processes. It is sent once alone, and then by four callers at once, of whom some
may be told that the server is overloaded. The run fails if a process grows by more than the budget.

usage: python benchmarks/memory.py [a word of the cases to run]
"""

import io
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import soundfile
from PIL import Image

from harness import cloud_process, fill, fog_process, heading, memory_bytes, row, uniform_codes
from ndcmh import NDCMH, Client, EdgeClient, Payload, errors, load_dataset
from ndcmh.core.items import Items
from ndcmh.core.limits import MIB
from ndcmh.core.query import Queries
from ndcmh.core.records import Records
from ndcmh.core.tagging import Tagging
from ndcmh.datasets.drawn import draw_dataset
from ndcmh.runtime.admission import BUDGET_BYTES

CALLERS = 4
MILLION = 1_000_000
CASES = {}


def case(title):
    """Register a function that sets a system up, and returns the call to make of it."""
    return lambda function: CASES.setdefault(title, function)


def encoded(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def sound(n_samples, rate):
    samples = np.zeros(n_samples, np.int16)
    samples[:: rate // 2] = 10_000
    soundfile.write(file := io.BytesIO(), samples, rate, format="FLAC")
    return file.getvalue()


@cache
def model():
    """A model of generated pictures, their captions, and a tone for each class."""
    with tempfile.TemporaryDirectory() as folder:
        train = load_dataset(draw_dataset(Path(folder), per_class=6)).train
        tones = [sound(8000 + 500 * int(c), 8000) for c in np.argmax(train.labels, axis=1)]
        views = {**train.views, "audio": tones}
        return NDCMH(32, detail_bits=32, random_state=0).fit(views, train.labels).model_


def nested_metadata(n_items):
    """Payloads with 1 MiB each of the JSON that is largest when parsed."""
    return [Payload(metadata={"": [{}] * (MIB // 4 - 8)})] * n_items


def upsert(system, n_bits, names, **columns):
    system.cloud.create_collection("c", n_bits)
    codes = uniform_codes(len(names), n_bits)
    return lambda: system.cloud.upsert("c", "m", names, codes, **columns)


@case("Upsert of 255 MiB in payloads")
def large_payloads(system):
    return upsert(system, 32, range(8), payloads=[Payload(bytes(32 * MIB - 100_000))] * 8)


@case("Upsert of 243 MiB in metadata")
def large_metadata(system):
    return upsert(system, 32, range(243), payloads=nested_metadata(243))


@case("Upsert of 1M 1,024-bit codes")
def wide_codes(system):
    return upsert(system, 1024, np.random.default_rng(0).permutation(MILLION))


@case("Upsert of 1M 2,048-bit codes")
def wider_codes(system):
    return upsert(system, 2048, np.random.default_rng(0).permutation(MILLION))


def small_items(system, size):
    keys = [f"{n:0{size}}" for n in range(MILLION)]
    payloads = [Payload(b"data", f"file:///{key}", {"n": 1}) for key in keys]
    return upsert(system, 32, keys, payloads=payloads)


@case("Upsert of 1M items with keys, URIs and metadata")
def many_items(system):
    return small_items(system, 20)


@case("Upsert of 1M keys of 250 bytes")
def long_keys(system):
    return upsert(system, 32, [f"{n:0250}" for n in range(MILLION)])


def tagged(system, n_tags, per_item):
    system.cloud.create_collection("c", 32)
    n_rows = MILLION * per_item // n_tags
    rows = np.arange(n_tags * n_rows, dtype=np.uint32) % MILLION
    names, sizes = [f"tag {n}" for n in range(n_tags)], np.full(n_tags, n_rows)
    tagging = Tagging.from_postings(names, sizes, rows, MILLION)
    items = Items(np.arange(MILLION, dtype=np.uint64), uniform_codes(MILLION, 32), tagging)
    return lambda: system.cloud.put("c", "m", Records(items))


@case("Upsert of 1M items with 10 of 200,000 tags each")
def many_tags(system):
    return tagged(system, 200_000, 10)


@case("Upsert of 1M items with 60 tags each")
def dense_tags(system):
    return tagged(system, 60, 60)


@case("Delete of 1M items")
def large_delete(system):
    small_items(system, 20)()
    keys = [f"{n:020}" for n in range(MILLION)]
    return lambda: system.cloud.delete("c", "m", keys)


def search(system, n_bits, n_items, queries, **options):
    system.cloud.create_collection("c", n_bits)
    fill(system.cloud, "c", uniform_codes(n_items, n_bits))
    return lambda: system.cloud.search("c", "m", queries, **options)


@case("Search with 100,000 weighted 4,096-bit queries")
def wide_queries(system):
    queries = Queries(uniform_codes(100_000, 4096), np.ones((100_000, 4096), np.uint8))
    return search(system, 4096, 100, queries, k=10)


@case("Search for 10M hits")
def many_hits(system):
    return search(system, 32, 200_000, uniform_codes(100, 32), k=100_000)


@case("Search for 10M hits within a radius")
def radius_hits(system):
    return search(system, 32, 100_000, uniform_codes(100, 32), radius=32)


def hits_with(system, n_queries, **options):
    small_items(system, 20)()
    queries = uniform_codes(n_queries, 32)
    return lambda: system.cloud.search("c", "m", queries, k=100_000, with_keys=True, **options)


@case("Search for 2M hits with keys")
def hits_with_keys(system):
    return hits_with(system, 20)


@case("Search for 1M hits with keys and payloads")
def hits_with_payloads(system):
    return hits_with(system, 10, with_payloads=True)


@case("Get of 224 MiB in payloads")
def large_get(system):
    large_payloads(system)()
    return lambda: system.cloud.get("c", "m", range(7), with_payloads=True)


@case("Export of 243 MiB in metadata")
def large_export(system):
    large_metadata(system)()
    return lambda: sum(map(len, system.cloud.export("c", "m", with_payloads=True)))


@case("Backup of 1M items")
def large_backup(system):
    small_items(system, 20)()
    return lambda: system.cloud.backup(system.folder / "backup")


def at_the_fog(system, items, modality, **columns):
    system.cloud.publish_model(model(), "c")

    def index():
        indexed = system.edge.index(range(len(items)), items, modality=modality, **columns)
        for error in indexed.errors.values():
            raise error

    return index


@case("Fog: a FLAC of 64M samples at 1,000 Hz")
def slow_sound(system):
    return at_the_fog(system, [sound(64 * MILLION, 1000)], "audio")


@case("Fog: a FLAC of 64M samples at 8,000 Hz")
def long_sound(system):
    return at_the_fog(system, [sound(64 * MILLION, 8000)], "audio")


@case("Fog: a 1 x 64M PNG")
def thin_picture(system):
    return at_the_fog(system, [encoded(Image.new("L", (64 * MILLION, 1)), "PNG")], "image")


@case("Fog: three 64M-pixel RGBA PNGs")
def large_pictures(system):
    picture = encoded(Image.new("RGBA", (8000, 8000), (200, 0, 0, 128)), "PNG")
    return at_the_fog(system, [picture] * 3, "image")


@case("Fog: 10,000 small pictures")
def many_pictures(system):
    return at_the_fog(system, [encoded(Image.new("RGB", (64, 64), "red"), "PNG")] * 10_000, "image")


@case("Fog: 200 texts of 1M characters")
def long_texts(system):
    text = ("red " + " ".join(f"w{n}" for n in range(200_000)))[:MILLION]
    return at_the_fog(system, [text] * 200, "text")


@case("Fog: 218 MiB of pictures to store")
def stored_pictures(system):
    picture = encoded(Image.new("RGB", (3300, 3300), "red"), "BMP")
    return at_the_fog(system, [picture] * 7, "image", store_items=True)


@case("Fog: 243 MiB in metadata")
def fog_metadata(system):
    return at_the_fog(system, ["red circles"] * 243, "text", payloads=nested_metadata(243))


@case("Fog: hits with 200 MiB of payloads")
def fog_payloads(system):
    at_the_fog(system, ["red circles"] * 50, "text", payloads=[Payload(bytes(4 * MIB))] * 50)()
    return lambda: system.edge.search("red circles", 50, target="text", with_payloads=True)[0]


@case("Fog: 10M hits")
def fog_hits(system):
    system.cloud.publish_model(model(), "c")
    system.cloud.upsert("c", "image", range(2000), uniform_codes(2000, 64), model=model())
    texts = ["red circles"] * 10_000
    return lambda: system.edge.search(texts, 1000, target="image", with_keys=False)[0]


@contextmanager
def running(system):
    """Give `system` a new cloud and fog node, and clients of them. Yield the two processes."""
    with (
        cloud_process(system.folder / "cloud") as cloud,
        fog_process(cloud.address) as fog,
        Client(cloud.address, timeout_s=600) as system.cloud,
        EdgeClient(fog.address, timeout_s=600) as system.edge,
    ):
        yield cloud, fog


def outcome(call):
    try:
        call()
    except errors.LimitExceededError:
        return "past a limit"
    except errors.ResourceExhaustedError:
        return "overloaded"
    except errors.DeadlineExceededError:
        return "timed out"
    return "answered"


def measure(prepare):
    """Yield the callers' outcomes, and by how much the gateway and the fog node grew."""
    with tempfile.TemporaryDirectory() as folder:
        system = SimpleNamespace(folder=Path(folder) / "prepared")
        with running(system):
            call = prepare(system)
        for n_callers in (1, CALLERS):
            system.folder = shutil.copytree(
                Path(folder) / "prepared", Path(folder) / str(n_callers)
            )
            with running(system) as processes, ThreadPoolExecutor(n_callers) as callers:
                idle = [memory_bytes(each.pid) for each in processes]
                for each in processes:
                    Path(f"/proc/{each.pid}/clear_refs").write_text("5")  # forgets its peak so far
                outcomes = list(callers.map(outcome, [call] * n_callers))
                peaks = [memory_bytes(each.pid, "VmHWM") for each in processes]
            yield outcomes, [peak - before for peak, before in zip(peaks, idle, strict=True)]


def main(word=""):
    columns = "alone", "gateway", "fog", f"answered of {CALLERS}", "gateway", "fog"
    heading("Peak memory above idle, MiB", "request", *columns)
    over = []
    for title, prepare in CASES.items():
        if word in title:
            ((alone,), grown), (outcomes, grown_together) = measure(prepare)
            peaks = [n_bytes // MIB for n_bytes in (*grown, *grown_together)]
            row(title, alone, *peaks[:2], outcomes.count("answered"), *peaks[2:])
            if alone in ("overloaded", "timed out") or max(peaks) * MIB > BUDGET_BYTES:
                over.append(title)
    assert not over, f"past the budget: {over}"


if __name__ == "__main__":
    main(*sys.argv[1:])
