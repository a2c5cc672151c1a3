import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from ndcmh import load_dataset
from ndcmh.datasets.splits import stratified_sides
from ndcmh.errors import InvalidInputError
from ndcmh_cli.main import app


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(0, 99))
def test_a_made_split_takes_a_fifth_of_each_class_and_leaves_some_to_train(sizes, seed):
    labels = np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=0)
    queries = labels[stratified_sides(labels, seed) == 1].sum(axis=0)
    assert (abs(queries - np.array(sizes) / 5) < 1).all()
    assert (queries < sizes).all()


@given(st.permutations(range(60)), st.integers(0, 99))
def test_captions_of_one_image_never_fall_on_both_sides(tmp_path_factory, order, seed):
    def queries(rows):
        path = tmp_path_factory.mktemp("set") / "pairs.csv"
        lines = [f"{n},{n // 3}.jpg,caption {n},{n // 30}" for n in rows]
        path.write_text("\n".join(["id,image,caption,label", *lines]))
        data = load_dataset(path, seed=seed)
        assert not {*data.train.views["image"]} & {*data.query.views["image"]}
        return sorted(data.query.keys)

    assert len(queries(order)) == 12
    assert queries(order) == queries(range(60))


def test_a_saved_split_holds_after_the_data_is_moved_and_reordered(tmp_path):
    (tmp_path / "a").mkdir()
    lines = [f"{n}.jpg,{n % 2}" for n in range(30)]
    (tmp_path / "a/pairs.csv").write_text("\n".join(["image,label", *lines]))
    first = load_dataset(tmp_path / "a", seed=5)
    first.save_split(split := tmp_path / "split.json")
    moved = shutil.move(tmp_path / "a", tmp_path / "b") / "pairs.csv"
    moved.write_text("\n".join(["image,label", *lines[::-1]]))
    assert load_dataset(moved, split=split).sides.tolist() == first.sides[::-1].tolist()
    assert load_dataset(moved).sides.tolist() != first.sides[::-1].tolist()
    moved.write_text("image,label\nnew.jpg,1")
    with pytest.raises(InvalidInputError, match=r"does not place the item 'new\.jpg'"):
        load_dataset(moved, split=split)


def write_lists(folder, **parts):
    for name, numbers in parts.items():
        (folder / f"{name}.txt").write_text("".join(f"{n}.jpg {n % 2}\n" for n in numbers))


def test_a_database_may_include_the_training_items_and_keeps_them_when_saved(tmp_path):
    write_lists(tmp_path, train=[0, 1], database=[0, 1, 2], test=[3])
    load_dataset(tmp_path).save_split(split := tmp_path / ".split.json")
    for data in (load_dataset(tmp_path), load_dataset(tmp_path, split=split)):
        assert [len(part) for part in (data.train, data.query, data.database)] == [2, 1, 3]


def test_a_query_that_is_also_a_training_item_is_refused(tmp_path):
    write_lists(tmp_path, train=[0, 1], test=[1, 2])
    with pytest.raises(InvalidInputError, match=r"1\.jpg is in two parts"):
        load_dataset(tmp_path)


def test_ids_that_start_again_in_each_file_are_refused_until_dropped(tmp_path):
    (tmp_path / "train.csv").write_text("id,image\n1,a.jpg")
    (tmp_path / "test.csv").write_text("id,image\n1,b.jpg")
    with pytest.raises(InvalidInputError, match="ids="):
        load_dataset(tmp_path)
    assert len(set(load_dataset(tmp_path, ids="").items.keys)) == 2


def test_validation_items_are_never_trained_on(tmp_path):
    write_lists(tmp_path, train=[0, 1], val=[2])
    assert load_dataset(tmp_path).query.keys == [str(tmp_path / "2.jpg")]
    write_lists(tmp_path, test=[3])
    assert load_dataset(tmp_path).train.keys == [str(tmp_path / f"{n}.jpg") for n in (0, 1)]


def test_inspect_reports_the_split_and_the_missing_and_broken_files(drawn, tmp_path):
    shutil.copy(drawn.items.views["image"][0], tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:900])
    (tmp_path / "pairs.csv").write_text(
        "image,text,label,split\ngood.jpg,a,\x1b[2Jx,train\ncut.jpg,,y,train\ngone.jpg,c,,test"
    )
    found = json.loads(CliRunner().invoke(app, ["inspect", str(tmp_path), "--json"]).stdout)
    assert found["views"]["image"]["missing"] == [str(tmp_path / "gone.jpg")]
    assert list(found["views"]["image"]["unreadable"]) == [str(tmp_path / "cut.jpg")]
    assert (found["views"]["text"]["empty"], found["unlabelled"]) == (1, 1)
    assert found["split"] == {"train": 2, "query": 1, "database": 0}
    shown = CliRunner().invoke(app, ["inspect", str(tmp_path)], color=True).stdout
    assert "gone.jpg: missing" in shown
    assert "\x1b" not in shown


def test_features_of_one_picture_repeated_for_each_caption_stay_on_one_side(tmp_path):
    rng = np.random.default_rng(0)
    images = np.vstack([np.repeat(rng.random((20, 4)), 5, axis=0), np.zeros((50, 4))])
    np.savez(tmp_path / "set.npz", image=images, text=rng.random((150, 3)))
    data = load_dataset(tmp_path / "set.npz")
    trained, asked = ({*part.views["image"][:, 0]} for part in (data.train, data.query))
    assert trained & asked == {0}  # the zeros stand for missing pictures


def test_a_saved_split_never_replaces_the_data(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("image\n1.jpg")
    found = CliRunner().invoke(app, ["inspect", str(path), "--save-split", str(path)])
    assert "is the data itself" in str(found.exception)
    assert path.read_text() == "image\n1.jpg"
