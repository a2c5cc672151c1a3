import numpy as np
import pytest

from ndcmh import NDCMH
from ndcmh.evaluation.metrics import rank_codes, score


class Pairs:
    """Generated items: each view shows an item's classes and a trait of its own, through noise."""

    def __init__(self, n=240, n_classes=4, widths=(20, 12), multi_label=False, noise=0.6, seed=0):
        rng = np.random.default_rng(seed)
        self.labels = np.eye(n_classes, dtype=bool)[np.arange(n) % n_classes]
        if multi_label:
            self.labels |= rng.random(self.labels.shape) < 0.2
        hidden = np.hstack([self.labels, 0.25 * rng.standard_normal((n, 4))])
        self.views = {
            name: hidden @ rng.standard_normal((n_classes + 4, width))
            + noise * rng.standard_normal((n, width))
            for name, width in zip(("image", "text", "audio"), widths, strict=False)
        }

    def __getitem__(self, rows):
        return {name: view[rows] for name, view in self.views.items()}, self.labels[rows]

    def ranking(self, model, query="image", target="text", rows=slice(-80, None)):
        views, _ = self[rows]
        codes = model.encode(target, views[target])
        return rank_codes(model.encode_queries(query, views[query]), codes)

    def never_seen(self, model, query="image", target="text"):
        """The MAP among the last 80 items, which no test trains on."""
        return score(self.ranking(model, query, target), self.labels[-80:], self.labels[-80:]).map


@pytest.fixture(scope="session")
def make_pairs():
    return Pairs


@pytest.fixture(scope="session")
def pairs():
    return Pairs()


@pytest.fixture(scope="session")
def fitted(pairs):
    return NDCMH(16, detail_bits=8, random_state=0).fit(*pairs[:160])
