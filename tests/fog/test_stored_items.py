"""The calls on stored items that a fog node passes on to the cloud."""

import numpy as np
import pytest

from ndcmh import EdgeClient, errors
from services import fog_server


def contents(records):
    return records.ids.tolist(), records.codes.tolist(), records.keys, records.payloads


@pytest.mark.parametrize("collection", ["", "default"])
def test_the_fog_reads_what_the_cloud_does(system, drawn, collection):
    edge, cloud, keys = system.edge, system.cloud, drawn.query.keys

    got = edge.get(collection, "image", keys[:3], with_payloads=True)
    pages = list(edge.export(collection, "text", with_payloads=True))

    assert contents(got) == contents(cloud.get("default", "image", keys[:3], with_payloads=True))
    assert sorted(got.keys) == sorted(keys[:3])
    assert list(map(contents, pages)) == list(
        map(contents, cloud.export("default", "text", with_payloads=True))
    )
    assert edge.count(collection, "text") == len(keys)
    assert edge.describe(collection).counts == {"image": len(keys), "text": len(keys)}
    with pytest.raises(errors.NotFoundError, match="absent"):
        edge.count("absent", "text")


def test_a_delete_through_a_node_empties_its_cache(system):
    with fog_server(system.server.address, cache_s=600) as fog, EdgeClient(fog.address) as edge:
        best = edge.search("red circles")[0].keys[0]

        assert edge.delete("", None, [best]).changed == 2
        assert best not in edge.search("red circles")[0].keys


def test_a_search_says_what_it_took_between_the_fog_and_the_cloud(system, drawn):
    picture = drawn.query.views["image"][0]
    with fog_server(system.server.address, cache_s=600) as fog, EdgeClient(fog.address) as edge:
        first, cached = (edge.search(picture, with_cloud_bytes=True) for _ in range(2))

    assert 8 + 32 < first.cloud_bytes.request < 150  # a code and its weights
    hit_bytes = 10 * 10 + np.char.str_len(first[0].keys).sum()
    assert hit_bytes < first.cloud_bytes.reply < hit_bytes + 50
    assert cached.cloud_bytes == (0, 0)
    assert system.edge.search(picture).cloud_bytes is None
