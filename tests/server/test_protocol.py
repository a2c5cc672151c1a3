"""The habits of the service: large messages, streams, deadlines, overload and draining."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from ndcmh import AsyncClient, Client, Payload, errors
from ndcmh.core import limits
from ndcmh.runtime import admission, endpoints, streams
from ndcmh.runtime.serving import Listener
from ndcmh.v1 import cloud_pb2, cloud_pb2_grpc
from ndcmh_server.store.store import Store
from references import random_codes
from services import cloud_server, eventually, free_address, process, run, slow_down_passes

ONE = np.zeros((1, 2), np.uint8)


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield cloud_pb2_grpc.CloudStub(channel)


@pytest.fixture
def slow_passes(monkeypatch):
    monkeypatch.setattr("ndcmh_server.reading.PASS_QUERIES", (1, 1))
    return slow_down_passes(monkeypatch, 0.05)


def test_messages_over_4_mib_are_split_and_joined_unseen(server, cloud, stub, name):
    rng = np.random.default_rng(0)
    codes, large = random_codes(rng, 600_000, 16), Payload(rng.bytes(9 << 20))
    cloud.upsert(name, "m", np.arange(600_000), codes)
    cloud.upsert(name, "large", [1], ONE, payloads=[large])

    async def asynchronously():
        async with AsyncClient(server.address) as client:
            await client.upsert(name, "large", [2], ONE, payloads=[large])
            return await client.search(name, "large", ONE, with_payloads=True)

    assert cloud.search(name, "m", codes[:6], 100_000).counts.tolist() == [100_000] * 6
    assert cloud.get(name, "large", [1], with_payloads=True).payloads == [large]
    assert run(asynchronously()).payloads == [large, large]
    with pytest.raises(grpc.RpcError, match="use SearchStream"):
        stub.Search(
            cloud_pb2.SearchRequest(
                collection=name, modality="m", codes=bytes(12), options={"k": 100_000}
            )
        )


def test_another_language_can_send_a_large_item_whole_and_name_it_by_key(cloud, stub, name):
    table = {"collection": name, "modality": "m"}
    items = {"keys": ["a"], "codes": bytes(2), "payloads": [{"data": bytes(6 << 20)}]}
    stub.Upsert(iter([cloud_pb2.UpsertRequest(**table, items=items)]))

    (reply,) = stub.Get(cloud_pb2.GetRequest(**table, keys=["a", "b"]))
    assert reply.items.keys == cloud.get(name, "m", "a").keys == ["a"]
    assert stub.Delete(iter([cloud_pb2.DeleteRequest(**table, keys=["a"])])).changed == 1


def test_an_asyncio_client_refuses_a_second_event_loop(server):
    client = AsyncClient(server.address)
    run(client.catalog())

    with pytest.raises(errors.FailedPreconditionError, match="another event loop"):
        asyncio.run(client.catalog())
    run(client.close())


def test_writes_that_wait_together_share_a_commit_but_fail_alone(tmp_path, monkeypatch):
    commit, sizes = Store.commit, []

    def slow_commit(store, entries, *states):
        time.sleep(0.02)
        commit(store, entries, *states)
        sizes.append(len(entries))

    async def write_at_once(address):
        async with AsyncClient(address) as client:
            await client.create_collection("c", 16)
            writes = [client.upsert("c", f"m{n % 2}", [n, 99], [[n, 0]] * 2) for n in range(40)]
            writes += [client.upsert("c", "m0", [50], ONE, request_id="same") for _ in range(2)]
            writes.insert(20, client.upsert("c", "m0", [60], np.zeros((1, 3), np.uint8)))
            return await asyncio.gather(*writes, return_exceptions=True)

    monkeypatch.setattr(Store, "commit", slow_commit)
    with cloud_server(tmp_path, shards=2) as server:
        *receipts, first, repeat = run(write_at_once(server.address))

    assert isinstance(receipts.pop(20), errors.InvalidInputError)
    assert first == repeat and max(sizes) > 4
    assert sorted(each.sequence for each in [*receipts, first]) == list(range(2, 43))
    assert sum(each.changed for each in receipts) == 42
    last = max(range(0, 40, 2), key=lambda n: receipts[n].sequence)
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        assert cloud.describe_collection("c").counts == {"m0": 22, "m1": 21}
        assert cloud.get("c", "m0", [99]).codes.tolist() == [[last, 0]]


def test_an_export_with_more_tags_than_a_write_takes_can_be_put_back(cloud, name, monkeypatch):
    monkeypatch.setattr("ndcmh_server.reading.PAGE_BYTES", 2 * 1024)
    monkeypatch.setattr(limits, "BATCH_TAGS", limits.BATCH_TAGS._replace(most=200_000 // 1024))
    tags = [[f"{row} {n}" for n in range(5)] for row in range(120)]
    for start in range(0, 120, 30):
        cloud.upsert(name, "m", range(start, start + 30), [[0, 0]] * 30, tags=tags[start:][:30])

    for page in cloud.export(name, "m"):
        cloud.put(name, "copy", page)

    assert cloud.get(name, "copy", range(120)).tags == tags


def test_a_write_whose_last_fragment_never_comes_does_nothing(cloud, stub, name):
    whole = cloud_pb2.UpsertRequest(
        collection=name, modality="m", items={"ids": bytes(8), "codes": bytes(2)}
    )

    with pytest.raises(grpc.RpcError, match="before the last fragment"):
        stub.Upsert(iter([cloud_pb2.UpsertRequest(fragment={"data": whole.SerializeToString()})]))
    assert cloud.count(name, "m") == 0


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


def test_a_bad_request_on_a_stream_fails_alone(server, cloud, name):
    cloud.upsert(name, "m", [5], ONE)
    batches = [ONE, np.zeros((1, 3), np.uint8), ONE, "no codes", ONE] * 3

    async def asynchronously():
        async with AsyncClient(server.address) as client:
            return [
                each async for each in client.search_stream(name, "m", batches, return_errors=True)
            ]

    for outcomes in (
        cloud.search_stream(name, "m", batches, return_errors=True),
        run(asynchronously()),
    ):
        seen = [
            "bad" if isinstance(each, errors.InvalidInputError) else each.ids[0]
            for each in outcomes
        ]
        assert seen == [5, "bad", 5, "bad", 5] * 3


def test_health_is_answered_behind_200_idle_streams(server, cloud, name):
    before = server.load.calls

    async def check():
        async with grpc.aio.insecure_channel(server.address) as channel:
            streams = [cloud_pb2_grpc.CloudStub(channel).SearchStream() for _ in range(200)]
            while server.load.calls < len(streams):
                await asyncio.sleep(0.01)
            request = health_pb2.HealthCheckRequest(service="ndcmh.v1.Cloud")
            return await health_pb2_grpc.HealthStub(channel).Check(request, timeout=5)

    assert run(check()).status == health_pb2.HealthCheckResponse.SERVING
    assert eventually(lambda: server.load.calls <= before)


def test_a_thousand_aborted_streams_leave_the_clients_level(server, cloud, monkeypatch):
    monkeypatch.setattr("ndcmh.core.limits.STREAMS", limits.Limit("streams", 0))
    client = AsyncClient(server.address)

    def abort(times):
        for _ in range(times):
            with pytest.raises(errors.LimitExceededError, match="streams"):
                list(cloud.search_stream("c", "m", [ONE]))
            with pytest.raises(errors.LimitExceededError, match="streams"):
                run(client.search("c", "m", ONE))
        gc.collect()

    abort(20)
    threads, objects = threading.active_count(), len(gc.get_objects())
    abort(1000)
    run(client.close())

    assert eventually(lambda: threading.active_count() <= threads)
    assert len(gc.get_objects()) - objects < 1000


def test_a_caller_that_never_reads_is_held_back(server, cloud, stub, name):
    cloud.upsert(name, "m", np.arange(100_000), np.zeros((100_000, 2), np.uint8))
    request = cloud_pb2.SearchRequest(
        collection=name, modality="m", codes=bytes(2), options={"k": 100_000}
    )

    def answered():
        labels = {"method": "SearchStream", "code": "OK"}
        return server.metrics.registry.get_sample_value("ndcmh_requests_total", labels) or 0

    before, call = answered(), stub.SearchStream(iter([request] * 1000))
    time.sleep(1)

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


def test_a_deadline_stops_the_work(server, name, slow_passes):
    async def asynchronously():
        async with AsyncClient(server.address, timeout_s=0.3) as client:
            await client.search(name, "m", np.zeros((500, 2), np.uint8))

    with Client(server.address, timeout_s=0.3) as client:
        for search in (
            lambda: client.search(name, "m", np.zeros((500, 2), np.uint8)),
            lambda: list(client.search_stream(name, "m", [np.zeros((500, 2), np.uint8)])),
            lambda: run(asynchronously()),
        ):
            with pytest.raises(errors.DeadlineExceededError):
                search()

    assert eventually(lambda: server.load.requests == 0, 10)
    assert len(slow_passes) < 100


def test_overload_is_refused_clearly_and_passes(server, cloud, name, slow_passes, monkeypatch):
    monkeypatch.setattr("ndcmh.runtime.batching.LONGEST_WAIT_S", 0.1)

    async def flood():
        async with AsyncClient(server.address) as client:
            tasks = []
            for _ in range(150):
                tasks.append(asyncio.create_task(client.search(name, "m", ONE)))
                await asyncio.sleep(0.003)
            return await asyncio.gather(*tasks, return_exceptions=True)

    refused = [each for each in run(flood()) if isinstance(each, Exception)]

    assert {(type(each), str(each)[:10]) for each in refused} == {
        (errors.ResourceExhaustedError, "overloaded")
    }
    assert len(refused) + len(slow_passes) == 150
    assert len(cloud.search(name, "m", ONE)) == 1


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (lambda c, n: c.search(n, "m", ONE, 100_001), "k: 100,001"),
        (lambda c, n: c.search(n, "m", np.zeros((101, 2), np.uint8), 100_000), "hits in a reply"),
        (lambda c, n: c.search(n, "m", ONE, radius=0), "radius query"),
        (lambda c, n: c.search(n, "m", ONE, where=list(map(str, range(1025)))), "tags in a filter"),
        (lambda c, n: c.upsert(n, "m", np.arange(1_000_001), ONE), "items in a batch"),
        (lambda c, n: c.upsert(n, "m", [1], ONE, payloads=[Payload(bytes(33 << 20))]), "a payload"),
        (lambda c, n: c.upsert(n, "m", ["k" * 1025], ONE), "bytes in a key"),
        (lambda c, n: c.create_collection("n" * 256, 8), "bytes in a name"),
    ],
)
def test_a_refusal_names_its_limit(cloud, name, call, limit):
    cloud.upsert(name, "m", np.arange(100_001), np.zeros((100_001, 2), np.uint8))

    with pytest.raises(errors.LimitExceededError, match=limit):
        call(cloud, name)


def test_requests_in_progress_finish_before_the_server_stops(tmp_path, slow_passes):
    with ThreadPoolExecutor(1) as pool:
        with cloud_server(tmp_path) as server:
            client = Client(server.address, retry_s=0)
            client.create_collection("c", 16)
            answer = pool.submit(client.search, "c", "m", np.zeros((15, 2), np.uint8))
            eventually(lambda: slow_passes)

        assert len(answer.result()) == 15
    with client, pytest.raises(errors.UnavailableError):
        client.count("c", "m")


def test_sigterm_drains_despite_open_streams_and_clients_carry_on_after_a_restart(tmp_path):
    arguments = ("serve", "--data-dir", tmp_path, "--listen", address := free_address())
    with Client(address, retry_s=60) as cloud, ThreadPoolExecutor(1) as pool:
        with process(*arguments) as server:
            cloud.create_collection("c", 16)
            cloud.upsert("c", "m", [3], ONE)
            watching, stream = cloud.watch(), cloud.search_stream("c", "m", [ONE] * 50)
            next(watching), next(stream)
            server.send_signal(signal.SIGTERM)
            assert server.wait(10) == 0
        rest = pool.submit(list, stream)
        with process(*arguments):
            assert [results.ids.tolist() for results in rest.result()] == [[3]] * 49


def test_reflection_and_metrics_describe_the_service(tmp_path):
    with cloud_server(tmp_path, Listener(metrics_address="127.0.0.1:0")) as server:
        with grpc.insecure_channel(server.address) as channel, Client(server.address) as cloud:
            assert "ndcmh.v1.Cloud" in ProtoReflectionDescriptorDatabase(channel).get_services()
            with pytest.raises(errors.NotFoundError):
                cloud.count("secret name", "m")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = direct.open(f"http://{server.metrics_address}/metrics").read().decode()

    assert 'ndcmh_requests_total{code="NOT_FOUND",method="Count"} 1.0' in text
    assert "secret name" not in text


def test_a_port_in_use_is_not_shared(server, tmp_path):
    with pytest.raises(errors.FailedPreconditionError, match="address already in use"):
        cloud_server(tmp_path, Listener(server.address)).__enter__()


def test_stubs_generated_from_the_protos_alone_are_enough(server, tmp_path):
    protos = Path(__file__).parents[2] / "proto"
    outputs = (f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}")
    files = protos.glob("ndcmh/v1/*.proto")
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", *outputs, *files], check=True
    )
    (tmp_path / "ndcmh" / "__init__.py").touch()  # hides the installed package
    script = f"""
import grpc, ndcmh
from ndcmh.v1.cloud_pb2 import *
from ndcmh.v1.cloud_pb2_grpc import CloudStub
cloud = CloudStub(grpc.insecure_channel("{server.address}"))
cloud.CreateCollection(CreateCollectionRequest(name="bare", n_bits=8))
items = Items(keys=["near", "far"], codes=bytes([1, 255]))
cloud.Upsert(iter([UpsertRequest(collection="bare", modality="m", items=items)]))
ask = SearchRequest(collection="bare", modality="m", codes=bytes(1))
ask.options.with_keys = True
print(hasattr(ndcmh, "Client"), *cloud.Search(ask).hits.keys)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert printed.split() == ["False", "near", "far"]


def test_a_client_loads_no_heavy_library():
    script = "import sys, ndcmh_cli.main; from ndcmh import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"ray", "numba", "sklearn", "scipy"} & set(loaded)
