"""How many processors this process may keep busy. It loads no library, so it can come first."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

POOL_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")  # OpenBLAS and PyTorch read the first


def usable_cpus() -> int:
    """Return the cores that this process may run on, or its container's CPU limit if lower."""
    return math.ceil(min(_cores(), cgroup_limit()))


def limit_library_pools() -> None:
    """Size the thread pools of libraries that are not loaded yet, which count only cores."""
    if usable_cpus() < _cores():
        for name in POOL_VARIABLES:
            os.environ.setdefault(name, str(usable_cpus()))


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def cgroup_limit(root: Path = Path("/")) -> float:
    """Return the lowest CPU quota of this process's control group and those above it, or inf.

    A container may see its own group at the top of the tree, whatever path it is listed under.
    """
    limits = [math.inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                tree = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
                group = Path(path.lstrip("/"))
                limits += [_quota(tree / each) for each in (group, *group.parents)]
    return min(limits)


def _quota(group: Path) -> float:
    """Return the CPUs that one group allows, from the files of version 2 or version 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no limit is written as "max", or as -1
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
            if quota > 0 and period > 0:
                return quota / period
    return math.inf
