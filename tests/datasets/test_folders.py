import errno
import json
import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data_files import JPEG, PNG, WAV, lay_out
from ndcmh import load_dataset
from ndcmh.datasets.load import stream_dataset
from ndcmh.datasets.skipped import LEFT_BY_A_PROGRAM, NOT_MEDIA, UNUSED_CAPTIONS
from ndcmh.datasets.source import PART_ITEMS
from ndcmh.errors import InvalidInputError
from ndcmh_cli.commands.data import inspect
from ndcmh_cli.options import DataOptions


def tags_by_name(data):
    names = (key.removeprefix(data.key_prefix) for key in data.items.keys)
    return dict(zip(names, data.items.tags, strict=True))


def reasons(data):
    return {name.removeprefix(data.key_prefix): reason for name, reason in data.skipped}


def test_a_library_nested_in_any_way_is_one_view_of_pictures(tmp_path):
    names = [
        "loose.jpg",
        "2019/a.jpg",
        "2019/Paris/a.jpg",
        "2019/Paris/a.png",
        "DCIM/100APPLE/b.jpg",
    ]
    data = load_dataset(lay_out(tmp_path, dict.fromkeys(names, JPEG)))
    assert list(data.items.views) == ["image"]
    assert sorted(data.items.views["image"]) == sorted(tmp_path / name for name in names)
    tags = [(), ("2019",), ("2019/Paris",), ("2019/Paris",), ()]
    assert (tags_by_name(data), data.skipped) == (dict(zip(names, tags, strict=True)), [])


def test_a_key_stays_the_same_when_other_files_are_added(tmp_path):
    before = load_dataset(lay_out(tmp_path, {"a/1.png": PNG, "a/2.jpg": JPEG})).items.keys
    added = {"a/1.jpg": JPEG, "a/1.wav": WAV, "a/1.txt": "a cat", "0.jpg": JPEG, "a/b/1.png": PNG}
    assert set(before) < set(load_dataset(lay_out(tmp_path, added)).items.keys)


def test_a_single_file_is_the_item_that_its_folder_has(tmp_path):
    lay_out(tmp_path, {"1.jpg": JPEG, "1.txt": "a cat", "2.jpg": JPEG, "3.wav": WAV})
    one, whole = load_dataset(tmp_path / "1.jpg"), load_dataset(tmp_path)
    assert (one.items.keys, one.items.views["text"]) == (whole.items.keys[:1], ["a cat"])
    assert list(load_dataset(tmp_path / "3.wav").items.views) == ["audio"]


def test_what_other_programs_leave_is_neither_an_item_nor_a_class_and_is_named(tmp_path):
    folders = ["cat/@eaDir/", ".thumbnails/", "Catalog Previews.lrdata/", "$RECYCLE.BIN/"]
    files = ["cat/._1.jpg", "cat/Thumbs.db", "cat/MVI_1.THM"]
    laid = {f"{folder}x/1.jpg": JPEG for folder in folders} | dict.fromkeys(files, JPEG)
    data = load_dataset(lay_out(tmp_path, laid | {"cat/1.jpg": JPEG, "trash/1.jpg": JPEG}))
    assert tags_by_name(data) == {"cat/1.jpg": ("cat",), "trash/1.jpg": ("trash",)}
    assert reasons(data) == dict.fromkeys(folders + files, LEFT_BY_A_PROGRAM)


def test_tables_and_records_among_pictures_are_named_and_displace_none(tmp_path):
    unused = {
        "metadata.json": json.dumps({"title": "Holiday", "description": ""}),
        "1.jpg.json": json.dumps({"filename": "1.jpg"}),
        "expenses.csv": "description,amount\nhotel,90\n",
        "notes.txt": "to do",
        "settings.json": json.dumps({"path": "/media/photos"}),
    }
    data = load_dataset(lay_out(tmp_path, unused | {"1.jpg": JPEG, "ticket.pdf": "%PDF-1.4"}))
    assert tags_by_name(data) == {"1.jpg": ()}
    assert reasons(data) == dict.fromkeys(unused, UNUSED_CAPTIONS) | {"ticket.pdf": NOT_MEDIA}


