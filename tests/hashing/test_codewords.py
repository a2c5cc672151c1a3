import numpy as np
from scipy.spatial.distance import cdist

from ndcmh.hashing.codewords import with_new_classes


def test_codewords_added_one_at_a_time_lie_far_apart():
    rng = np.random.default_rng(0)
    first = np.array([np.ones(32), -np.ones(32)])
    words = with_new_classes(first, np.eye(30, dtype=bool), np.zeros((30, 32)), rng)
    assert (words[:2] == first).all()
    assert cdist(words, words, "cityblock")[~np.eye(30, dtype=bool)].min() / 2 >= 12
