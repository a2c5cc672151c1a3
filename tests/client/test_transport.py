"""Large messages, streams, timeouts and errors, through both kinds of client."""

import asyncio
import gc
import subprocess
import sys
import threading

import grpc
import numpy as np
import pytest

from ndcmh import AsyncClient, Client, EdgeClient, Payload, errors
from ndcmh.core import limits
from ndcmh.protocol.security import Credentials, Guard
from ndcmh.runtime.serving import Listener
from ndcmh.v1 import cloud_pb2
from references import random_codes
from services import (
    cloud_server,
    eventually,
    fog_server,
    free_address,
    run,
)

ONE = np.zeros((1, 2), np.uint8)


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


def test_an_asyncio_client_refuses_a_second_event_loop(server):
    client = AsyncClient(server.address)
    run(client.catalog())

    with pytest.raises(errors.FailedPreconditionError, match="another event loop"):
        asyncio.run(client.catalog())
    run(client.close())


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


def test_a_deadline_stops_the_work(server, cloud, name, held_passes):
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
    held_passes.set()
    assert len(cloud.search(name, "m", ONE)) == 1
    assert len(held_passes.sizes) < 100


def test_a_client_loads_no_heavy_library():
    script = "import sys, ndcmh_cli.main; from ndcmh import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"ray", "numba", "sklearn", "scipy"} & set(loaded)


def test_an_unavailable_error_names_the_server_that_is_away():
    away = free_address()
    with fog_server(away) as fog, EdgeClient(fog.address, retry_s=0) as edge:
        with Client(away, retry_s=0) as cloud:
            for call in (cloud.catalog, edge.describe):
                with pytest.raises(errors.UnavailableError, match=f"^cannot reach {away}; "):
                    call()


def test_an_internal_error_of_the_server_is_not_retried(server, cloud, name, monkeypatch):
    attempts = []

    def broken(collection):
        attempts.append(collection)
        raise ZeroDivisionError

    monkeypatch.setattr("ndcmh.protocol.wire.collection_message", broken)

    with pytest.raises(errors.NdcmhError, match=r"^internal error .ZeroDivisionError"):
        cloud.describe_collection(name)
    assert len(attempts) == 1


def test_a_large_write_that_is_refused_midway_gets_the_servers_reason(tmp_path):
    listener = Listener(guard=Guard(read_token="reader", write_token="writer"))
    large = [Payload(bytes(9 << 20))]

    async def write(address):
        async with AsyncClient(address, Credentials("reader"), retry_s=30) as client:
            await client.upsert("c", "m", [1], ONE, payloads=large)

    with cloud_server(tmp_path, listener) as server:
        for _ in range(3):  # gRPC loses the status of most such calls, which are then sent again
            with pytest.raises(errors.PermissionDeniedError):
                run(write(server.address))