def test_embeddings_among_pictures_displace_none_but_a_set_of_pairs_does(tmp_path):
    np.savez(lay_out(tmp_path, {"a/1.jpg": JPEG}) / "set.npz", embeddings=np.ones((3, 2)))
    assert list(reasons(load_dataset(tmp_path))) == ["set.npz"]
    np.savez(tmp_path / "set.npz", image=np.ones((3, 2)), text=np.ones((3, 4)))
    assert [name for name, _ in load_dataset(tmp_path).skipped] == [f"{tmp_path}/a/1.jpg"]


def test_a_picture_is_an_item_whatever_its_name(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "4.avif")
    files = {"1.jpg": JPEG, "2.JFIF": JPEG, "3": PNG, "5.dat": JPEG}
    assert list(tags_by_name(load_dataset(lay_out(tmp_path, files)))) == sorted([*files, "4.avif"])


def test_inspect_counts_and_names_what_was_skipped(tmp_path, capsys):
    lay_out(tmp_path, {"1.jpg": JPEG, "notes.txt": "a"} | {f"{n}.pdf": "%PDF" for n in range(5)})
    inspect(tmp_path, DataOptions())
    printed = capsys.readouterr().out
    assert f"Skipped 1 ({UNUSED_CAPTIONS}): {tmp_path}/notes.txt\n" in printed
    assert f"Skipped 5 ({NOT_MEDIA}): {tmp_path}/0.pdf, " in printed and "and 2 more" in printed
    inspect(tmp_path, DataOptions(), as_json=True)
    assert len(json.loads(capsys.readouterr().out)["skipped"]) == 6


def test_tiny_imagenet_has_the_classes_of_its_training_folders(tmp_path):
    names = ["train/red/images/1.JPEG", "train/blue/images/2.JPEG", "val/images/3.JPEG"]
    boxes = {"train/red/red_boxes.txt": "1.JPEG\t0\t0\t8\t8", "wnids.txt": "red\nblue"}
    data = load_dataset(lay_out(tmp_path, dict.fromkeys(names, JPEG) | boxes))
    assert (data.classes, len(data.train), len(data.query)) == (("blue", "red"), 2, 1)
    assert reasons(data) == dict.fromkeys(boxes, UNUSED_CAPTIONS)


def test_a_container_s_name_is_a_class_beside_other_classes(tmp_path):
    data = load_dataset(lay_out(tmp_path, {"audio/1.jpg": JPEG, "phones/2.jpg": JPEG}))
    assert data.classes == ("audio", "phones")


def test_the_files_of_img2dataset_are_its_captioned_items(tmp_path):
    files = {}
    for shard in ("00000", "00001"):
        files[f"{shard}_stats.json"] = json.dumps({"count": 1})
        files[f"{shard}/{shard}0000.jpg"] = JPEG
        files[f"{shard}/{shard}0000.txt"] = f"shard {shard}"
        files[f"{shard}/{shard}0000.json"] = json.dumps({"caption": "", "key": shard})
    data = load_dataset(lay_out(tmp_path, files))
    assert (data.items.views["text"], data.classes) == (["shard 00000", "shard 00001"], ())
    assert list(reasons(data).values()) == [LEFT_BY_A_PROGRAM] * 4


def test_sound_is_a_second_view_only_where_the_pictures_have_it(tmp_path):
    lay_out(tmp_path, {"1.jpg": JPEG, "1.wav": WAV})
    assert list(load_dataset(tmp_path).items.views) == ["image", "audio"]
    data = load_dataset(lay_out(tmp_path, {"2.jpg": JPEG}))
    assert (list(data.items.views), list(reasons(data))) == (["image"], ["1.wav"])
    data = load_dataset(lay_out(tmp_path, {f"{n}.wav": WAV for n in range(3, 9)}))
    assert (list(data.items.views), list(reasons(data))) == (["audio"], ["1.jpg", "2.jpg"])


