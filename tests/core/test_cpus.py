"""A container's CPU limit, as either version of control groups writes it."""

import math
import os

import pytest

from ndcmh.core import cpus
from ndcmh.core.threads import thread_count

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("listed", "files", "limit"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a", {"other/cpu.max": "100000 100000"}, math.inf),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/x", V1 | {"cpu/cpu.cfs_quota_us": "50000\n"}, 0.5),
        ("2:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, math.inf),
    ],
)
def test_the_limit_is_the_lowest_quota_above_the_process(tmp_path, listed, files, limit):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": listed}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert cpus.cgroup_limit(tmp_path) == limit


def test_pools_follow_the_limit_unless_the_user_sized_them(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cpus, "cgroup_limit", lambda: 2.5)
    monkeypatch.setattr(os, "environ", {"NUMBA_NUM_THREADS": "8"})

    cpus.limit_library_pools()

    assert thread_count() == 3
    assert os.environ == {"OMP_NUM_THREADS": "3", "NUMBA_NUM_THREADS": "8"}
