"""A stopped server is given up, and a busy one or a slow link is not."""

import ctypes
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from ndcmh import AsyncClient, Client, Payload, errors
from ndcmh.client import tcp_state
from ndcmh_server.shards.local import LocalShards
from ndcmh_sim.replay.relay import Pipe, relaying
from services import entered, eventually, free_address, frozen, mute_address, process, run

ONE = np.zeros((1, 2), np.uint8)
HASTY = {"patience_s": 0.5, "retry_s": 0}


@pytest.fixture(scope="module")
def child(tmp_path_factory):
    """A cloud in a process of its own, with a collection "c" that holds the id 7."""
    address = free_address()
    with process("serve", "--data-dir", tmp_path_factory.mktemp("c"), "--listen", address) as cloud:
        cloud.address = address
        with Client(address) as client:
            client.create_collection("c", 16)
            client.upsert("c", "m", [7], ONE)
        yield cloud


class Asynchronous:
    """Calls an AsyncClient from blocking code."""

    def __init__(self, *arguments, **options):
        self._client = AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *arguments, **options: run(method(*arguments, **options))


@pytest.fixture(params=[Client, Asynchronous])
def connect(request):
    with ExitStack() as stack:

        def connect(*arguments, **options):
            client = request.param(*arguments, **options)
            stack.callback(client.close)
            return client

        yield connect


def test_an_address_that_never_answers_is_passed_over_within_the_timeout(connect, child):
    with mute_address() as mute:
        client = connect([mute, child.address], timeout_s=3)

        assert client.search("c", "m", ONE, 1).ids.tolist() == [7]


def test_a_frozen_server_is_named_and_is_used_again_when_it_thaws(connect, child):
    client = connect(child.address, **HASTY)
    client.search("c", "m", ONE)

    with frozen(child):
        for call in (lambda: client.search("c", "m", ONE), client.catalog):
            with pytest.raises(errors.UnavailableError, match=child.address):
                call()

    def hits():
        with suppress(errors.UnavailableError):
            return client.search("c", "m", ONE, 1).ids.tolist()

    assert eventually(hits) == [7]


def test_a_write_that_was_sent_to_a_frozen_server_and_again_is_applied_once(child):
    with Client(child.address, patience_s=0.5, retry_s=30) as client:
        before = client.upsert("c", "n", [1], ONE).sequence
        with ExitStack() as freeze, Client(child.address, **HASTY) as hasty:
            hasty.catalog()
            freeze.enter_context(frozen(child))
            with pytest.raises(errors.UnavailableError):
                hasty.upsert("c", "n", [2], ONE, request_id="twice")

        assert client.upsert("c", "n", [2], ONE, request_id="twice").sequence == before + 1
        assert client.upsert("c", "n", [3], ONE).sequence == before + 2


def test_a_server_whose_python_is_stuck_is_waited_for(server, name, child, monkeypatch):
    """The server shares this process's GIL, so the client is in another."""
    passes, search = [], LocalShards.search

    async def stuck(*arguments):
        passes.append(1)
        ctypes.PyDLL(None).sleep(3)  # keeps the GIL
        return await search(*arguments)

    monkeypatch.setattr(LocalShards, "search", stuck)
    script = (
        "import sys, numpy, ndcmh\n"
        "client = ndcmh.Client(sys.argv[1], patience_s=1, retry_s=0)\n"
        "client.catalog()\n"
        "client.search(sys.argv[2], 'm', numpy.zeros((1, 2), 'u1'))"
    )
    addresses = f"{server.address},{child.address}"

    subprocess.run([sys.executable, "-c", script, addresses, name], check=True)

    assert len(passes) == 1


def test_slow_transfers_are_sent_once_though_a_quicker_server_answers(server, name, child):
    up, down = Pipe(20_000, 0.01), Pipe(20_000, 0.01)
    payload = Payload(np.random.default_rng(0).bytes(50_000))
    with (
        entered(relaying(server.address, (up, down))) as slow,
        Client([slow, child.address], patience_s=1, keepalive_s=1, retry_s=0) as client,
    ):
        client.upsert(name, "m", [1], ONE, payloads=[payload])

        assert client.get(name, "m", [1], with_payloads=True).payloads == [payload]
    assert max(up.meter.stream_bytes, down.meter.stream_bytes) < 60_000


@pytest.mark.parametrize("setting", ["patience_s", "keepalive_s"])
@pytest.mark.parametrize("seconds", [0, -1, float("nan"), None, "2"])
def test_a_time_that_cannot_work_is_refused_by_name(setting, seconds):
    with pytest.raises(errors.InvalidInputError, match=setting):
        Client("127.0.0.1:1", **{setting: seconds})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows its connections' state")
def test_tcp_state_tells_a_connection_that_was_answered_from_one_that_was_not():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        peer = listener.getsockname()
        with socket.create_connection(peer) as answered, socket.create_connection(peer) as ignored:
            with listener.accept()[0] as far_end:
                far_end.send(b"hello")
                answered.recv(5)
                time.sleep(1 / tcp_state.READINGS_PER_S)
                states = tcp_state.connections_to([peer])

            assert {each.port: each.has_received for each in states} == {
                answered.getsockname()[1]: True,
                ignored.getsockname()[1]: False,
            }
