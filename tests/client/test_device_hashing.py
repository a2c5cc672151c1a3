"""A device that hashes for itself gets what it would get through the fog, and sends no items."""

import asyncio
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

from commands_in_process import run_command
from embeddings import generated_embeddings
from ndcmh import (
    NDCMH,
    AsyncEdgeClient,
    Client,
    Credentials,
    EdgeClient,
    EmbeddingHasher,
    Payload,
    errors,
)
from ndcmh.core.query import Queries
from ndcmh.hashing.tuning import KernelSettings
from ndcmh.protocol.security import Guard
from ndcmh.runtime.serving import Listener
from ndcmh_cli.workflows.indexing import index_entries
from ndcmh_cli.workflows.rollout import roll_out
from ndcmh_fog.node import FogNode
from ndcmh_sim.replay.relay import Pipe, relaying
from references import listed
from services import cloud_server, entered, fog_server, run
from texts import text_model, training_set


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NDCMH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fetches(monkeypatch):
    """The modalities of each model that a fog node is asked for."""
    asked, fetch = [], FogNode.fetch_model

    async def counted(self, request, call):
        asked.append(request.modalities[:])
        return await fetch(self, request, call)

    monkeypatch.setattr(FogNode, "fetch_model", counted)
    return asked


class Site(ExitStack):
    """A cloud and a fog node with a model, and a client of each kind."""

    def __init__(self, folder, model, **settings):
        super().__init__()
        self.server = self.enter_context(cloud_server(folder / "cloud"))
        self.cloud = self.enter_context(Client(self.server.address))
        self.cloud.publish_model(model, "default")
        self.fog = self.enter_context(fog_server(self.server.address, **settings))
        self.edge = self.enter_context(EdgeClient(self.fog.address))
        self.device = self.enter_context(EdgeClient(self.fog.address, hash_on_device=True))

    def assert_same_answers(self, items, **options):
        expected = self.edge.search(items, **options)
        found = self.device.search(items, **options)
        assert listed(found.results) == listed(expected.results)
        assert said(found) == said(expected)
        assert found.ignored_words == expected.ignored_words
        assert (found.results.scores is None) == (expected.results.scores is None)
        if found.results.scores is not None:
            assert found.results.scores == pytest.approx(expected.results.scores, abs=1e-5)
        return found

    def assert_same_rows(self, items, table, **options):
        """Index the items both ways, under two ranges of ids."""
        ids, rows, outcomes = np.arange(len(items)), [], []
        for client, own in ((self.edge, ids), (self.device, ids + 1000)):
            outcomes.append(said(client.index(own, items, **options)))
            stored = self.cloud.get("default", table, own, with_payloads=True)
            rows.append((stored.codes.tolist(), stored.sources.tolist(), list(stored.payloads)))
        assert outcomes[0] == outcomes[1] and rows[0] == rows[1]
        assert all(rows[1][1]) and len(rows[1][1]) == len(items) - len(outcomes[1])
        return outcomes[1]


def said(outcome):
    return {row: (type(error), str(error)) for row, error in outcome.errors.items()}


def test_hits_scores_words_and_errors_are_those_of_the_fog(tmp_path, drawn, drawn_model, fetches):
    pictures = [*drawn.query.views["image"][:12], b"no picture", tmp_path / "missing.png", "red"]
    texts = ["red circles", "zzz", "blue zzz squares", "", np.zeros(3), b"\x89PNG"]
    with Site(tmp_path, drawn_model) as site:
        assert len(site.assert_same_rows(texts, "text", store_items=True)) == 4
        assert fetches == [["text"]]
        assert len(site.assert_same_rows(pictures, "image")) == 3
        assert site.assert_same_answers(texts).ignored_words == {2: ["zzz"]}
        site.assert_same_answers(texts, plain=True, k=3, offset=1)
        site.assert_same_answers(["zzz"])
        site.assert_same_answers(pictures, target="image")
        for options in ({"modality": "smell"}, {"target": "smell"}, {"collection": "other"}):
            with pytest.raises(errors.NdcmhError) as expected:
                site.edge.search("red", **options)
            with pytest.raises(type(expected.value), match=r"smell|other"):
                site.device.search("red", **options)
    assert fetches == [["text"], ["image"]]


def test_an_embeddings_codes_queries_and_bare_codes_are_those_of_the_fog(tmp_path):
    pictures, sentences = generated_embeddings(200, width=32)
    model = EmbeddingHasher(64, random_state=0).fit({"image": pictures, "text": sentences}).model_
    codes = model.encode("image", pictures[:5])
    with Site(tmp_path, model) as site:
        site.assert_same_rows([*pictures[:50], np.full(32, np.nan)], "image", modality="image")
        site.assert_same_answers(sentences[:5], modality="text")
        bare = partial(site.edge.search, Queries(codes), target="image", model=model)
        direct = partial(site.cloud.search, "default", "image", model=model)

        weighted = direct(model.queries_from_codes(codes))
        assert listed(bare()) == listed(weighted) != listed(direct(codes))
        assert bare().results.scores == pytest.approx(weighted.scores, abs=1e-5)
        assert listed(bare(plain=True)) == listed(direct(codes))


