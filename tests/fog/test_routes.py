"""Which collection and model answer: never one that the cloud has replaced."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ndcmh import NDCMH, Client, EdgeClient, errors
from ndcmh_fog.routes import Routes
from ndcmh_fog.uplink import Uplink
from references import listed
from services import cloud_server, eventually, fog_server


@pytest.fixture
def unwatched(monkeypatch):
    """Nodes that start from now on are never told of a change to the catalog."""
    monkeypatch.setattr(Routes, "follow", lambda self: asyncio.Event().wait())


@pytest.fixture
def held_fetches(monkeypatch):
    """Fetches of models wait until this event is set, and are listed in its `versions`."""
    gate = threading.Event()
    gate.versions, fetch = [], Uplink.fetch_model_file

    async def held(self, version, modalities):
        gate.versions.append(version)
        while not gate.is_set():
            await asyncio.sleep(0.01)
        return await fetch(self, version, modalities)

    monkeypatch.setattr(Uplink, "fetch_model_file", held)
    yield gate
    gate.set()


def hits_of(system, model, texts):
    queries = model.encode_queries("text", texts)
    return listed(system.cloud.search("default", "image", queries, model=model))


@pytest.mark.parametrize("first", ["search", "new word", "some new words", "index", "describe"])
def test_the_first_answer_after_a_switch_is_the_new_models(
    unwatched, system, drawn_model, updated_model, first
):
    system.cloud.publish_model(updated_model, "default")

    if first == "describe":
        assert system.edge.describe().model == updated_model.version
    elif first == "index":
        assert not system.edge.index([1, 2], ["red", "crimson"]).errors
    elif first == "search":
        texts = ["crimson circles", "crimson bars"]
        expected = hits_of(system, updated_model, texts)
        assert listed(system.edge.search(texts)) == expected != hits_of(system, drawn_model, texts)
    else:
        texts = ["crimson"] if first == "new word" else ["red", "crimson"]
        assert listed(system.edge.search(texts)) == hits_of(system, updated_model, texts)


def test_a_modality_that_only_the_new_model_has_is_not_refused(unwatched, system, drawn):
    views = {"image": drawn.train.views["image"], "caption": drawn.train.views["text"]}
    system.cloud.publish_model(NDCMH(16, random_state=0).fit(views, drawn.train.labels), "next")
    system.cloud.set_alias("live", "default")
    system.edge.search("red", collection="live")
    system.cloud.set_alias("live", "next", force=True)

    assert not system.edge.search("red", collection="live", modality="caption").errors


def test_the_cache_is_not_served_while_the_next_model_is_fetched(system, updated_model, request):
    texts = ["crimson circles", "crimson bars"]
    with (
        fog_server(system.server.address, cache_s=1000) as fog,
        EdgeClient(fog.address) as edge,
        ThreadPoolExecutor(1) as pool,
    ):
        before = listed(edge.search(texts))
        fetches = request.getfixturevalue("held_fetches")
        system.cloud.publish_model(updated_model, "default")
        eventually(lambda: len(fetches.versions) == 2)  # by this node and the system's
        answer = pool.submit(edge.search, texts)
        eventually(lambda: fog.load.requests or answer.done())
        fetches.set()

        assert listed(answer.result()) == hits_of(system, updated_model, texts) != before


def test_a_slow_fetch_holds_up_no_other_collection(
    system, drawn_model, retrained_model, held_fetches
):
    system.cloud.publish_model(retrained_model, "slow")
    system.cloud.publish_model(drawn_model, "quick")
    with ThreadPoolExecutor(1) as pool, EdgeClient(system.fog.address, timeout_s=10) as edge:
        slow = pool.submit(system.edge.describe, "slow")
        eventually(lambda: held_fetches.versions)
        try:
            assert not edge.index([1], ["red"], collection="quick").errors
            assert edge.describe().collection == "default" and not slow.done()
        finally:
            held_fetches.set()

        assert slow.result().model == retrained_model.version


def test_devices_that_name_no_collection_never_move_to_another_unasked(tmp_path, drawn_model):
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        cloud.publish_model(drawn_model, "photos")
        with fog_server(server.address) as fog, EdgeClient(fog.address) as edge:
            edge.index([1], ["red"])
            cloud.publish_model(drawn_model, "staging")
            cloud.set_alias("preview", "staging")
            with pytest.raises(errors.InvalidInputError, match=r"name one of.*alias default"):
                edge.describe()
            with pytest.raises(errors.InvalidInputError, match="no collection is the default"):
                edge.index([2], ["red"])
            cloud.set_alias("default", "photos")
            edge.index([3], ["red"])

        assert (cloud.count("photos", "text"), cloud.count("staging", "text")) == (2, 0)
