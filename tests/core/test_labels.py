import numpy as np
import pytest
from scipy import sparse

from ndcmh import load_dataset
from ndcmh.core.labels import Positions, as_labels
from ndcmh.errors import InvalidInputError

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


def names_of(labels):
    return [[labels.classes[column] for column in row.nonzero()[0]] for row in labels.matrix]


@pytest.mark.parametrize(
    ("part", "known", "expected"),
    [
        ([1, -1], "0123", [["1"], []]),
        ([-1, -1], ["-1", "1"], [["-1"], ["-1"]]),
        ([[0, 1], [1, 0]], "0123", [["0", "1"], ["0", "1"]]),
        ([[0, -1], [1, -1]], "0123", [["0"], ["1"]]),
        ([[0, 0, 1, 0]], "0123", [["2"]]),
        ([[0, 1], [1, 0]], Positions.of(2), [["1"], ["0"]]),
    ],
)
def test_the_known_classes_settle_what_a_part_means(part, known, expected):
    known = known if isinstance(known, Positions) else tuple(known)
    assert names_of(as_labels(part, known=known)) == expected


def test_lists_that_could_be_flags_or_both_of_two_classes_are_refused():
    with pytest.raises(InvalidInputError, match="could be both"):
        as_labels([[0, 1]], known=("0", "1"))


def write_split(folder, header, train, test):
    for side, cells in (("train", train), ("test", test)):
        rows = [f"{side}-{number},{cell}" for number, cell in enumerate(cells)]
        (folder / f"{side}.csv").write_text("\n".join([f"text,{header}", *rows]))


@pytest.mark.parametrize(
    ("header", "train", "test", "expected"),
    [
        ("label", ["0", "1", "2"], ["1", "-1"], [["1"], []]),
        ("label", ["1", "-1"], ["-1"], [["-1"]]),
        ("label", ["0|2", "1"], ["0|1", "1|0"], [["0", "1"], ["0", "1"]]),
        ("label_1,label_2", ["0,2", "1,"], ["0,1", "0,"], [["0", "1"], ["0"]]),
        ("label", ["1|0|0", "0|1|0"], ["0|0|1"], [["2"]]),
    ],
)
def test_a_label_means_the_same_in_each_file_of_a_split(tmp_path, header, train, test, expected):
    write_split(tmp_path, header, train, test)
    data = load_dataset(tmp_path)
    assert names_of(as_labels(data.query.labels)) == expected
    alone = load_dataset(tmp_path / "test.csv", known_classes=data.classes)
    assert names_of(as_labels(alone.items.labels)) == expected


@pytest.mark.parametrize("test", [["1", "2", "3"], ["1|0|0|0"]])
def test_a_split_whose_files_number_their_classes_apart_is_refused(tmp_path, test):
    write_split(tmp_path, "label", ["1|0|0", "0|1|0"], test)
    with pytest.raises(InvalidInputError, match=r"train\.csv has 3 label columns.*same form"):
        load_dataset(tmp_path)
