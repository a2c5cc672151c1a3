"""A data set's labels are a NumPy matrix whose class names never land on the wrong columns."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.model_selection import train_test_split

from ndcmh.core.labels import Positions, as_labels
from ndcmh.datasets.label_matrix import label_matrix

NAMES = ["ant", "bee", "cat"]
FLAGS = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1]], bool)  # square, with no two columns alike


@pytest.fixture
def labels():
    return label_matrix(as_labels(FLAGS, NAMES))


@pytest.mark.parametrize(
    ("operation", "classes"),
    [
        (lambda m: m[1:], NAMES),
        (lambda m: m[[2, 0]], NAMES),
        (lambda m: m[np.array([True, False, True]), ...], NAMES),
        (lambda m: m[:, ::-1], NAMES[::-1]),
        (lambda m: m[1:, [2, 0]], ["cat", "ant"]),
        (lambda m: m[..., [False, True, True]], ["bee", "cat"]),
        (lambda m: m[:, 1:2], ["bee"]),
        (lambda m: m.copy(), NAMES),
        (lambda m: m.astype(float), NAMES),
        (copy.copy, NAMES),
        (copy.deepcopy, NAMES),
        (lambda m: pickle.loads(pickle.dumps(m)), NAMES),
        (lambda m: np.concatenate([m, m[:1]]), NAMES),
        (lambda m: np.vstack([m, m]), NAMES),
        (lambda m: m & np.array([[True], [False], [True]]), NAMES),
        (lambda m: 2 * m - 1, NAMES),
        (lambda m: train_test_split(m, random_state=0)[0], NAMES),
    ],
)
def test_names_follow_their_columns(labels, operation, classes):
    np.testing.assert_array_equal(operation(labels), operation(FLAGS))
    assert list(as_labels(operation(labels)).classes) == classes


@pytest.mark.parametrize(
    "operation",
    [
        lambda m: m.T,
        lambda m: m.reshape(1, 9),
        lambda m: m @ np.eye(3, dtype=bool)[::-1],
        lambda m: m | m[:, ::-1],
        lambda m: m.take([1, 2, 0], axis=1),
        lambda m: m[np.ix_([0, 1], [2, 1, 0])],
        lambda m: np.roll(m, 1, axis=1),
        lambda m: np.sort(m, axis=1),
        lambda m: np.delete(m, 0, axis=1),
        lambda m: np.hstack([m[:, 1:], m[:, :1]]),
        lambda m: np.concatenate([m, m[:, ::-1]]),
        lambda m: np.concatenate([m, FLAGS]),
        lambda m: pickle.loads(pickle.dumps(m.T)),
    ],
)
def test_what_may_move_columns_leaves_no_names(labels, operation):
    np.testing.assert_array_equal(operation(labels), operation(FLAGS))
    assert isinstance(as_labels(operation(labels)).classes, Positions)


def test_rows_columns_and_sums_are_plain_numpy(labels):
    plain = labels[0], labels[:, 1], next(iter(labels)), labels.sum(axis=0), labels.argmax(axis=1)
    assert {type(each) for each in plain[:4]} == {np.ndarray}
    assert plain[4].tolist() == [0, 0, 0]
    assert labels.any() is np.True_
    assert [row.nonzero()[0].tolist() for row in labels] == [[0], [0, 1], [0, 1, 2]]
