"""Indexing in bulk."""

from functools import partial

import pytest

from ndcmh import Credentials
from ndcmh_cli.workflows import indexing
from services import free_address


def test_indexing_resumes_lists_failures_and_outlives_a_node(system, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(indexing, "BATCH_ITEMS", 5)
    entries = [
        indexing.Entry("text", f"item {n}", "red circles" if n != 77 else "xyzzy")
        for n in range(100)
    ]
    index = partial(indexing.index_entries, [free_address(), system.fog.address], Credentials(), "")

    def interrupted():
        yield from entries[:60]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index(interrupted(), 100, journal=indexing.Journal("run"))
    tally = index(entries, 100, journal=indexing.Journal("run"))

    assert tally.resumed >= 30 and tally.resumed + tally.stored == 99
    assert [failure[:2] for failure in tally.failures] == [("text", "item 77")]
    assert len(system.cloud.get("default", "text", [entry.name for entry in entries])) == 99
    assert not indexing.Journal("run").done
