import numpy as np
import pytest
from scipy import sparse

from ndcmh.errors import InvalidInputError
from ndcmh.labels import as_labels

FLAGS = np.array([[1, 0], [0, 1], [0, 0]])


@pytest.mark.parametrize(
    "labels",
    [
        ["cat", "dog", None],
        ["cat ", b"dog", ""],
        [0, 1, -1],
        [2, 10, np.nan],
        [["a"], {"b"}, []],
        np.array([[1.0], [2.0], [np.nan]]),
        FLAGS,
        FLAGS.tolist(),
        2 * FLAGS - 1,
        sparse.csr_array(FLAGS),
    ],
)
def test_every_form_of_labels_gives_the_same_flags(labels):
    np.testing.assert_array_equal(as_labels(labels).matrix, FLAGS)


def test_minus_one_is_a_class_only_beside_plus_one():
    assert as_labels([-1, 1]).classes == ("-1", "1")
    assert as_labels([-1, 1, 2]).classes == ("1", "2")


def test_equally_long_lists_of_class_numbers_are_not_flags():
    assert as_labels([[1, 2], [2, 3]]).matrix.tolist() == [[1, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    "labels", ["cat", 3, [0.5, 1], [{"a": 1}], np.full((2, 2), 0.5), np.arange(70_000)]
)
def test_what_is_not_labels_is_refused(labels):
    with pytest.raises(InvalidInputError, match="label"):
        as_labels(labels)


def test_a_class_is_one_however_its_digits_and_accents_are_typed():
    assert as_labels(["12", "\uff11\uff12", 12, "\xe9", "e\u0301"]).classes == ("\xe9", "12")
