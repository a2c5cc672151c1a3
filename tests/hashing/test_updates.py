"""New versions in one code space: learning more, and shrinking."""

from copy import copy

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from ndcmh import NDCMH
from ndcmh.errors import InvalidInputError
from ndcmh.evaluation.metrics import rank_codes, score
from ndcmh.hashing import pruning, updating


def test_chunks_reach_what_one_fit_does_in_a_model_that_stops_growing(make_pairs, monkeypatch):
    monkeypatch.setattr(updating, "MIN_VECTOR_LIMIT", 120)
    pairs, model, sizes = make_pairs(680, n_classes=8, noise=1.1), NDCMH(random_state=0), []
    for start in range(0, 600, 60):
        sizes.append(len(model.partial_fit(*pairs[start : start + 60]).to_bytes()))
    whole, first = (NDCMH(random_state=0).fit(*pairs[:n]) for n in (600, 60))
    assert pairs.never_seen(model) > pairs.never_seen(whole) - 0.05
    assert pairs.never_seen(model) > pairs.never_seen(first) + 0.03
    assert sizes[-1] < 1.01 * sizes[3]


def test_an_update_needs_only_the_file_and_keeps_codewords_and_details(pairs, fitted, tmp_path):
    fitted.save(tmp_path / "model")
    old, new = fitted.model_, NDCMH.load(tmp_path / "model").partial_fit(*pairs[160:200])
    assert (new.model_.code_space, new.model_.parent) == (old.code_space, old.version)
    assert new.model_.version != old.version
    assert (new.codes_[:, :2] == fitted.codes_[:40, :2]).all()
    for name, view in pairs.views.items():
        assert (new.encode(name, view)[:, 2] == old.encode(name, view)[:, 2]).all()
    assert not any(trial.reencode for trial in new.update_.trials.values())


@pytest.mark.parametrize("multi_label", [False, True])
def test_new_classes_are_learned_and_old_codes_stay_searchable(make_pairs, multi_label):
    pairs = make_pairs(560, n_classes=6, multi_label=multi_label)
    is_new = pairs.labels[:480, 4:].any(axis=1)
    views, labels = pairs[np.flatnonzero(~is_new)]
    old = NDCMH(random_state=0).fit(views, labels[:, :4])
    stored = old.encode("text", views["text"])
    new = copy(old).partial_fit(*pairs[np.flatnonzero(is_new)])
    assert new.update_.new_classes == ("4", "5")
    assert pairs.never_seen(new) > pairs.never_seen(old) + 0.03
    queries = new.encode_queries("image", views["image"])
    assert score(rank_codes(queries, stored), labels, labels).map > 0.9
    assert multi_label or all(trial.reencode for trial in new.update_.trials.values())


def test_the_words_of_a_new_class_become_known_and_leave_detail_bits_alone(drawn):
    is_new = np.array(["yellow" in text for text in drawn.train.views["text"]])
    first, second = (drawn.train.take(np.flatnonzero(rows)) for rows in (~is_new, is_new))
    old = NDCMH(detail_bits=16, random_state=0).fit(first.views, first.labels, drawn.classes)
    with pytest.raises(InvalidInputError, match="knows none of the words"):
        old.encode("text", "yellow")
    new = copy(old).partial_fit(second.views, second.labels, drawn.classes)
    assert new.update_.new_words == 1
    codes = new.encode("image", drawn.query.views["image"])
    ranking = rank_codes(new.encode_queries("text", "yellow"), codes)
    is_yellow = ["yellow" in text for text in drawn.query.views["text"]]
    assert score(ranking, [True], is_yellow).map > 0.8
    details = (m.model_.margins("text", drawn.query.views["text"])[:, 32:] for m in (old, new))
    assert np.allclose(*details, atol=1e-4)


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, False), (False, True)])
def test_either_the_fit_or_the_update_may_be_unlabelled(pairs, first, second):
    (views, labels), (more, more_labels) = pairs[:80], pairs[80:160]
    model = NDCMH(random_state=0).fit(views, labels if first else None)
    before = pairs.never_seen(model)
    model.partial_fit(more, more_labels if second else None)
    assert pairs.never_seen(model) > before - 0.02
    assert len(model.classes_) == 4 * (first or second)


