"""A fog node with a two-tower network: loading it, batches, queues and the feature cache."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from ndcmh import Client, EdgeClient, EmbeddingHasher, errors
from ndcmh.core.sources import source_of
from ndcmh.features import towers
from ndcmh.features.two_tower import ImageTower, two_tower
from services import cloud_server, eventually, fog_server
from tiny_networks import edit_json, save_two_tower


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NDCMH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    save_two_tower(folder, "siglip")
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    """A copy of the network that this process has not loaded yet."""
    return shutil.copytree(saved, tmp_path / "network")


@pytest.fixture
def photos(drawn):
    return list(drawn.train.views["image"][:40])


def model_for(folder, seed=0):
    """Return a model for the network in `folder`, fitted without running it."""
    vectors = np.random.default_rng(seed).standard_normal((50, 32))
    hasher = EmbeddingHasher(64, features=two_tower(folder), random_state=seed)
    return hasher.fit({"image": vectors}, queries=vectors)


@contextmanager
def serving(tmp_path, model, **settings):
    with cloud_server(tmp_path / "cloud") as server, Client(server.address) as cloud:
        cloud.publish_model(model, "default")
        with fog_server(server.address, **settings) as fog, EdgeClient(fog.address) as edge:
            gauge = fog.metrics.registry.get_sample_value
            yield SimpleNamespace(cloud=cloud, fog=fog, edge=edge, gauge=gauge)


@pytest.fixture
def loaded(monkeypatch):
    """The media whose towers have been loaded, in order."""
    media, load = [], towers.Tower.__init__

    def counting(self, source, folder, medium):
        load(self, source, folder, medium)
        media.append(medium)

    monkeypatch.setattr(towers.Tower, "__init__", counting)
    return media


def test_a_node_loads_only_its_tower_before_it_serves_and_keeps_it_for_the_next_model(
    tmp_path, folder, loaded
):
    with serving(tmp_path, model_for(folder), modalities=["text"]) as system:
        assert loaded == ["text"]
        system.cloud.publish_model(model_for(folder, seed=1), "next")
        assert not system.edge.search("a dog", collection="next").errors
        assert loaded == ["text"]


def test_items_share_batches_and_a_bad_one_fails_alone(tmp_path, folder, photos, monkeypatch):
    monkeypatch.setenv("NDCMH_CACHE", "")
    model = model_for(folder)
    with serving(tmp_path, model) as system:
        reply = system.edge.index(range(41), [*photos, b"no picture"], modality="image")
        assert list(reply.errors) == [40]
        assert system.gauge("ndcmh_network_items") == 40 > system.gauge("ndcmh_network_batches")
        stored = system.cloud.get("default", "image", range(40))
        is_same = (stored.codes == model.encode("image", photos)).all(axis=1)
        assert is_same.mean() > 0.7  # rounding may send the descent to another, equally good code
        assert list(system.edge.search(["a dog", " ", "x " * 9000, "red"]).errors) == [1, 2]
        assert eventually(lambda: system.fog.load.held_bytes == 0)


def test_a_search_does_not_wait_for_indexing(tmp_path, folder, photos, monkeypatch):
    started, may_finish, embed = threading.Event(), threading.Event(), ImageTower.embed

    def held_at_first(self, prepared):
        if not started.is_set():
            started.set()
            may_finish.wait(60)
        return embed(self, prepared)

    with serving(tmp_path, model_for(folder)) as system, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(ImageTower, "embed", held_at_first)
        indexing = pool.submit(system.edge.index, range(40), photos)
        assert started.wait(20)
        assert not system.edge.search("a dog").errors
        assert not system.edge.search(photos[0], target="image").errors
        assert not indexing.done()
        may_finish.set()
        assert not indexing.result().errors


def test_a_picture_is_embedded_once_between_training_indexing_and_refitting(
    tmp_path, folder, photos
):
    extractors = two_tower(folder)
    model = EmbeddingHasher(64, features=extractors).fit({"image": photos[:30]})
    with serving(tmp_path, model) as system:
        assert not system.edge.index(range(40), photos).errors
        assert system.gauge("ndcmh_network_items") == 10
    sources = [source_of("file", photo.read_bytes()) for photo in photos]
    expected = [extractors["image"].read(photo) for photo in photos]
    assert np.allclose(extractors["image"].cached(sources), expected, atol=1e-5)


def test_searches_leave_nothing_in_the_cache(tmp_path, folder, photos, cache):
    with serving(tmp_path, model_for(folder)) as system:
        assert not system.edge.search("a secret").errors
        assert not system.edge.search(photos[0]).errors
        assert not cache.exists()
        assert not system.edge.index([1], ["a caption"]).errors
    assert two_tower(folder)["text"].cached([source_of("text", "a caption")])[0] is not None


def test_a_node_whose_network_is_not_the_models_refuses_raw_items_and_takes_vectors(
    tmp_path, folder
):
    model = model_for(folder)
    edit_json(folder / "config.json", changed=True)
    with serving(tmp_path, model) as system:
        with pytest.raises(errors.FailedPreconditionError, match="not those that the model"):
            system.edge.search("a dog")
        assert not system.edge.search(np.ones(32), modality="text").errors
