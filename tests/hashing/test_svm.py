import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, LinearSVC

from ndcmh import NDCMH
from ndcmh.hashing import hash_function, landmarks, ridge, svm
from ndcmh.hashing.hash_function import FEATURE_MAPS, FeatureMap
from ndcmh.hashing.landmarks import LandmarkSpace
from ndcmh.hashing.tuning import KernelSettings, held_out_correlation, tune

GAMMA, C = 2.0, 3.0


def trained(make_pairs, loss, form):
    """A model's image bits, with the mapped training rows, their codes and mapped new rows."""
    pairs = make_pairs(multi_label=True, noise=1.2)
    views, labels = pairs[:160]
    model = NDCMH(12, kernel=KernelSettings("plain", GAMMA, C, loss), random_state=0)
    model.fit(views | {"image": form(views["image"])}, labels)
    unit = np.sqrt(2 * views["image"].var(axis=0).sum())
    new = pairs.views["image"][160:]
    bits, codes = (
        np.unpackbits(c, axis=1)[:, :12] for c in (model.encode("image", new), model.codes_)
    )
    return bits.T, views["image"] / unit, codes.T, new / unit


def assert_bit_equals(bit, reference, inputs):
    clear = np.abs(reference.decision_function(inputs)) > 0.01
    assert clear.mean() > 0.9
    assert (bit == reference.predict(inputs))[clear].all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_hinge_bits_equal_svc_predict_away_from_the_boundary(make_pairs, form):
    bits, rows, codes, new = trained(make_pairs, "hinge", form)
    for bit, targets in zip(bits, codes, strict=True):
        assert_bit_equals(bit, SVC(C=C, gamma=GAMMA).fit(rows, targets), new)


def test_squared_hinge_bits_equal_liblinear_in_the_kernels_own_space(make_pairs):
    bits, rows, codes, new = trained(make_pairs, "squared-hinge", np.asarray)
    values, vectors = np.linalg.eigh(rbf_kernel(rows, gamma=GAMMA))
    inside, outside = (
        rbf_kernel(x, rows, gamma=GAMMA) @ vectors / values**0.5 for x in (rows, new)
    )
    for bit, targets in zip(bits, codes, strict=True):
        reference = LinearSVC(C=C / 2, intercept_scaling=100, dual=False, tol=1e-8)
        assert_bit_equals(bit, reference.fit(inside, targets), outside)


def test_equal_opposite_and_constant_bits_share_one_fit(pairs, monkeypatch):
    fits, fit = [], SVC.fit
    monkeypatch.setattr(SVC, "fit", lambda *given: fits.append(1) or fit(*given))
    rows = FeatureMap.fit("plain", pairs.views["image"])(pairs.views["image"])
    bit = np.where(pairs.labels[:, 0], 1.0, -1.0)
    codes = np.column_stack([bit, -bit, bit, -np.ones(len(bit))])
    assert (np.sign(svm.fit_exact(rows, codes, GAMMA, 100, "hinge").margins(rows)) == codes).all()
    assert len(fits) == 1


def test_landmarks_at_every_row_give_the_exact_svm(make_pairs, monkeypatch):
    monkeypatch.setattr(landmarks, "HINGE_STEPS", 60)
    pairs = make_pairs(noise=1.2)
    rows = FeatureMap.fit("plain", pairs.views["image"])(pairs.views["image"])
    codes = np.where(pairs.labels[:160], 1.0, -1.0)
    exact = svm.fit_exact(rows[:160], codes, GAMMA, C, "squared-hinge")
    near = LandmarkSpace(rows[:160], rows[:160], GAMMA).fit_hinge(codes, C)
    assert np.allclose(near.margins(rows), exact.margins(rows), atol=0.02)


def test_ridge_on_all_rows_is_that_of_a_landmark_at_every_row(pairs):
    rows = FeatureMap.fit("plain", pairs.views["image"])(pairs.views["image"])
    targets, weights = pairs.labels[:160] * 1.0, 1 + np.arange(160) % 3
    direct = landmarks.fit_ridge(rows[:160], targets, GAMMA, C, weights)
    near = LandmarkSpace(rows[:160], rows[:160], GAMMA, weights).fit_ridge(targets, C)
    assert np.allclose(direct.margins(rows), near.margins(rows), atol=0.005)


def test_many_distinct_bits_are_trained_together_unless_the_loss_is_hinge(pairs, monkeypatch):
    monkeypatch.setattr(svm, "MAX_EXACT_WORK", 160**2)
    monkeypatch.setattr(SVC, "fit", lambda *_: 1 / 0)
    model = NDCMH(32, kernel=KernelSettings(loss="squared-hinge"), random_state=0)
    assert pairs.never_seen(model.fit(*pairs[:160])) > 0.9
    with pytest.raises(ZeroDivisionError):
        NDCMH(kernel=KernelSettings(loss="hinge")).fit(*pairs[:160])


