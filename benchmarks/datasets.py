"""Loading a generated manifest of a million rows, with and without a split in it.

usage: python benchmarks/datasets.py
"""

import csv
import json
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness import heading, row
from ndcmh import load_dataset

N_ROWS, N_CLASSES = 1_000_000, 100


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


def main():
    heading(f"{N_ROWS:,} rows", "Format", "Rows per image", "Split", "MB", "Seconds")
    for suffix in (".csv", ".jsonl", ".parquet"):
        for captions_each, has_split in ((1, True), (1, False), (5, False)):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "pairs").with_suffix(suffix)
                write(path, records(captions_each, has_split))
                start = time.perf_counter()
                data = load_dataset(path)
                taken_s, size_mb = time.perf_counter() - start, path.stat().st_size / 1e6
                assert len(data.items) * captions_each == N_ROWS
            split = "given" if has_split else "made"
            row(suffix, captions_each, split, f"{size_mb:.0f}", f"{taken_s:.1f}")


if __name__ == "__main__":
    main()
