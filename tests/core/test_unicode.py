import unicodedata

import numpy as np

from ndcmh import HammingIndex, TagFilter
from ndcmh.core.items import Items
from ndcmh.core.labels import as_labels
from ndcmh_server.store.blobs import decode_change, encode_change

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def test_a_tag_matches_in_either_form():
    index = HammingIndex(n_bits=8)
    codes = np.zeros((4, 1), np.uint8)
    index.upsert([1, 2, 3, 4], codes, tags=[COMPOSED, DECOMPOSED, [COMPOSED, DECOMPOSED], "caff"])
    for tag in (COMPOSED, DECOMPOSED):
        assert index.search(codes[:1], where=tag)[0].ids.tolist() == [1, 2, 3]
        assert index.search(codes[:1], where=TagFilter(none_of=tag))[0].ids.tolist() == [4]


def test_a_class_is_one_class_in_either_form():
    assert as_labels([COMPOSED, DECOMPOSED]).classes == (COMPOSED,)


def test_tags_that_were_stored_decomposed_are_loaded_as_one():
    items = Items.of([1, 2], np.zeros((2, 1), np.uint8), [["a" * 10], ["b" * 9, "a" * 10]], 8)
    blob = encode_change(items).replace(b"a" * 10, rb"cafe\u0301").replace(b"b" * 9, rb"caf\u00e9")
    assert decode_change(blob).tags == [[COMPOSED], [COMPOSED]]
