import json
import shutil
import sys
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

import services
from ndcmh import NDCMH, Client, HashModel, load_dataset
from ndcmh_cli.main import main


@pytest.fixture
def train(monkeypatch, capsys, tmp_path):
    """Run `ndcmh train` in this process. Return its exit status, output and notes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ndcmh", "train", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def features(pairs, tmp_path):
    np.savez(tmp_path / "set.npz", **pairs.views, labels=pairs.labels)
    return "set.npz"


def test_training_reports_the_total_length_and_a_held_out_score(train, features):
    status, out, _ = train(features, "--out", "model", "--json")
    report = json.loads(out)
    assert not status and report["version"] == HashModel.load("model").version
    assert (report["code_bits"], report["items"], report["held_out_items"]) == (64, 192, 48)
    assert [each["map"] > 2 * each["chance"] for each in report["held_out"]] == [True, True]


def test_all_rows_leaves_nothing_to_score_and_no_labels_leave_no_map(train, features):
    out = train(features, "--out", "model", "--all-rows", "--bits", 8, "--detail-bits", 0)[1]
    assert "240 items" in out and "8-bit codes" in out and "MAP" not in out
    report = json.loads(train(features, "--out", "model", "--labels", "", "--json")[1])
    assert report["held_out"][0]["map"] is None and report["held_out"][0]["pair_mrr"] > 0.1


def test_an_update_within_a_budget_is_published_in_the_same_code_space(train, features, tmp_path):
    with services.cloud_server(tmp_path / "cloud") as cloud, Client(cloud.address) as client:
        assert not train(features, "--out", "first", "--publish", cloud.address)[0]
        options = ("--update", "first", "--max-mb", 0.025, "--publish", cloud.address)
        status, out, _ = train(features, "--out", "second", *options)
        served = client.fetch_model("default")
    assert not status and "stored codes can stay" in out
    assert served.version == HashModel.load("second").version and served.fog_bytes() <= 25_000
    assert served.code_space == HashModel.load("first").code_space


def test_one_hot_and_numbered_files_update_each_other_once_the_columns_are_named(
    train, features, pairs
):
    np.savez("numbered.npz", **pairs.views, labels=pairs.labels.argmax(axis=1) + 1)
    for first, second, option in (
        (features, "numbered.npz", "--model-classes"),
        ("numbered.npz", features, "--classes"),
    ):
        before = json.loads(train(first, "--out", "old", "--json")[1])
        update = (second, "--update", "old", "--out", "new", "--json")
        status, _, notes = train(*update)
        assert status == 1 and f"with {option} " in notes
        after = json.loads(train(*update, option, "1,2,3,4")[1])
        assert (after["parent"], after["update"]["new_classes"]) == (before["version"], [])
        assert after["held_out"][0]["map"] > before["held_out"][0]["map"] - 0.02


def test_a_file_of_only_minus_one_teaches_that_class_to_a_model_of_two_signs(train, pairs):
    signs = np.where(pairs.labels[:, :2].any(axis=1), -1, 1)
    np.savez("both.npz", **pairs.views, labels=signs)
    np.savez("more.npz", **pairs[[2, 3]][0], labels=[-1, -1])
    train("both.npz", "--out", "old", "--all-rows", "--detail-bits", 0)
    assert not train("more.npz", "--update", "old", "--out", "new", "--all-rows")[0]
    assert (NDCMH.load("new").codes_ == NDCMH.load("old").codes_[0]).all()


def test_the_grid_search_names_what_it_chose(train, features):
    status, _, notes = train(features, "--out", "model", "--grid", "--bits", 4, "--loss", "hinge")
    assert not status and "Chosen: TradeOffs(" in notes


@pytest.mark.parametrize(
    ("options", "message", "is_saved"),
    [
        (("--update", "set.npz"), "set.npz is not an ndcmh model", False),
        (("--update", "absent"), "absent: No such file", False),
        (("--update", "x", "--bits", 8), "--update keeps the model's settings", False),
        (("--pretrained", "video=x"), "--pretrained names 'video'", False),
        (("--pretrained", "image=x"), "for image and text items, not vector", False),
        (("--out", "set.npz"), "is the data", False),
        (("--out", "set.npz/models/new"), "set.npz is not a writable folder", False),
        (("--out", "."), "is a folder", False),
        (("--max-mb", 0.001), "bytes too small", True),
    ],
)
def test_a_mistake_is_one_line_and_loses_no_training(train, features, options, message, is_saved):
    status, _, notes = train(features, "--out", "model", *options)
    assert status == 1 and message in notes.splitlines()[-1]
    assert Path("model").exists() == is_saved


def test_the_annotation_example_finds_an_images_tags(capsys):
    run_path(Path(__file__).parents[2] / "examples/annotate.py")["main"]([])
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) > 70


def test_training_goes_on_without_unreadable_files_and_names_them(train, drawn_manifest, tmp_path):
    data = shutil.copytree(drawn_manifest.parent, tmp_path / "data") / drawn_manifest.name
    dataset = load_dataset(data)
    emptied, removed = dataset.train.views["image"][0], dataset.query.views["image"][0]
    emptied.write_bytes(b"")
    removed.unlink()
    status, out, notes = train(data, "--out", "model", "--json")
    report = json.loads(out)
    assert not status and {each["name"] for each in report["skipped"]} == {
        str(emptied),
        str(removed),
    }
    assert (report["items"], report["held_out_items"]) == (
        len(dataset.train) - 1,
        len(dataset.query) - 1,
    )
    assert emptied.name in notes
