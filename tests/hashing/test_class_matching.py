"""An update's classes are matched with the model's for certain, or refused."""

from copy import copy

import numpy as np
import pytest

from ndcmh import NDCMH, load_dataset
from ndcmh.core.labels import Positions
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.model_file import ModelFile

WORDS = np.array(["ant", "bee", "cat", "dog"])


class Frame:
    """As much of a data frame as pandas and polars have in common."""

    def __init__(self, columns):
        self.columns = list(columns)
        self._values = np.column_stack(list(columns.values()))
        self.shape = self._values.shape

    def __len__(self):
        return len(self._values)

    def __array__(self, dtype=None, copy=None):
        return self._values


@pytest.fixture(scope="module")
def numbers(pairs):
    return pairs.labels.argmax(axis=1)


@pytest.fixture(scope="module")
def from_zero(pairs, numbers):
    return NDCMH(16, random_state=0).fit(pairs[:160][0], numbers[:160])


@pytest.fixture(scope="module")
def of_words(pairs, numbers):
    return NDCMH(16, random_state=0).fit(pairs[:160][0], WORDS[numbers[:160]])


def assert_keeps_codewords(model, pairs, labels, rows=slice(160, 200), **options):
    """Update with `rows`, whose items must get the codes of their classes' first items."""
    new = copy(model).partial_fit(pairs[rows][0], labels, **options)
    classes = pairs.labels[rows].argmax(axis=1)
    assert (new.codes_[:, :2] == model.codes_[classes, :2]).all()
    assert new.update_.new_classes == ()
    return new


def test_a_data_sets_labels_take_their_names_into_the_model(pairs, numbers, tmp_path):
    np.savez(tmp_path / "old.npz", **pairs[:160][0], labels=numbers[:160] + 1)
    items = load_dataset(tmp_path / "old.npz").items
    NDCMH(16, random_state=0).fit(items.views, items.labels).save(tmp_path / "model")
    model = NDCMH.load(tmp_path / "model")
    assert model.classes_ == ("1", "2", "3", "4")
    assert_keeps_codewords(model, pairs, numbers[160:200] + 1)
    rows = np.array([162, 163, 166])
    np.savez(tmp_path / "new.npz", **pairs[rows][0], labels=numbers[rows] + 1)
    assert_keeps_codewords(model, pairs, load_dataset(tmp_path / "new.npz").items.labels, rows)


def test_a_one_hot_files_classes_are_no_names_even_when_passed_as_such(pairs, tmp_path):
    np.savez(tmp_path / "set.npz", **pairs.views, labels=pairs.labels)
    data = load_dataset(tmp_path / "set.npz")
    model = NDCMH(16, random_state=0).fit(data.train.views, data.train.labels, data.classes)
    assert isinstance(model.classes_, Positions)


@pytest.mark.parametrize("names", [[1, 2, 3, 4], WORDS, [0, 1, 2, 4]])
def test_names_are_not_matched_with_a_models_unnamed_columns(pairs, numbers, fitted, names):
    labels, model = np.array(names)[numbers[160:200]], copy(fitted)
    with pytest.raises(InvalidInputError, match=r"4 label columns without names.*model_classes"):
        model.partial_fit(pairs[160:200][0], labels)
    assert model.to_bytes() == fitted.to_bytes()
    named = assert_keeps_codewords(model, pairs, labels, model_classes=names)
    assert named.model_.parent == fitted.model_.version
    assert named.classes_ == tuple(map(str, names))
    assert_keeps_codewords(named, pairs, labels[:1], slice(160, 161))


def test_unnamed_columns_are_not_matched_with_a_models_names(pairs, of_words):
    with pytest.raises(InvalidInputError, match="classes= in Python"):
        copy(of_words).partial_fit(*pairs[160:200])
    assert_keeps_codewords(of_words, pairs, pairs.labels[160:200, ::-1], classes=WORDS[::-1])


def test_n_columns_are_the_numbers_from_0_to_n_less_1(pairs, numbers, fitted, from_zero):
    assert_keeps_codewords(fitted, pairs, numbers[160:200])
    assert_keeps_codewords(from_zero, pairs, pairs.labels[160:200])


