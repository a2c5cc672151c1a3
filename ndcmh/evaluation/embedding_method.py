"""EmbeddingHasher as a method, for views that already share one space."""

from itertools import combinations

import numpy as np

from ndcmh.datasets.dataset import Subset
from ndcmh.errors import InvalidInputError
from ndcmh.evaluation.method import PLAIN, WEIGHTED, Encode, Method, Trained
from ndcmh.hashing.embedding import EmbeddingHasher
from ndcmh.hashing.embedding_function import unit_vectors

CHECKED_ROWS = 1000
MIN_PAIR_RANK = 0.6  # the share of other items that a pair must beat; by chance it is a half


def _train(items: Subset, n_bits: int, seed: int) -> Trained:
    model = EmbeddingHasher(n_bits, random_state=seed).fit(items.views)
    ask: dict[str, Encode] = {PLAIN: model.encode, WEIGHTED: model.encode_queries}
    return Trained(model.encode, ask, encode_jointly=model.model_.encode_jointly)


EMBEDDING = Method("Embedding", _train, needs_labels=False)


def check_shared_space(items: Subset) -> None:
    """Raise InvalidInputError unless an item's views lie closer together than those of others."""
    remedy = "give the embeddings of a two-tower network, or choose a method that learns from pairs"
    widths = {name: view.shape[1] for name, view in items.views.items()}
    if len(set(widths.values())) > 1:
        raise InvalidInputError(
            f"the embedding method needs views of one space, but the widths are {widths}; {remedy}"
        )
    step = max(1, len(items) // CHECKED_ROWS)
    vectors = {name: unit_vectors(view[::step]) for name, view in items.views.items()}
    for first, second in combinations(vectors, 2):
        cosines = vectors[first] @ vectors[second].T
        if (cosines <= np.diag(cosines)[:, None]).mean() < MIN_PAIR_RANK:
            raise InvalidInputError(
                f"the embedding method needs views of one space, but an item's {first} and "
                f"{second} vectors are hardly closer than unrelated ones; {remedy}"
            )
