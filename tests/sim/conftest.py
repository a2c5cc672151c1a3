"""Fixtures of the simulator's tests."""

import pytest

from ndcmh_sim.workload.corpus import Corpus


@pytest.fixture(scope="module")
def corpus(drawn, drawn_model):
    return Corpus(drawn_model.model_, drawn.query)
