"""A node's budget counts what requests become, and its event loop stays free meanwhile."""

import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image

from ndcmh import NDCMH, EdgeClient, Payload, errors
from ndcmh.core.limits import MIB
from ndcmh.features.image import ImageFeatures
from ndcmh.features.pretrained import PretrainedText
from ndcmh.runtime import admission
from ndcmh_fog import encoder
from references import listed
from services import eventually, fog_server


def png(side):
    Image.new("RGB", (side, side), "red").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_large_pictures_wait_for_memory_and_one_that_never_fits_fails_alone(system, monkeypatch):
    large, huge = png(2000), png(4000)
    needed = ImageFeatures().memory_needed(large)
    monkeypatch.setattr(admission, "BUDGET_BYTES", int(1.5 * needed))
    read, held = ImageFeatures.read, []

    def watched(self, item):
        time.sleep(0.05)
        held.append(system.fog.load.held_bytes)
        return read(self, item)

    monkeypatch.setattr(ImageFeatures, "read", watched)

    answers = system.edge.search([large, large, huge, large])

    assert list(answers.errors) == [2] and answers.results.counts.tolist() == [10, 10, 0, 10]
    assert isinstance(answers.errors[2], errors.LimitExceededError)
    assert "memory for one request" in str(answers.errors[2])
    assert len(held) == 3 and min(held) >= needed
    assert eventually(lambda: system.fog.load.held_bytes == 0)


def test_a_request_whose_readings_exceed_the_budget_is_encoded_in_slices(
    system, drawn, drawn_model, monkeypatch
):
    filler = " ".join(f"w{n}" for n in range(10_000))
    texts = [f"{text} {filler}" for text in drawn.query.views["text"][:20]]
    texts[3] = filler
    good = texts[:3] + texts[4:]
    expected = listed(system.edge.search(good))
    monkeypatch.setattr(admission, "BUDGET_BYTES", 48 * MIB)
    with pytest.raises(errors.LimitExceededError, match="memory for one request"):
        system.edge.search(texts)
    monkeypatch.setattr(encoder, "SLICE_BYTES", 10 * MIB)

    answers, indexed = system.edge.search(texts), system.edge.index(range(20), texts)

    assert list(answers.errors) == list(indexed.errors) == [3]
    assert listed([answers[row] for row in range(20) if row != 3]) == expected
    codes = system.cloud.get("default", "text", range(20)).codes
    assert codes.tolist() == drawn_model.encode("text", good).tolist()


def test_cached_payloads_count_each_time_that_they_are_served(system, monkeypatch):
    payload = Payload(bytes(MIB), metadata={"stars": [5]})
    system.edge.index(["big"], ["red"], tags=["big"], payloads=[payload])
    options = {"target": "text", "where": "big", "with_payloads": True}
    with fog_server(system.server.address, cache_s=1000) as fog, EdgeClient(fog.address) as edge:
        monkeypatch.setattr(admission, "BUDGET_BYTES", 64 * MIB)
        for _ in range(2):
            assert edge.search(["red", "blue", "red"], **options).results.payloads == [payload] * 3
        assert fog.metrics.registry.get_sample_value("ndcmh_cache_hits") == 2

        with pytest.raises(errors.LimitExceededError, match="memory for one request"):
            edge.search(["red"] * 100, **options)
        assert eventually(lambda: fog.load.held_bytes == 0)


def test_health_is_answered_while_a_pretrained_text_model_loads_and_runs(
    system, drawn, monkeypatch
):
    started, may_finish = threading.Event(), threading.Event()

    def embed(self, prepared):
        """Stands in for the network, which the first text loads."""
        started.set()
        may_finish.wait(20)
        return np.bincount(prepared % 32, minlength=32).astype(np.float32)

    monkeypatch.setattr(PretrainedText, "_embed", embed)
    monkeypatch.setattr(PretrainedText, "for_new_model", lambda self: self)
    monkeypatch.setenv("NDCMH_CACHE", "")
    may_finish.set()
    learner = NDCMH(16, features={"text": PretrainedText("network", None, "", 32)}, random_state=0)
    system.cloud.publish_model(learner.fit(drawn.train.views, drawn.train.labels), "pretrained")
    started.clear()
    may_finish.clear()

    with ThreadPoolExecutor(1) as pool, grpc.insecure_channel(system.fog.address) as channel:
        answer = pool.submit(system.edge.search, "red", collection="pretrained")
        assert started.wait(20)
        health = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service="ndcmh.v1.Fog"), timeout=10
        )
        assert health.status == health_pb2.HealthCheckResponse.SERVING and not answer.done()
        may_finish.set()
        assert not answer.result().errors
