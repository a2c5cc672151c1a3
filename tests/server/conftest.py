import itertools

import pytest

from ndcmh import Client
from services import cloud_server

_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with cloud_server(tmp_path_factory.mktemp("cloud"), shards=2) as running:
        yield running


@pytest.fixture(scope="module")
def cloud(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def name(cloud):
    """A new, empty collection of 16-bit codes."""
    fresh = f"collection-{next(_NUMBERS)}"
    cloud.create_collection(fresh, n_bits=16)
    return fresh
