"""Callers that are slow to send or to read cannot keep a server's memory."""

import threading
import time

import grpc
import numpy as np
import pytest

from ndcmh import Payload
from ndcmh.runtime import admission, endpoints, streams
from ndcmh.v1 import cloud_pb2
from services import eventually

ONE = np.zeros((1, 2), np.uint8)


def in_fragments(request, size):
    data = request.SerializeToString()
    for start in range(0, len(data), size):
        piece = {"data": data[start : start + size], "last": start + size >= len(data)}
        yield type(request)(fragment=piece)


def paced(messages, pause_s):
    for message in messages:
        yield message
        time.sleep(pause_s)


def large_upsert(name):
    items = {"ids": bytes(8), "codes": bytes(2), "payloads": [{"data": bytes(8 << 20)}]}
    return cloud_pb2.UpsertRequest(collection=name, modality="m", items=items)


@pytest.fixture
def impatient(monkeypatch):
    """An upload must keep up 2 MiB/s, give or take a second."""
    monkeypatch.setattr(streams, "STALL_S", 1.0)
    monkeypatch.setattr(streams, "SLOWEST_BYTES_PER_S", 2 << 20)


def test_a_write_whose_last_fragment_never_comes_does_nothing(cloud, stub, name):
    whole = cloud_pb2.UpsertRequest(
        collection=name, modality="m", items={"ids": bytes(8), "codes": bytes(2)}
    )

    with pytest.raises(grpc.RpcError, match="before the last fragment"):
        stub.Upsert(iter([cloud_pb2.UpsertRequest(fragment={"data": whole.SerializeToString()})]))
    assert cloud.count(name, "m") == 0


@pytest.mark.parametrize("method", ["Upsert", "SearchStream"])
@pytest.mark.parametrize("trickles", [False, True])
def test_an_upload_that_stalls_times_out_and_gives_its_memory_back(
    server, stub, impatient, method, trickles
):
    kind = cloud_pb2.UpsertRequest if method == "Upsert" else cloud_pb2.SearchRequest
    ended = threading.Event()

    def stalling():
        yield from [kind(fragment={"data": bytes(1 << 20)})] * 20
        while not ended.wait(0.05):
            if trickles:
                yield kind(fragment={"data": b"more"})

    with pytest.raises(grpc.RpcError, match="next fragment did not come in time"):
        next(getattr(stub, method)(stalling(), timeout=30))
    ended.set()

    assert eventually(lambda: server.load.held_bytes == 0)


def test_a_request_whose_stream_is_never_closed_times_out(server, cloud, stub, name, impatient):
    ended = threading.Event()

    def never_closed():
        yield large_upsert(name)
        ended.wait()

    with pytest.raises(grpc.RpcError, match="not closed after its request"):
        stub.Upsert(never_closed(), timeout=30)
    ended.set()

    assert eventually(lambda: server.load.held_bytes == 0)
    assert cloud.count(name, "m") == 0


def test_a_slow_but_steady_upload_gets_through(cloud, stub, name, impatient):
    stub.Upsert(paced(in_fragments(large_upsert(name), 1 << 20), 0.3))

    assert cloud.count(name, "m") == 1


def test_an_idle_search_stream_stays_open(cloud, stub, name, impatient):
    cloud.upsert(name, "m", [1], ONE)
    request = cloud_pb2.SearchRequest(collection=name, modality="m", codes=bytes(2))

    def searches():
        yield from in_fragments(request, 10)
        time.sleep(2)
        yield request

    assert [len(reply.hits.distances) for reply in stub.SearchStream(searches())] == [2, 2]


def test_a_caller_that_never_reads_is_held_back(server, cloud, stub, name):
    cloud.upsert(name, "m", np.arange(100_000), np.zeros((100_000, 2), np.uint8))
    request = cloud_pb2.SearchRequest(
        collection=name, modality="m", codes=bytes(2), options={"k": 100_000}
    )

    def answered():
        labels = {"method": "SearchStream", "code": "OK"}
        return server.metrics.registry.get_sample_value("ndcmh_requests_total", labels) or 0

    def has_stopped_answering():
        so_far = answered()
        for _ in range(50):
            cloud.count(name, "m")
        return before < so_far == answered() and server.load.requests == 0

    before, call = answered(), stub.SearchStream(iter([request] * 1000))
    eventually(has_stopped_answering)

    assert 0 < answered() - before < 100
    assert server.load.held_bytes < 2 * endpoints.STREAM_BYTES
    assert cloud.count(name, "m") == 100_000
    call.cancel()
    assert eventually(lambda: server.load.held_bytes == 0)


def test_unread_replies_are_dropped_when_memory_is_short(server, cloud, stub, name, monkeypatch):
    monkeypatch.setattr(streams, "UNREAD_S", 0.1)
    cloud.upsert(name, "m", [1], ONE, payloads=[Payload(bytes(30 << 20))])
    monkeypatch.setattr(admission, "BUDGET_BYTES", 150 << 20)
    request = cloud_pb2.SearchRequest(collection=name, modality="m", codes=bytes(2))
    request.options.with_payloads = True

    unread = stub.SearchStream(iter([request]))
    eventually(lambda: server.load.held_bytes > 80 << 20)

    assert eventually(lambda: server.load.held_bytes == 0)
    assert len(cloud.search(name, "m", ONE, with_payloads=True).payloads) == 1
    unread.cancel()


def test_many_small_unread_replies_are_dropped_too(server, cloud, stub, name, monkeypatch):
    monkeypatch.setattr(streams, "UNREAD_S", 0.1)
    monkeypatch.setattr(admission, "BUDGET_BYTES", 16 << 20)
    cloud.upsert(name, "m", [1], ONE, payloads=[Payload(bytes(250_000))])
    request = cloud_pb2.SearchRequest(collection=name, modality="m", codes=bytes(2))
    request.options.with_payloads = True

    unread = stub.SearchStream(iter([request] * 1000))
    eventually(lambda: server.load.held_bytes > 8 << 20)

    assert eventually(lambda: server.load.held_bytes == 0)
    unread.cancel()
