"""What the benchmarks share: timing, generated codes, and a Markdown table of the results."""

import statistics
import time

import numpy as np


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
