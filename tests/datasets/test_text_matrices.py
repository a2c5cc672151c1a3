import numpy as np
import pytest

from ndcmh import load_dataset
from ndcmh.datasets.variables import read_variables
from ndcmh.errors import InvalidInputError

IMAGE, TEXT = np.random.default_rng(0).random((2, 6, 3)).round(3)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,4e1\n",
        "# saved by NumPy\n1.5 -2.0\n3.0  4.0e+01",
        "\ufeff1,5;-2\r\n3;40\r\n;\r\n",
        '"1.5"\t"-2"\n\n"3"\t"40"\n',
    ],
)
def test_a_matrix_reads_the_same_however_it_is_parted(tmp_path, text):
    (path := tmp_path / "m.csv").write_bytes(text.encode())
    assert read_variables(path)["m"].tolist() == [[1.5, -2], [3, 40]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "line 1: expected 2 numbers"),
        ("1,2\n3,\n", "line 2: expected 2 numbers"),
        ("1,2\n#DIV/0!,4", "line 2"),
        ("cat,dog\ncat", "line 1"),
        ("0,1,2\n5,5,5\n7,7,7", "first line only counts up"),
        ("0,5,5\n1,5,5\n2,7,7", "first column only counts up"),
    ],
)
def test_a_header_an_index_or_a_gap_is_not_taken_for_features(tmp_path, text, message):
    (path := tmp_path / "m.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        read_variables(path)


@pytest.mark.parametrize("named", ["", "text.csv"])
def test_a_text_file_for_each_variable_is_a_feature_set(tmp_path, named):
    np.savetxt(tmp_path / "image.txt", IMAGE)
    np.savetxt(tmp_path / "text.csv", TEXT, delimiter=",")
    (tmp_path / "labels.txt").write_text("big cat\ndog\n" * 3)
    data = load_dataset(tmp_path / named)
    np.testing.assert_array_equal([*data.items.views.values()], [IMAGE, TEXT])
    assert data.classes == ("big cat", "dog")


@pytest.mark.parametrize(
    ("image", "text", "views"),
    [
        ("img_", "txt_", None),
        ("Image Feat ", "text", None),
        ("a", "b", {"image": "a*", "text": "b*"}),
    ],
)
def test_numbered_columns_of_numbers_are_features(tmp_path, image, text, views):
    header = ",".join(f"{name}{n}" for name in (image, text) for n in range(3))
    path = tmp_path / "set.csv"
    np.savetxt(path, np.hstack([IMAGE, TEXT]), delimiter=",", header=header, comments="")
    found = load_dataset(path, views=views).items.views
    np.testing.assert_array_equal([found["image"], found["text"]], [IMAGE, TEXT])


def test_numbered_features_are_read_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "set.csv").write_text("img_10,img_2,img_1\n10,2,1")
    assert load_dataset(tmp_path).items.views["image"].tolist() == [[1, 2, 10]]


def test_a_word_in_a_name_outranks_a_letter(tmp_path):
    np.savez(tmp_path / "set.npz", X_img=IMAGE, X_txt=TEXT, y=np.arange(6) % 2)
    np.testing.assert_array_equal(load_dataset(tmp_path).items.views["text"], TEXT)


def test_classes_that_differ_only_in_case_bring_a_warning(tmp_path):
    (tmp_path / "set.csv").write_text("text,label\na,Cat\nb,cat\nc,1\nd,\uff11.0")
    with pytest.warns(UserWarning, match="Cat, cat"):
        assert load_dataset(tmp_path).classes == ("Cat", "cat", "1")


@pytest.mark.parametrize(("text", "line"), [("NA,2\n3,4", 1), ("1,2\nNA,4", 2), ("1,2\n3-,4", 2)])
def test_a_bad_number_in_any_line_of_a_matrix_is_named(tmp_path, text, line):
    (tmp_path / "image.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=f"line {line}: expected 2 numbers"):
        load_dataset(tmp_path)