def test_a_matrix_that_lacks_a_column_is_refused(pairs, fitted, from_zero):
    for model in (fitted, from_zero):
        with pytest.raises(InvalidInputError, match="3 label columns without names"):
            copy(model).partial_fit(pairs[160:200][0], pairs.labels[160:200, 1:])


@pytest.mark.parametrize("dtype", [bool, int, object])
def test_a_data_frames_columns_are_matched_by_name(pairs, of_words, dtype):
    flags = pairs.labels.astype(dtype)
    backwards = Frame({WORDS[column]: flags[160:200, column] for column in (3, 2, 1, 0)})
    assert_keeps_codewords(of_words, pairs, backwards)
    assert_keeps_codewords(of_words, pairs, Frame({"cat": flags[[162], 2]}), [162])
    with pytest.raises(InvalidInputError, match="put 'ant' on the label column of 'dog'"):
        copy(of_words).partial_fit(pairs[160:200][0], backwards, WORDS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_classes": ["bee", "ant"]}, "already has the classes ant, bee"),
        ({"classes": ["bee", "cat"]}, "'ant' is not among the classes"),
    ],
)
def test_class_names_that_contradict_the_labels_are_refused(pairs, of_words, options, message):
    with pytest.raises(InvalidInputError, match=message):
        copy(of_words).partial_fit(pairs[160:161][0], ["ant"], **options)


def as_format_1(model, path):
    file = model.model_.file
    text = file.text.replace('"format": 2', '"format": 1')
    text = text.replace(', "classes_are_named": true', "")
    path.write_bytes(ModelFile(text, file.arrays).to_bytes())
    return NDCMH.load(path)


def test_a_format_1_model_has_names_unless_they_could_be_column_numbers(
    pairs, numbers, of_words, from_zero, tmp_path
):
    assert_keeps_codewords(as_format_1(of_words, tmp_path / "a"), pairs, WORDS[numbers[160:200]])
    in_doubt = as_format_1(from_zero, tmp_path / "b")
    with pytest.raises(InvalidInputError, match="4 label columns without names"):
        in_doubt.partial_fit(pairs[160:200][0], numbers[160:200] + 1)
    assert_keeps_codewords(in_doubt, pairs, pairs.labels[160:200])
    assert_keeps_codewords(in_doubt, pairs, [1], [161], model_classes=range(4))


def test_minus_one_is_unlabelled_in_a_chunk_whose_only_class_is_one(pairs, from_zero, tmp_path):
    views, _ = pairs[[161, 162, 165]]
    expected = copy(from_zero).partial_fit(views, [1, None, 1]).to_bytes()
    np.savez(tmp_path / "chunk.npz", **views, labels=[1, -1, 1])
    for labels in ([1, -1, 1], [[1], [-1], [1]], load_dataset(tmp_path / "chunk.npz").items.labels):
        model = copy(from_zero).partial_fit(views, labels)
        assert model.classes_ == ("0", "1", "2", "3")
        assert model.to_bytes() == expected


def test_minus_one_stays_a_class_of_a_model_of_two_signs(pairs, numbers):
    signs = np.where(numbers < 2, -1, 1)
    model = NDCMH(16, random_state=0).fit(pairs[:160][0], signs[:160])
    views_of_plus_one, _ = pairs[[162, 163]]
    assert (copy(model).partial_fit(views_of_plus_one, [-1, -1]).codes_ == model.codes_[0]).all()
    with pytest.raises(InvalidInputError, match="beside the class 2"):
        model.partial_fit(views_of_plus_one, [-1, 2])


def test_lists_of_zero_and_one_are_class_numbers_to_a_model_of_such(pairs, from_zero):
    views, _ = pairs[160:162]
    as_lists, as_sets = (
        copy(from_zero).partial_fit(views, labels).to_bytes()
        for labels in ([[0, 1], [1, 0]], [{0, 1}, {0, 1}])
    )
    assert as_lists == as_sets
