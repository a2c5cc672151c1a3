import numpy as np
import pytest

from ndcmh import NDCMH, load_dataset
from ndcmh.evaluation.experiment import Settings, evaluate
from ndcmh.evaluation.grid import GRID, HALVINGS, Validation, search_grid
from ndcmh.evaluation.method import as_trained
from ndcmh.evaluation.protocols import measure
from ndcmh.hashing.solver import TradeOffs


def test_the_grid_search_leaves_trade_offs_that_neglect_the_labels(data):
    poor = TradeOffs(10.0, graph=1e-4, quantisation=1e-4, classification=1e-4, ridge=10.0)
    estimator, train = NDCMH(8, trade_offs=poor), (data.train.views, data.train.labels)
    best, trials = search_grid(estimator, *train, seed=0), Validation(estimator, *train, seed=0)
    assert set(best) <= set(GRID)
    assert trials.trial(best).map > (trials.trial(poor).map or 0)
    assert estimator.trade_offs == poor
    assert not hasattr(estimator, "model_")


def test_the_query_items_have_no_say_in_the_grid_search_or_the_studies(clusters, saved):
    settings = Settings(
        [4], methods=["ndcmh"], protocols=["paired"], seeds=1, grid=True, studies=True
    )
    shuffled = clusters | {"L_te": np.roll(clusters["L_te"], 1), "I_te": -clusters["I_te"]}
    first, second = (evaluate(load_dataset(saved(each)), settings) for each in (clusters, shuffled))
    assert (first.trade_offs, first.studies) == (second.trade_offs, second.studies)
    assert first.rows != second.rows


def test_a_trial_tells_how_far_training_moved_the_codes_and_equals_a_whole_fit(data):
    trials = Validation(NDCMH(8), data.train.views, data.train.labels, seed=0)
    chosen = TradeOffs(classification=1.0)
    model = NDCMH(8, trade_offs=chosen, kernel=trials.kernels, random_state=0)
    model.fit(trials.split.train.views, trials.split.train.labels)
    tasks = measure(as_trained(model), trials.split, ["never-seen"], halvings=HALVINGS)
    maps = [found.figures["map"] for task, found in tasks if task[1:3] == (False, "weighted")]
    assert trials.trial(chosen).map == pytest.approx(np.mean(maps))
    assert trials.trial(chosen).moved == model.moved_ > 0.2
