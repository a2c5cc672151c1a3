from types import SimpleNamespace

import pytest

from ndcmh import Client, EdgeClient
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
