"""Collections, aliases and the model registry."""

import numpy as np
import pytest

from ndcmh import NDCMH, Client, errors
from ndcmh.hashing.tuning import KernelSettings
from services import cloud_server

ONE = np.zeros((1, 2), np.uint8)


def small_model(seed):
    rng, labels = np.random.default_rng(seed), np.arange(60) % 3
    views = {name: rng.normal(size=(60, 4)) + 3 * np.eye(4)[labels] for name in ("image", "text")}
    return NDCMH(16, kernel=KernelSettings("plain", 2.0, 1.0), random_state=seed).fit(views, labels)


def test_a_dropped_collection_takes_its_items_with_it(cloud, name):
    cloud.upsert(name, "m", ["key"], ONE)
    first = cloud.describe_collection(name)
    with pytest.raises(errors.AlreadyExistsError):
        cloud.create_collection(name, n_bits=8)

    cloud.drop_collection(name)

    assert name not in [each.name for each in cloud.list_collections()]
    with pytest.raises(errors.NotFoundError, match=name):
        cloud.count(name, "m")
    cloud.create_collection(name, n_bits=16)
    assert len(cloud.get(name, "m", ["key"])) == 0
    assert cloud.describe_collection(name).uid != first.uid


def test_codes_of_another_model_are_refused_naming_both(cloud):
    ours, other = small_model(0), small_model(1)
    cloud.create_collection("bound", model=ours)
    cloud.upsert("bound", "image", [1], ONE, model=ours)

    both = f"{ours.model_.version}.*{other.model_.version}"
    with pytest.raises(errors.FailedPreconditionError, match=both):
        cloud.upsert("bound", "image", [2], ONE, model=other)
    with pytest.raises(errors.FailedPreconditionError, match=both):
        cloud.search("bound", "image", ONE, model=other)
    with pytest.raises(errors.FailedPreconditionError, match="name no model"):
        cloud.search("bound", "image", ONE)
    with pytest.raises(errors.FailedPreconditionError, match="rollout"):
        cloud.publish_model(other, "bound")
    assert other.model_.version not in [model.version for model in cloud.list_models()]


def test_a_model_comes_back_whole_or_by_modality(cloud):
    model = small_model(2).model_
    cloud.publish_model(model, "published")
    cloud.publish_model(model)

    assert cloud.fetch_model_file("published") == model.to_bytes()
    part = cloud.fetch_model(model.version, ["text"])
    assert (part.version, list(part.modalities)) == (model.version, ["text"])
    with pytest.raises(errors.InvalidInputError, match="lacks 'image'"):
        cloud.publish_model(part)
    with pytest.raises(errors.FailedPreconditionError, match="uses the model"):
        cloud.drop_model(model)
    cloud.drop_collection("published")
    cloud.drop_model(model)
    with pytest.raises(errors.NotFoundError):
        cloud.fetch_model(model.version)


def test_a_watcher_sees_a_publication(cloud):
    watching, model = cloud.watch(), small_model(3).model_
    assert model.version not in [each.version for each in next(watching).models]

    cloud.publish_model(model)

    assert next(watching).models[-1].version == model.version
    watching.close()


def test_an_alias_does_not_move_if_that_would_hide_items_or_writes(cloud):
    for each in ("blue", "green"):
        cloud.create_collection(each, n_bits=16)
    cloud.set_alias("live", "blue")
    cloud.upsert("live", "m", [1, 2], np.tile(ONE, (2, 1)))
    cloud.upsert("green", "m", [1], ONE)
    with pytest.raises(errors.FailedPreconditionError, match="hide 1 'm' items"):
        cloud.set_alias("live", "green")

    cloud.upsert("green", "m", [2], ONE)
    for each in ("green", "blue", "green"):  # back and forth is fine while nothing is written
        cloud.set_alias("live", each)
    cloud.delete("live", "m", [1])

    with pytest.raises(errors.FailedPreconditionError, match="hide the newest writes"):
        cloud.set_alias("live", "blue")
    with pytest.raises(errors.FailedPreconditionError, match="alias"):
        cloud.drop_collection("green")
    cloud.set_alias("live", "blue", force=True)
    assert cloud.count("live", "m") == 2


def test_a_renamed_collection_answers_to_its_old_name_and_a_frozen_one_only_reads(cloud, name):
    cloud.upsert(name, "m", [1], ONE)

    cloud.update_collection(name, rename="renamed", read_only=True)

    assert cloud.describe_collection(name).name == "renamed"
    assert cloud.search(name, "m", ONE).ids.tolist() == [1]
    with pytest.raises(errors.FailedPreconditionError, match="read-only"):
        cloud.delete(name, "m", [1])


def default_after(tmp_path, *steps):
    """Return the default name after the steps, on a cloud where "photos" has been written."""
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        model = small_model(0)
        cloud.create_collection("photos", model=model)
        cloud.upsert("photos", "image", [1], ONE, model=model)
        for method, *arguments in steps:
            if method == "create":
                cloud.create_collection(*arguments, model=model)
            else:
                getattr(cloud, method)(*arguments)
        return cloud.catalog().default


STAGING = ("create", "staging")


@pytest.mark.parametrize(
    ("steps", "default"),
    [
        ([], "photos"),
        ([STAGING], ""),
        ([("create", "default")], ""),
        ([("create", "default"), ("drop_collection", "default")], "photos"),
        ([("create", "default"), ("drop_collection", "photos")], "default"),
        ([STAGING, ("set_alias", "beta", "staging")], ""),
        ([STAGING, ("drop_collection", "photos")], ""),
        ([STAGING, ("drop_collection", "staging")], "photos"),
        ([STAGING, ("set_alias", "live", "photos")], "live"),
        ([STAGING, ("set_alias", "live", "photos"), ("set_alias", "beta", "staging")], ""),
        ([STAGING, ("set_alias", "default", "staging")], "default"),
        ([("drop_collection", "photos"), STAGING], "staging"),
    ],
)
def test_callers_who_name_no_collection_never_reach_another_unasked(tmp_path, steps, default):
    assert default_after(tmp_path, *steps) == default


def test_two_collections_can_take_turns_behind_an_alias(cloud):
    for each in ("left", "right"):
        cloud.create_collection(each, n_bits=16)
    cloud.set_alias("turn", "left")
    for n_items, each in enumerate(["right", "left", "right"], 1):
        cloud.upsert(each, "m", range(n_items), np.tile(ONE, (n_items, 1)))
        cloud.set_alias("turn", each)
        assert cloud.count("turn", "m") == n_items