def test_a_networks_vectors_are_those_of_the_fog(tmp_path, drawn):
    pytest.importorskip("torch", reason="needs `make pretrained`")
    from ndcmh.features.two_tower import two_tower
    from tiny_networks import save_two_tower

    (folder := tmp_path / "network").mkdir()
    save_two_tower(folder, "siglip")
    vectors = np.random.default_rng(0).standard_normal((50, 32))
    hasher = EmbeddingHasher(64, features=two_tower(folder), random_state=0)
    pictures = [*drawn.query.views["image"][:6], b"no picture"]
    with Site(tmp_path, hasher.fit({"image": vectors}, queries=vectors)) as site:
        site.assert_same_rows(pictures, "image")
        site.assert_same_answers(["a red circle", ""])
        site.assert_same_answers(pictures, target="image")


def test_only_codes_cross_the_link_and_a_model_crosses_it_once(
    tmp_path, drawn, drawn_model, cache, fetches
):
    up, pictures = Pipe(), list(drawn.query.views["image"][:20])

    async def search_at_once(address):
        async with AsyncEdgeClient(address, hash_on_device=True) as device:
            await asyncio.gather(*(device.search(picture) for picture in pictures))

    with (
        Site(tmp_path, drawn_model) as site,
        entered(relaying(site.fog.address, (up, Pipe()))) as way,
    ):
        run(search_at_once(way))
        with EdgeClient(way, hash_on_device=True) as later:
            assert not later.index(range(20), pictures).errors
        assert fetches == [["image"]]
        (file,) = cache.glob("models/*")
        file.write_bytes(file.read_bytes()[:-9])
        site.assert_same_answers(pictures, target="image")

    assert up.meter.stream_bytes < sum(path.stat().st_size for path in pictures) / 5


def test_a_device_follows_a_rollout_of_its_items_and_an_update(tmp_path):
    views, labels = training_set(1)
    trained = NDCMH(16, kernel=KernelSettings("plain", 1.0, 1.0), random_state=1).fit(views, labels)
    with Site(tmp_path, text_model(0)) as site:
        texts = ["green fish", "white lamp"]
        index = partial(site.device.index, ["a", "b"], texts, request_id="first")
        first = index(payloads=[Payload(text.encode()) for text in texts])

        indexer = partial(index_entries, [site.fog.address], Credentials())
        roll_out(site.cloud, "default", trained.model_, indexer)

        assert site.assert_same_answers("green fish", target="text")[0].keys == ["a", "b"]
        assert index(payloads=[Payload(text.encode()) for text in texts]).receipt == first.receipt
        assert site.device.search("crimson").errors
        views["text"] = [text.replace("red", "crimson") for text in views["text"]]
        site.cloud.publish_model(trained.partial_fit(views, labels), "default")
        assert not site.assert_same_answers("crimson", target="text").errors


def test_a_node_gives_its_model_only_to_callers_whom_the_cloud_admits(tmp_path):
    own = Credentials("writer")
    with (
        cloud_server(tmp_path / "cloud", Listener(guard=Guard("reader", "writer"))) as server,
        Client(server.address, own) as cloud,
    ):
        cloud.publish_model(text_model(0), "default")
        with fog_server(server.address, credentials=own, modalities=["vector"]) as fog:
            with EdgeClient(fog.address, Credentials("wrong"), hash_on_device=True) as stranger:
                with pytest.raises(errors.UnauthenticatedError):
                    stranger.search("red", modality="text")
            with EdgeClient(fog.address, Credentials("reader"), hash_on_device=True) as reader:
                assert not reader.search("red", modality="text").errors
                with pytest.raises(errors.PermissionDeniedError):
                    reader.index([1], ["red"], modality="text")


def test_the_commands_hash_on_the_device(tmp_path, drawn, drawn_model, fetches):
    with Site(tmp_path, drawn_model) as site:
        fog, picture = ("--fog", site.fog.address), drawn.query.views["image"][0]
        assert "1 new" in run_command("index", picture, *fog, "--hash-on-device").stdout
        assert "1 unchanged" in run_command("index", picture, *fog).stdout

        found = run_command("search", "red circles", *fog, "--hash-on-device", "--patience-s", 3)

        assert found.stdout == run_command("search", "red circles", *fog).stdout != ""
    assert fetches == [["image"], ["text"]]
