"""The blocking client among threads and signals."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ndcmh import Client, errors
from services import eventually, free_address

ONE = np.zeros((1, 2), np.uint8)


def test_threads_that_share_a_client_each_get_their_own_answers(server, name):
    def write_and_find(number):
        client.upsert(name, "m", [number], [[number, 0]])
        return client.search(name, "m", [[number, 0]], radius=0).ids.tolist()

    with Client([free_address(), server.address]) as client, ThreadPoolExecutor(8) as pool:
        found = list(pool.map(write_and_find, range(200)))

    assert found == [[number] for number in range(200)]


def test_each_search_has_the_whole_timeout_to_itself(server, name, request):
    with Client(server.address, timeout_s=1.0) as client:
        first_began = time.monotonic()
        while time.monotonic() < first_began + 0.5:
            client.search(name, "m", ONE)
        request.getfixturevalue("held_passes")

        last_began = time.monotonic()
        with pytest.raises(errors.DeadlineExceededError, match="within 1 s"):
            client.search(name, "m", ONE)
        assert time.monotonic() >= last_began + 1.0


def test_a_closed_client_leaves_no_thread(server, name):
    def client_threads():
        return {each for each in threading.enumerate() if each.daemon} - before

    before = set(threading.enumerate())
    with Client(server.address) as client:
        client.search(name, "m", ONE)
        assert client_threads()

    assert eventually(lambda: not client_threads())


INTERRUPTED = """
import signal, sys
from ndcmh import Client

signal.signal(signal.SIGINT, signal.default_int_handler)
address, name = sys.argv[1:]
with Client(address, timeout_s=200) as client:
    try:
        client.search(name, "m", [[0, 0]])
    except KeyboardInterrupt:
        print(client.count(name, "m"))
"""


def test_ctrl_c_interrupts_a_search_and_the_client_still_works(server, cloud, name, held_passes):
    cloud.upsert(name, "m", [1, 2], [[0, 0], [0, 1]])
    command = [sys.executable, "-c", INTERRUPTED, server.address, name]

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        eventually(lambda: held_passes.sizes)
        child.send_signal(signal.SIGINT)

        assert child.communicate(timeout=30)[0] == "2\n"
    assert eventually(lambda: server.load.requests == 0)
