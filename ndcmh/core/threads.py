"""One pool of threads for work that releases the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from ndcmh.core.codes import check_count
from ndcmh.core.cpus import usable_cpus

A = TypeVar("A")
R = TypeVar("R")


def thread_count(n_threads: int | None = None) -> int:
    """Return `n_threads`, checked, or else the number of CPUs that this process may use."""
    if n_threads is not None:
        return check_count("n_threads", n_threads)
    return usable_cpus()


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(2 * thread_count(), "ndcmh")


def thread_map(function: Callable[[A], R], tasks: Sequence[A], n_threads: int) -> list[R]:
    """Return `function(task)` for each task, on up to `n_threads` threads, counting this one."""
    waiting = iter(enumerate(tasks))
    results: dict[int, R] = {}

    def work() -> None:
        try:
            for position, task in waiting:
                results[position] = function(task)
        finally:  # after an error or Ctrl-C, leave the others nothing to start
            for _ in waiting:
                pass

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(n_threads, len(tasks)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[position] for position in range(len(tasks))]
