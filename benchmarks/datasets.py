"""Reading generated data sets: long manifests, wide matrices and a folder of many files.

Each read runs in a new process, and its CPU time is given, imports of Arrow included.

usage: python benchmarks/datasets.py [manifests [OTHER_CHECKOUT] | matrices | folders]
"""

import csv
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from harness import heading, row

N_ROWS, N_CLASSES = 1_000_000, 100
MATRIX_SHAPE = (20_000, 512)

# Prints the seconds that a statement takes, and the MiB by which it raises the peak of memory.
MEASURE = """
import re, sys, time
import numpy as np
from ndcmh.datasets import load
def peak_kib():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
path, before, start = sys.argv[2], peak_kib(), time.process_time()
exec(sys.argv[1])
print(time.process_time() - start, (peak_kib() - before) / 1024)
"""
LOAD = "data = load.load_dataset(path)"
STREAM = "for part in load.stream_dataset(path): part.items.tags"


def measure(statement, path, checkout=Path(__file__).parents[1]):
    """Return the CPU seconds and the MiB that `statement` takes with the code of `checkout`."""
    command = [sys.executable, "-P", "-c", MEASURE, statement, path]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)})
    return tuple(map(float, printed.split()))


def records(captions_each, has_split):
    for number in range(N_ROWS):
        item = number // captions_each
        yield {
            "image": f"images/{item % N_CLASSES}/{item:07}.jpg",
            "caption": f"a picture of thing number {number} lying on the ground",
            "label": f"class {item % N_CLASSES}",
        } | ({"split": "train" if item % 7 else "test"} if has_split else {})


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(list(rows)), path)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(record) + "\n" for record in rows)
        else:
            first = next(rows)
            csv.writer(file).writerows([first, first.values()])
            csv.writer(file).writerows(record.values() for record in rows)


def manifests(folder, other=None):
    columns = ("Format", "Rows per image", "Split", "Seconds", "The other's", "Times faster")
    heading(f"A manifest of {N_ROWS:,} rows", *columns)
    cases = [(".csv", 1, True), (".csv", 1, False), (".csv", 5, False), (".jsonl", 1, True)]
    for suffix, captions_each, has_split in [*cases, (".parquet", 1, True)]:
        write(path := folder / f"pairs{suffix}", records(captions_each, has_split))
        own_s, _ = measure(LOAD, path)
        compared = ["", ""]
        if other and suffix != ".parquet":  # which 0.1.0 does not read
            other_s, _ = measure(LOAD, path, other)
            compared = [f"{other_s:.1f}", f"{other_s / own_s:.1f}"]
        row(suffix, captions_each, "given" if has_split else "made", f"{own_s:.1f}", *compared)
        path.unlink()


def matrices(folder):
    title = "A CSV file of {:,} x {:,} numbers".format(*MATRIX_SHAPE)
    heading(title, "Numbers", "Header", "Seconds", "np.loadtxt", "Times faster")
    matrix = np.random.default_rng(0).normal(size=(1000, MATRIX_SHAPE[1]))
    names = ",".join(f"img_{n}" for n in range(MATRIX_SHAPE[1])) + "\n"
    for number_format in ("%.18e", "%.6f"):
        np.savetxt(rows := io.StringIO(), matrix, number_format, ",")
        for header in ("", names):
            path = folder / "image.csv"
            path.write_text(header + rows.getvalue() * (MATRIX_SHAPE[0] // len(matrix)))
            own_s, _ = measure(LOAD, path)
            peer_s, _ = measure(f"np.loadtxt(path, delimiter=',', skiprows={bool(header):d})", path)
            figures = (f"{own_s:.2f}", f"{peer_s:.2f}", f"{peer_s / own_s:.1f}")
            row(number_format, "yes" if header else "no", *figures)


def folders(folder):
    heading("Streaming a folder of pictures", "Files", "Folders", "Seconds", "MiB")
    originals = [folder / f"{number}.jpg" for number in range(10)]
    for path in originals:
        Image.new("RGB", (8, 8)).save(path)
    for n_files, n_folders in ((10_000, 1), (100_000, 1), (100_000, 1000)):
        with tempfile.TemporaryDirectory(dir=folder) as library:
            for number in range(n_folders):
                Path(library, f"album {number}").mkdir()
            for number in range(n_files):  # links, since they are quick to make
                path = Path(library, f"album {number % n_folders}", f"{number}.jpg")
                path.hardlink_to(originals[number % len(originals)])
            taken_s, peak_mib = measure(STREAM, library)
        row(f"{n_files:,}", f"{n_folders:,}", f"{taken_s:.1f}", f"{peak_mib:.0f}")


def main():
    parts = {part.__name__: part for part in (manifests, matrices, folders)}
    for name in sys.argv[1:2] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), *sys.argv[2:])


if __name__ == "__main__":
    main()
