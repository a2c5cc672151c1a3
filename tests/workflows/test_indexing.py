"""Sending entries in batches."""

from ndcmh import Credentials
from ndcmh_cli.workflows import indexing
from services import free_address


def test_indexing_lists_failures_and_outlives_a_node(system):
    entries = [
        indexing.Entry("text", f"item {n}", "red circles" if n != 77 else "xyzzy")
        for n in range(100)
    ]

    tally = indexing.index_entries(
        [free_address(), system.fog.address], Credentials(), "", entries, len(entries)
    )

    assert tally.stored == tally.added == 99
    assert [failure[:2] for failure in tally.failures] == [("text", "item 77")]
    assert len(system.cloud.get("default", "text", [entry.name for entry in entries])) == 99


def batch_sizes(item_s, n_items=3000):
    batcher, sizes = indexing._Batcher(), []
    for batch in batcher.batches(indexing.Entry("text", n, "a") for n in range(n_items)):
        batcher.adapt(len(batch), len(batch) * item_s)
        sizes.append(len(batch))
    return sizes


def test_batches_stay_small_for_a_slow_model_and_grow_for_a_fast_one():
    assert max(batch_sizes(0.15)) * 0.15 <= indexing.BATCH_S
    assert max(batch_sizes(0.0001)) == indexing.BATCH_ITEMS and len(batch_sizes(0.0001)) < 10
