import copy
from types import SimpleNamespace

import pytest

from cloud_fixtures import held_passes  # noqa: F401
from ndcmh import NDCMH, Client, EdgeClient
from services import cloud_server, fog_server


@pytest.fixture
def system(tmp_path, drawn, drawn_model):
    """A cloud and a fog node, with the generated query items indexed under "default"."""
    with cloud_server(tmp_path / "cloud") as server, Client(server.address) as cloud:
        cloud.publish_model(drawn_model, "default")
        with fog_server(server.address) as fog, EdgeClient(fog.address) as edge:
            for view in drawn.query.views.values():
                assert not edge.index(drawn.query.keys, view, store_items=True).errors
            yield SimpleNamespace(server=server, cloud=cloud, fog=fog, edge=edge)


@pytest.fixture(scope="session")
def updated_model(drawn, drawn_model):
    """An update of `drawn_model`, in its code space, that also knows the word "crimson"."""
    views = dict(drawn.train.views)
    views["text"] = [text.replace("red", "crimson") for text in views["text"]]
    return copy.deepcopy(drawn_model).partial_fit(views, drawn.train.labels).model_


@pytest.fixture(scope="session")
def retrained_model(drawn):
    """A model of another code space, which knows "crimson" but not "red"."""
    views = dict(drawn.train.views)
    views["text"] = [text.replace("red", "crimson") for text in views["text"]]
    return NDCMH(24, random_state=1).fit(views, drawn.train.labels).model_
