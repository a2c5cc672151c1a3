"""Switching models, and going back."""

from functools import partial

import pytest

from faults import TEXTS, searching
from ndcmh import NDCMH, Credentials, errors
from ndcmh.client import bulk
from ndcmh.client.rollout import roll_back, roll_out
from references import listed
from services import eventually, fog_server


@pytest.fixture(scope="module")
def other_model(drawn):
    return NDCMH(24, random_state=1).fit(drawn.train.views, drawn.train.labels).model_


def indexer(system):
    return partial(bulk.index_entries, [system.fog.address], Credentials())


def test_a_rollout_and_a_rollback_fail_and_mix_no_query(system, other_model):
    system.cloud.update_collection("default", rename="photos")
    system.cloud.set_alias("default", None)
    old, before = system.cloud.describe_collection("photos"), listed(system.edge.search(TEXTS))
    with fog_server(system.server.address) as second, searching(second.address) as answers:
        new = roll_out(system.cloud, "photos", other_model, indexer(system))
        after = listed(system.edge.search(TEXTS))
        eventually(lambda: answers and answers[-1] == after)
        (kept,) = [each for each in system.cloud.list_collections() if each.uid == old.uid]
        roll_back(system.cloud, "photos", kept.name)
        eventually(lambda: answers[-1] == before)

    assert (new.model, new.counts, kept.read_only) == (other_model.version, old.counts, True)
    assert before != after and all(answer in (before, after) for answer in answers)
    assert system.edge.index(["new"], ["red circles"]).receipt.changed == 1


def test_writes_are_refused_during_a_rollout_and_later_ones_bar_the_way_back(system, other_model):
    def index(*arguments):
        with pytest.raises(errors.FailedPreconditionError, match="read-only"):
            system.edge.index(["during"], ["red circles"])
        return indexer(system)(*arguments)

    roll_out(system.cloud, "default", other_model, index)
    system.edge.index(["after"], ["red circles"])

    (old,) = [each.name for each in system.cloud.list_collections() if not each.aliases]
    with pytest.raises(errors.FailedPreconditionError, match="would hide 1 'text' items"):
        roll_back(system.cloud, "default", old)
    assert not system.cloud.describe_collection("default").read_only


def test_a_rollout_that_would_drop_an_item_changes_nothing(system, other_model):
    system.edge.index(["bare"], ["red circles"])
    before = system.cloud.describe_collection("default")

    with pytest.raises(errors.FailedPreconditionError, match="does not hold the text of 'bare'"):
        roll_out(system.cloud, "default", other_model, indexer(system))
    with pytest.raises(errors.FailedPreconditionError, match="1 items cannot be re-encoded"):
        roll_out(system.cloud, "default", other_model, indexer(system), {"text": {"bare": "xyzzy"}})

    (after,) = system.cloud.list_collections()
    assert (after.uid, after.counts, after.read_only) == (before.uid, before.counts, False)
    roll_out(
        system.cloud, "default", other_model, indexer(system), {"text": {"bare": "red circles"}}
    )
    assert system.cloud.get("default", "text", ["bare"]).keys == ["bare"]
