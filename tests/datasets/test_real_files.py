import numpy as np
import pytest

from ndcmh import load_dataset

# The items, each view's width (None for files) and the classes.
LAYOUTS = {
    "BBCSport.mat": (544, [3183, 3203], 5),
    "Wiki_fea.mat": (2866, [128, 10], 10),
    "nuswide_test.txt": (1992, [None], 21),
    "test_img.mat": (100, [4096, 300], 20),
    "test_img_lab.mat": (100, [4096, 300], 20),
    "test_txt.mat": (100, [4096, 300], 20),
    "wikiData.onehot.mat": (2866, [128, 10], 10),
    "wiki_data.v73.mat": (2866, [128, 10], 10),
}


def test_every_file_of_the_fields_layouts_loads(real_data):
    found = {}
    for path in (real_data / "layouts").iterdir():
        data = load_dataset(path)
        widths = [getattr(view, "shape", (0, None))[1] for view in data.items.views.values()]
        found[path.name] = len(data.items), widths, len(data.classes)
    assert found == LAYOUTS


@pytest.mark.parametrize("name", ["wikiData.onehot.mat", "wiki_data.v73.mat"])
def test_the_wikipedia_files_with_the_standard_split_are_equal(real_data, name):
    data, other = load_dataset(real_data / "wikipedia"), load_dataset(real_data / "layouts" / name)
    assert (len(other.train), len(other.query)) == (2173, 693)
    np.testing.assert_equal(other.items.views, data.items.views)
    np.testing.assert_equal((other.items.labels, other.sides), (data.items.labels, data.sides))


def test_three_views_and_a_captioned_folder_load(real_data):
    digits, ucm = load_dataset(real_data / "uci-digits"), load_dataset(real_data / "ucm")
    assert [view.shape for view in digits.query.views.values()] == [
        (500, 76),
        (500, 64),
        (500, 240),
    ]
    assert {text.count("\n") for text in ucm.items.views["text"]} == {4}
    assert all(path.is_file() for path in ucm.items.views["image"])
