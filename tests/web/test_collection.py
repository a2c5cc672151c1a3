"""The page's answers for collections other than a folder's."""

import numpy as np

from embeddings import generated_embeddings
from ndcmh import Client, EdgeClient, EmbeddingHasher, Like, Payload
from ndcmh.core import limits
from pages import page_server
from services import cloud_server, fog_server


def test_pages_of_a_listing_hold_each_matching_item_once(gallery):
    tag = gallery.items.tags[0][0]
    pairs = zip(gallery.items.keys, gallery.items.tags, strict=True)
    tagged = [key for key, tags in pairs if tag in tags]

    pages = [gallery.site.json("/api/search", tag=tag, offset=n, count=8) for n in (0, 8, 16)]

    assert sorted(card["name"] for page in pages for card in page["cards"]) == sorted(tagged)
    assert [page["has_more"] for page in pages] == [True, True, False]


def test_kept_items_that_are_too_large_for_one_reply_are_all_shown(album, monkeypatch):
    for number in range(6):
        album.add(f"{number}.jpg", Payload(album.picture.read_bytes() + bytes(3 * limits.MIB)))
    monkeypatch.setattr(limits, "MESSAGE_BYTES", limits.Limit("bytes", 8 * limits.MIB))

    cards = album.site.cards(q="red")

    assert [card["media"]["medium"] for card in cards] == ["image"] * 6


def test_a_collection_of_vectors_is_searched_by_its_items_and_refuses_a_sentence(tmp_path):
    vectors, _ = generated_embeddings(100)
    ids = np.arange(100, dtype=np.uint64) + np.uint64(2**63)
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        cloud.publish_model(EmbeddingHasher(32, random_state=0).fit({"image": vectors}), "default")
        with fog_server(server.address) as fog, EdgeClient(fog.address) as edge:
            edge.index(ids, list(vectors), modality="image")
            with page_server(fog.address) as site:
                cards = site.cards(like=ids[0], modality="image", count=10)
                assert "More like this" in site.json("/api/search", q="a dog")["error"]
            similar = edge.search(Like(ids[:1], "image"))[0]

    assert [card["id"] for card in cards] == list(map(str, similar.ids))
