"""Generated sentences, and small models of them that train in a moment."""

from functools import cache

import numpy as np

from ndcmh import NDCMH
from ndcmh.hashing.tuning import KernelSettings

COLOURS = ["red", "blue", "green", "white"]
WORDS = ["cat", "dog", "club", "boat", "tree", "road", "lamp", "fish", "door", "hill", "bird"]


def sentence(rng, colour=None):
    return " ".join([colour or rng.choice(COLOURS), *rng.choice(WORDS, 3, replace=False)])


def training_set(seed, n_items=80):
    """Return views and labels: sentences, and vectors, that tell a colour and its words."""
    rng, labels = np.random.default_rng(seed), np.arange(n_items) % len(COLOURS)
    texts = [sentence(rng, COLOURS[label]) for label in labels]
    vectors = np.array([[word in text.split() for word in COLOURS + WORDS] for text in texts])
    return {"text": texts, "vector": vectors + 0.1 * rng.normal(size=vectors.shape)}, labels


@cache
def text_model(seed):
    """A HashModel in a code space of its own."""
    kernel = KernelSettings("plain", 1.0, 1.0)
    return (
        NDCMH(16, detail_bits=8, kernel=kernel, random_state=seed).fit(*training_set(seed)).model_
    )