def test_one_item_is_a_valid_update(pairs, fitted):
    assert copy(fitted).partial_fit(*pairs[200:201]).codes_.shape == (1, 3)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"image": np.ones((2, 20)), "tags": np.ones((2, 12))}, "needs the model's modalities"),
        ({"image": np.ones((2, 20)), "text": np.ones((2, 13))}, "13 columns"),
        ({"image": np.ones((2, 20)), "text": ["a", "b"]}, "trained on feature vectors"),
    ],
)
def test_a_refused_update_changes_nothing(fitted, views, message):
    model = copy(fitted)
    with pytest.raises(InvalidInputError, match=message):
        model.partial_fit(views, np.eye(4)[:2])
    assert model.to_bytes() == fitted.to_bytes()


@pytest.mark.parametrize("share", [0.6, 0.4, 0.3])
def test_a_shrunk_model_fits_its_budget_and_gives_nearly_the_same_codes(drawn, drawn_model, share):
    old = drawn_model.model_
    budget = int(share * old.fog_bytes())
    small = copy(drawn_model).shrink(budget)
    assert small.model_.fog_bytes() <= budget
    assert (small.model_.code_space, small.model_.parent) == (old.code_space, old.version)
    for name, view in drawn.query.views.items():
        changed = np.unpackbits(small.encode(name, view) ^ old.encode(name, view), axis=1)
        assert changed[:, :32].mean() < 0.12 and not changed[:, 32:].any()


def test_each_vector_chosen_is_the_one_that_most_lowers_the_error(pairs, monkeypatch):
    monkeypatch.setattr(pruning, "PANEL_ROWS", 3)
    kernel, outputs = rbf_kernel(pairs.views["text"][:30], gamma=0.02), pairs.views["image"][:30]

    def explained(rows):
        among = kernel[np.ix_(rows, rows)] + pruning.JITTER * np.eye(len(rows))
        return np.vdot(outputs[rows], np.linalg.solve(among, outputs[rows]))

    expected = []
    for _ in range(10):
        expected.append(max({*range(30)} - {*expected}, key=lambda i: explained([*expected, i])))
    assert pruning.choose_vectors(kernel, outputs, 10, 1.0).tolist() == expected


def test_an_update_of_more_rows_than_landmarks_learns_from_them(make_pairs, monkeypatch):
    monkeypatch.setattr(updating, "MAX_LANDMARKS", 60)
    pairs = make_pairs(400, noise=1.1)
    model = NDCMH(random_state=0).fit(*pairs[:16])
    before = pairs.never_seen(model)
    assert pairs.never_seen(model.partial_fit(*pairs[16:320])) > before + 0.03
    assert len(model.model_.function("text").machine.coefficients) == 60


def test_a_small_update_takes_nothing_from_a_model_of_more_vectors_than_landmarks(
    make_pairs, monkeypatch
):
    monkeypatch.setattr(updating, "MAX_LANDMARKS", 60)
    monkeypatch.setattr(updating, "MIN_VECTOR_LIMIT", 20)
    pairs = make_pairs(400, n_classes=8, noise=1.5)
    model = NDCMH(random_state=0).fit(*pairs[:240])
    old, (views, _) = copy(model), pairs[:240]
    for start in range(240, 249, 3):
        model.partial_fit(*pairs[start : start + 3])
    assert pairs.never_seen(model) > pairs.never_seen(old) - 0.005
    for name, view in views.items():
        n_before, n_after = (
            len(m.model_.function(name).machine.coefficients) for m in (old, model)
        )
        assert n_after == n_before > 180
        assert np.unpackbits(model.encode(name, view) ^ old.encode(name, view)).mean() < 0.01


def test_a_shrunk_model_can_still_be_updated(pairs, fitted):
    model = copy(fitted).shrink(fitted.model_.fog_bytes() // 3).partial_fit(*pairs[100:160])
    assert pairs.never_seen(model) > pairs.never_seen(fitted) - 0.02


def test_a_generous_budget_changes_nothing_and_an_impossible_one_is_refused(fitted):
    assert copy(fitted).shrink(10**9).model_.version == fitted.model_.version
    with pytest.raises(InvalidInputError, match="bytes too small"):
        copy(fitted).shrink(1000)
