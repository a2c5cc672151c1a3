import copy

import pytest

from cloud_fixtures import held_passes  # noqa: F401
from ndcmh import NDCMH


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
