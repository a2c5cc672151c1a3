from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Lasso

from ndcmh import load_dataset
from ndcmh.evaluation.baselines import sparse_coding
from ndcmh.evaluation.baselines.catalogue import BASELINES
from ndcmh.evaluation.experiment import Settings, evaluate
from ndcmh.evaluation.protocols import measure
from ndcmh.evaluation.split import Split


@pytest.fixture(autouse=True)
def few_atoms(monkeypatch):
    """These sets are too small to need LSSH's whole dictionary, which takes seconds to learn."""
    monkeypatch.setattr(sparse_coding, "ATOMS", 64)


def never_seen_lift(name, split):
    trained = BASELINES[name].train(split.train, 8, 0)
    tasks = measure(trained, split, ["never-seen"], halvings=2)
    return min(found.figures["map"] - found.figures["chance"] for _, found in tasks)


@pytest.mark.parametrize("name", BASELINES)
def test_every_baseline_finds_the_class_of_items_it_never_saw(name, data):
    assert never_seen_lift(name, Split.of_dataset(data)) > 0.15


@pytest.mark.parametrize("name", BASELINES)
def test_every_baseline_takes_a_third_sparse_view_and_several_or_no_labels(name, data):
    def with_tags(items):
        rng = np.random.default_rng(len(items))
        is_class_tag = np.tile(items.labels, 150) & (np.arange(600) < 80)
        tags = rng.random((len(items), 600)) < 0.005 + 0.3 * is_class_tag
        labels = items.labels.copy()
        labels[::9, 0] = True
        labels[::20] = False
        return replace(items, views=items.views | {"tags": sparse.csr_array(tags)}, labels=labels)

    split = Split.of(with_tags(data.train), with_tags(data.query))
    assert never_seen_lift(name, split) > 0.05


@pytest.mark.parametrize("name", [n for n, method in BASELINES.items() if not method.needs_labels])
def test_unsupervised_baselines_ignore_the_labels(name, data):
    blind = replace(data.train, labels=data.train.labels[:, :0])
    with_labels, without = (BASELINES[name].train(items, 8, 0) for items in (data.train, blind))
    queries = "text", data.query.views["text"]
    np.testing.assert_array_equal(with_labels.encode(*queries), without.encode(*queries))


@pytest.mark.parametrize("name", ["cmfh", "smfh"])
def test_large_units_in_one_view_do_not_handicap_a_baseline(name, data):
    def scaled(items):
        return replace(items, views=items.views | {"text": 1024 * items.views["text"]})

    splits = Split.of_dataset(data), Split.of(scaled(data.train), scaled(data.query))
    assert never_seen_lift(name, splits[0]) == pytest.approx(never_seen_lift(name, splits[1]))


def test_sparse_codes_are_scikit_learns_lasso():
    rng = np.random.default_rng(0)
    row, atoms = rng.normal(size=(1, 12)), rng.normal(size=(30, 12))
    penalty = sparse_coding.RHO * np.abs(row @ atoms.T).max() / 12
    expected = Lasso(penalty, fit_intercept=False, tol=1e-10).fit(atoms.T, row[0]).coef_
    np.testing.assert_allclose(sparse_coding.lasso(row, atoms, steps=2000)[0], expected, atol=1e-4)


def test_cmfh_is_near_its_published_figures_on_wikipedia(real_data):
    settings = Settings(bits=[32], methods=["cmfh"], protocols=["learned"], seeds=2)
    rows = evaluate(load_dataset(real_data / "wikipedia"), settings).rows
    assert [row.mean["map"] for row in rows] == pytest.approx([0.229, 0.525], abs=0.02)
    assert [row.mean["map_at_k"] for row in rows] == pytest.approx([0.258, 0.630], abs=0.02)