def test_odd_names_are_items_whose_keys_can_be_sent(tmp_path):
    decomposed = unicodedata.normalize("NFD", "Zürich/café.jpg")
    names = [os.fsdecode(b"caf\xe9/\xff.jpg"), "two\nlines.jpg", " a\\b.jpg", decomposed]
    data = load_dataset(lay_out(tmp_path, dict.fromkeys(names, JPEG)))
    assert all(path.read_bytes() == JPEG for path in data.items.views["image"])
    assert tags_by_name(data) == {
        "caf\\udce9/\\udcff.jpg": ("caf\\udce9",),
        "two\nlines.jpg": (),
        " a\\b.jpg": (),
        "Zürich/café.jpg": ("Zürich",),
    }


def test_each_broken_file_or_link_fails_alone(tmp_path):
    lay_out(tmp_path, {"1.jpg": JPEG, "1.txt": b"caf\xe9", "empty.jpg": b""})
    (tmp_path / "unmounted").symlink_to("/no/such/disk")
    (tmp_path / "self").symlink_to("self")
    (tmp_path / "up").symlink_to(tmp_path.parent)
    os.mkfifo(tmp_path / "pipe.jpg")
    data = load_dataset(tmp_path)
    assert list(tags_by_name(data)) == ["1.jpg"]
    unreadable = {each.name.rpartition("/")[2] for each in data.skipped if each.is_unreadable}
    assert unreadable == {"1.txt", "empty.jpg", "unmounted", "self"}
    assert set(reasons(data)) == unreadable | {"up/", "pipe.jpg"}


def test_folders_that_all_link_to_each_other_are_walked_quickly(tmp_path):
    lay_out(tmp_path, {f"{n}/1.jpg": JPEG for n in range(12)})
    for n in range(12):
        for other in range(12):
            (tmp_path / f"{n}/to {other}").symlink_to(f"../{other}")
    assert len(load_dataset(tmp_path).items) <= 12 * 13


def test_an_unreadable_folder_covers_the_keys_of_its_items(tmp_path, monkeypatch):
    lay_out(tmp_path, {"a/1.jpg": JPEG, "ab/1.jpg": JPEG})
    inside, outside = load_dataset(tmp_path).items.keys

    def scandir(path, scandir=os.scandir):  # since permissions do not stop root
        if Path(path) == tmp_path / "a":
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    (skipped,) = load_dataset(tmp_path).skipped
    assert skipped.is_unreadable and inside.startswith(skipped.name)
    assert not outside.startswith(skipped.name)


def test_a_folder_without_items_says_what_it_has(tmp_path):
    with pytest.raises(InvalidInputError, match=r"(?s)holds no pictures.*1: not a picture"):
        load_dataset(lay_out(tmp_path, {"a.pdf": "%PDF-1.4"}))


def test_the_parts_of_a_folder_are_together_the_whole(tmp_path):
    files = {f"{n % 3}/{n}.jpg": JPEG for n in range(PART_ITEMS + 5)}
    lay_out(tmp_path, files | {"2/2.txt": "a cat", "0/a.pdf": "%PDF", "z/z.txt": "last"})
    whole, parts = load_dataset(tmp_path), list(stream_dataset(tmp_path))
    assert [(len(part.items), part.n_whole) for part in parts] == [
        (PART_ITEMS, len(files)),
        (5, len(files)),
    ]
    for read in (
        lambda data: data.items.keys,
        lambda data: data.items.tags,
        lambda data: data.items.views["text"],
        lambda data: data.skipped,
    ):
        assert read(parts[0]) + read(parts[1]) == read(whole)
    with pytest.raises(InvalidInputError, match="no split"):
        parts[0].train  # noqa: B018
