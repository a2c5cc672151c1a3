import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ndcmh.hashing.codewords import class_codewords, with_new_classes


@pytest.mark.parametrize(("n_classes", "n_bits", "least"), [(2, 1, 1), (10, 16, 7), (50, 32, 11)])
def test_class_codewords_lie_far_apart(n_classes, n_bits, least):
    words = class_codewords(n_classes, n_bits, np.random.default_rng(0))
    assert cdist(words, words, "cityblock")[~np.eye(n_classes, dtype=bool)].min() / 2 >= least


def test_codewords_added_one_at_a_time_lie_far_apart_too():
    rng = np.random.default_rng(0)
    first = class_codewords(2, 32, rng)
    words = with_new_classes(first, np.eye(30, dtype=bool), np.zeros((30, 32)), rng)
    assert (words[:2] == first).all()
    assert cdist(words, words, "cityblock")[~np.eye(30, dtype=bool)].min() / 2 >= 12
