"""Libraries and data sets as the programs that make them leave them."""

import io
import json
import os
import tarfile
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_files import JPEG, lay_out, picture
from media_files import numbered_picture, write_video
from ndcmh import load_dataset
from ndcmh.errors import InvalidInputError

PHOTOS = {"a/1.jpg": JPEG, "b/2.jpg": JPEG}


def names(data, folder):
    return [key.removeprefix(f"{folder}/") for key in data.items.keys]


def skipped(data, folder):
    return {each.name.removeprefix(f"{folder}/") for each in data.skipped}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def parquet(shades, features=None, **columns):
    table = pa.table({"img": [{"bytes": picture(n), "path": None} for n in shades], **columns})
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(table.replace_schema_metadata(metadata), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "strays",
    [
        {"Photo Details.csv": "imgName,fileChecksum,favorite\n1.jpg,x,no\n"},
        {"exif.csv": "SourceFile,FileName,Make\na/1.jpg,1.jpg,Canon\n"},
        {"package.json": '{"name": "site", "images": ["small", "large"]}'},
        {"1_0512x0512.npy": npy(np.ones((4, 8))), "2_0512x0512.npy": npy(np.ones((4, 8)))},
        {"a/1.txt": "0 0.5 0.5 0.1 0.1\n", "b/2.txt": "1 0.5 0.5 0.25 1e-2\n0 0.1 0.1 0.1 0.1"},
        {"a/1.jpg_original": JPEG, "a/1.jpg~": JPEG, "a/1.jpg.tmp": JPEG, "done.flag": ""},
    ],
    ids=["iCloud", "ExifTool", "settings", "latents", "YOLO", "copies and markers"],
)
def test_other_files_neither_displace_the_pictures_nor_fail(tmp_path, strays):
    data = load_dataset(lay_out(tmp_path, PHOTOS | strays))

    assert (names(data, tmp_path), [*data.items.views]) == ([*PHOTOS], ["image"])
    assert skipped(data, tmp_path) == {*strays}
    assert not any(each.is_unreadable for each in data.skipped)


@pytest.mark.parametrize(
    ("given", "folders"),
    [
        ("DCIM", ["DCIM/100CANON", "DCIM/101CANON"]),
        ("", ["202401__", "202401_a", "100APPLE"]),
        ("", ["My.photoslibrary/originals/0", "My.photoslibrary/originals/F"]),
        ("My.photoslibrary", ["My.photoslibrary/originals/0", "My.photoslibrary/originals/F"]),
    ],
)
def test_folders_that_a_device_named_are_no_classes(tmp_path, given, folders):
    lay_out(tmp_path, {f"{folder}/1.jpg": JPEG for folder in folders})
    data = load_dataset(tmp_path / given)
    assert (len(data.items), data.classes) == (len(folders), ())


def test_a_live_photo_is_one_item_but_a_video_beside_its_poster_is_kept(tmp_path):
    lay_out(tmp_path, {"live.JPG": JPEG, "film.jpg": JPEG})
    frames = [numbered_picture(0)] * 3
    pairing = {"com.apple.quicktime.content.identifier": "0A1B"}
    for name in ("live.MOV", "alone.MOV"):
        options = {"movflags": "use_metadata_tags"}
        write_video(tmp_path / name, frames, options=options, metadata=pairing)
    write_video(tmp_path / "film.mov", frames)

    data = load_dataset(tmp_path)
    assert names(data, tmp_path) == ["alone.MOV", "film.jpg", "film.mov", "live.JPG"]
    assert skipped(data, tmp_path) == {"live.MOV"}


def test_one_picture_finds_its_caption_without_listing_its_folder(tmp_path, monkeypatch):
    caption = unicodedata.normalize("NFD", "IMG_café.TXT")
    lay_out(tmp_path, {"IMG_café.jpg": JPEG, caption: "a cup"})
    monkeypatch.delattr(os, "scandir")
    assert load_dataset(tmp_path / "IMG_café.jpg").items.views["text"] == ["a cup"]


@pytest.mark.parametrize(
    ("columns", "text"), [("prompt", "a"), ("transcription", "a"), ("prompt,caption", "b")]
)
def test_a_prompt_is_the_text_unless_there_is_a_caption(tmp_path, columns, text):
    lay_out(tmp_path, {"1.jpg": JPEG, "metadata.csv": f"file_name,{columns},x\n1.jpg,a,b\n"})
    assert load_dataset(tmp_path).items.views["text"] == [text]


@pytest.mark.parametrize("pattern", ["plain_text/{}-00000-of-00001.parquet", "en/{}/0000.parquet"])
def test_shards_are_found_in_the_folder_of_the_only_configuration(tmp_path, pattern):
    files = {pattern.format("train"): parquet([0, 50]), pattern.format("test"): parquet([100])}
    data = load_dataset(lay_out(tmp_path, files))
    assert (len(data.train), len(data.query)) == (2, 1)

    lay_out(tmp_path, {"other/train-00000-of-00001.parquet": parquet([0])})
    with pytest.raises(InvalidInputError, match="name one folder"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    "kind", [{"feature": {"names": ["a", "b", "c"]}}, [{"names": ["a", "b", "c"]}]]
)
def test_lists_of_class_numbers_take_the_names_that_the_file_records(tmp_path, kind):
    shard = parquet([0, 50, 100], {"labels": kind}, labels=[[0, 2], None, [1]])
    data = load_dataset(lay_out(tmp_path, {"train-0.parquet": shard}))
    assert data.items.tags == [("a", "c"), (), ("b",)]


def test_a_record_beside_shards_is_no_manifest(tmp_path):
    lay_out(tmp_path, {"1.jpg": JPEG, "tars/sizes.json": '{"0000.tar": 1}'})
    with tarfile.open(tmp_path / "tars/0000.tar", "w") as shard:
        shard.add(tmp_path / "1.jpg", "1.jpg")
    lay_out(tmp_path / "tables", {"part-0.parquet": parquet([0]), "sizes.json": '{"rows": 1}'})

    for folder in (tmp_path / "tars", tmp_path / "tables"):
        data = load_dataset(folder)
        assert (len(data.items), skipped(data, folder)) == (1, {"sizes.json"})


def test_numbered_parts_are_shards_and_not_views(tmp_path):
    rows = np.arange(32.0).reshape(4, 8)
    lay_out(tmp_path, {"part-00000.npy": npy(rows[:2]), "part-00001.npy": npy(rows[2:])})
    assert (load_dataset(tmp_path).items.views["image"] == rows).all()


def test_an_archive_is_refused_with_its_remedy(tmp_path):
    with pytest.raises(InvalidInputError, match="unpack it"):
        load_dataset(lay_out(tmp_path, {"photos.zip": b"PK\3\4\0"}) / "photos.zip")


def test_a_side_whose_metadata_name_no_files_is_refused_and_not_dropped(tmp_path):
    files = {
        "train/metadata.csv": "file_name,text\n1.jpg,a\n",
        "test/metadata.csv": "bild,text\n2.jpg,b\n",
    }
    with pytest.raises(InvalidInputError, match="same columns"):
        load_dataset(lay_out(tmp_path, files | {"train/1.jpg": JPEG, "test/2.jpg": JPEG}))


def test_labelled_features_beside_pictures_are_still_the_data_set(tmp_path):
    features = {"resnet.npy": npy(np.full((4, 8), 0.5)), "bert.npy": npy(np.full((4, 3), 2.0))}
    lay_out(tmp_path, PHOTOS | features | {"labels.npy": npy(np.array([1, 2, 1, 2]))})
    assert {*load_dataset(tmp_path).items.views} == {"resnet", "bert"}