def test_a_loss_that_landmarks_cannot_give_is_not_replaced_in_silence(pairs, monkeypatch):
    monkeypatch.setattr(svm, "MAX_EXACT_ROWS", 100)
    with pytest.warns(UserWarning, match="use the squared hinge loss"):
        NDCMH(8, kernel=KernelSettings("plain", GAMMA, C, "hinge")).fit(*pairs[:160])


@pytest.mark.parametrize("n_rows", [0, 1, 300])
def test_sparse_rows_with_common_and_rare_columns_have_the_dense_kernel(n_rows):
    rng = np.random.default_rng(0)
    rows = np.float32(rng.random((400, 200)) * (rng.random((400, 200)) < 1 / np.arange(1, 201)))
    found = hash_function.rbf_kernel(sparse.csr_array(rows[:n_rows]), sparse.csc_array(rows), GAMMA)
    assert np.allclose(found, rbf_kernel(rows, gamma=GAMMA)[:n_rows], atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", [None, "squared-hinge"])
def test_a_large_set_gets_a_fixed_number_of_vectors(make_pairs, monkeypatch, form, loss):
    monkeypatch.setattr(svm, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(ridge, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(landmarks, "MAX_LANDMARKS", 40)
    pairs = make_pairs(400)
    views, labels = pairs[:320]
    model = NDCMH(16, kernel=KernelSettings(loss=loss), random_state=0)
    model.fit(views | {"text": form(views["text"])}, labels)
    vectors = model.model_.function("text").machine.vectors
    assert vectors.shape[0] == 40 and sparse.issparse(vectors) == (form is sparse.csr_array)
    assert pairs.never_seen(model) > 0.9


@pytest.mark.parametrize(("order", "run"), [(np.r_[:32], 1), (np.r_[0:64:4, 1:64:4], 4)])
def test_the_tuning_score_is_that_of_really_leaving_each_run_out(pairs, monkeypatch, order, run):
    monkeypatch.setattr(ridge, "MIN_RUNS", 4)
    rows, codes = pairs.views["text"][order] / 5, np.where(pairs.labels[order], 1.0, -1.0)
    codes -= codes.mean(axis=0)
    reference = KernelRidge(alpha=1 / C + 1e-3, kernel="rbf", gamma=1.0)
    left_out = [
        reference.fit(np.delete(rows, held, 0), np.delete(codes, held, 0)).predict(rows[held])
        for held in np.arange(32).reshape(-1, run)
    ]
    expected = np.vdot(left_out, codes) / np.linalg.norm(left_out) / np.linalg.norm(codes)
    kernel = rbf_kernel(rows, gamma=1.0).astype(np.float32)
    assert held_out_correlation(kernel, codes, C) == pytest.approx(expected, abs=1e-3)


def test_the_held_out_outputs_on_landmarks_are_those_of_really_leaving_each_row_out(pairs):
    rows = FeatureMap.fit("plain", pairs.views["image"])(pairs.views["image"])[:40]
    targets, vectors = np.float32(pairs.labels[:40]), rows[::4]
    _, found = LandmarkSpace(rows, vectors, GAMMA).fit_with_held_out(targets, C)
    for row in range(40):
        space = LandmarkSpace(np.delete(rows, row, 0), vectors, GAMMA)
        expected = space.fit_ridge(np.delete(targets, row, 0), C).margins(rows[[row]])
        assert np.allclose(found[row], expected, atol=1e-3)


def test_the_least_squares_machine_is_kernel_ridge_regression(pairs):
    rows = FeatureMap.fit("plain", pairs.views["image"])(pairs.views["image"])
    targets = np.float32(pairs.labels[:160])
    machine, _ = ridge.fit_with_held_out(rows[:160], targets, GAMMA, C, [], np.random.default_rng())
    reference = KernelRidge(alpha=1 / C + 1e-3, kernel="rbf", gamma=GAMMA)
    expected = reference.fit(rows[:160], targets - 0.25).predict(rows) + 0.25
    assert np.allclose(machine.margins(rows), expected, atol=1e-4)
    assert np.allclose(machine.margins(rows, double_precision=True), expected, atol=1e-4)


def test_tuning_evens_out_columns_of_wildly_different_units(pairs):
    rng = np.random.default_rng(0)
    features = np.column_stack([pairs.views["image"], 1e4 * rng.standard_normal(240)])
    tuned = tune(features, np.where(pairs.labels, 1.0, -1.0), KernelSettings(c=2), rng)
    assert (tuned.feature_map, tuned.c) == ("standard", 2)


@pytest.mark.parametrize("name", FEATURE_MAPS)
def test_mapped_rows_lie_at_a_mean_squared_distance_of_one(pairs, name):
    features = np.abs(pairs.views["image"]) * 1e3
    mapped = FeatureMap.fit(name, features)(features)
    assert np.square(mapped[:, None] - mapped).sum(axis=2).mean() == pytest.approx(1, rel=1e-3)
