"""The layouts that data sets are published in: Hugging Face's, WebDataset and Flickr's."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_files import JPEG, WAV, lay_out, picture
from ndcmh import load_dataset
from ndcmh.datasets.inspection import inspect
from ndcmh.datasets.load import stream_dataset
from ndcmh.datasets.source import PART_ITEMS
from ndcmh.errors import InvalidInputError


def assert_parts_make_the_whole(path, n_parts):
    whole, parts = load_dataset(path), list(stream_dataset(path))
    assert len(parts) == n_parts
    assert sorted(each for part in parts for each in part.skipped) == sorted(whole.skipped)

    def rows(items):
        return list(zip(items.keys, items.tags, *items.views.values(), strict=True))

    assert sorted(row for part in parts for row in rows(part.items)) == sorted(rows(whole.items))


@pytest.mark.parametrize("top", ["", "data/"])
def test_a_hugging_face_folder_has_its_captions_labels_and_split(tmp_path, top):
    files = {
        "train/metadata.jsonl": json.dumps({"file_name": "1.jpg", "text": "a cat", "label": "cat"}),
        "test/metadata.csv": "file_name,text,label\n1.jpg,a dog,dog",
        "train/1.jpg": JPEG,
        "test/1.jpg": JPEG,
        "test/unlisted.jpg": JPEG,
    }
    data = load_dataset(lay_out(tmp_path, {top + name: each for name, each in files.items()}))
    assert (data.train.views["text"], data.query.tags) == (["a cat"], [("dog",)])
    assert list(data.query.views["image"]) == [tmp_path / top / "test/1.jpg"]
    assert [name for name, _ in data.skipped] == [f"{tmp_path}/{top}test/unlisted.jpg"]


def write_hub_parquet(path, pictures, labels):
    features = {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    table = pa.table({"image": [{"bytes": each, "path": "1.jpg"} for each in pictures]})
    table = table.append_column("label", pa.array(labels))
    path.parent.mkdir(exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path)


def test_parquet_shards_give_their_pictures_bytes_and_named_classes(tmp_path):
    pictures = [picture(50 * n) for n in range(4)]
    write_hub_parquet(tmp_path / "data/train-00000-of-00002.parquet", pictures[:2], [0, 1])
    write_hub_parquet(tmp_path / "data/train-00001-of-00002.parquet", [pictures[2], None], [1, 0])
    write_hub_parquet(tmp_path / "data/test-00000-of-00001.parquet", pictures[3:], [-1])
    data = load_dataset(tmp_path)
    assert list(data.train.views["image"]) == [*pictures[:3], b""]
    assert data.items.tags == [("cat",), ("dog",), ("dog",), ("cat",), ()]
    assert list(inspect(data)["views"]["image"]["unreadable"]) == [data.items.keys[3]]
    assert_parts_make_the_whole(tmp_path, 3)


def test_an_item_s_rows_may_run_on_from_one_shard_into_the_next(tmp_path):
    for n, caption in enumerate(["a cat", "asleep"]):
        table = pa.table({"image": ["1.jpg"], "caption": [caption]})
        pq.write_table(table, tmp_path / f"part-{n}.parquet")
    assert load_dataset(tmp_path).items.views["text"] == ["a cat\nasleep"]
    assert_parts_make_the_whole(tmp_path, 1)


def test_shards_that_each_number_their_pictures_are_refused_until_the_ids_are_dropped(tmp_path):
    for n in range(2):
        pq.write_table(pa.table({"id": [0], "jpg": [picture(99 * n)]}), tmp_path / f"{n}.parquet")
    for read in (load_dataset, lambda path: list(stream_dataset(path))):
        with pytest.raises(InvalidInputError, match=r"'0' is the id of items in two shards.*ids="):
            read(tmp_path)
    assert len(load_dataset(tmp_path, ids="").items) == 2


def write_tar(path, files):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, contents in files.items():
            data = contents.encode() if isinstance(contents, str) else contents
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_sample_of_web_dataset_has_its_picture_captions_and_label(tmp_path, suffix):
    files = {
        "./a/1.jpg": picture(10),
        "./a/1.json": json.dumps({"caption": "outranked", "url": "x", "label": "cat"}),
        "./a/1.txt": "a cat",
        "./a/2.cls": "7\n",
        "./a/2.json": json.dumps({"caption": "a dog"}),
        "./a/2.png": picture(20, "PNG"),
    }
    path = write_tar(tmp_path / f"shard{suffix}", files)
    data = load_dataset(path)
    assert list(data.items.views["image"]) == [picture(10), picture(20, "PNG")]
    assert (data.items.views["text"], data.items.tags) == (["a cat", "a dog"], [("cat",), ("7",)])
    assert (data.items.keys, data.skipped) == ([f"{path}#a/1", f"{path}#a/2"], [])


def test_what_a_tar_file_holds_beside_whole_samples_is_named(tmp_path):
    files = {"._1.jpg": JPEG, "1.jpg": JPEG, "1.mask.png": JPEG, "1.npy": "x", "2.txt": "lost"}
    files |= {"3.jpg": JPEG, "3.json": "{", "3.wav": WAV, "1.txt": "late", "4.jpg": JPEG}
    data = load_dataset(write_tar(tmp_path / "0.tar", files))
    assert [key.partition("#")[2] for key in data.items.keys] == ["1", "3", "4"]
    names = {name.partition("#")[2] for name, _ in data.skipped}
    assert names == {"._1.jpg", "1.mask.png", "1.npy", "2", "3.json", "3.*", "1.txt"}


@pytest.mark.parametrize("cut", [100, 700])
def test_a_shard_that_is_cut_short_loses_only_its_last_samples_and_says_so(tmp_path, cut):
    path = write_tar(tmp_path / "0.tar", {f"{n}.jpg": JPEG for n in range(4)})
    with tarfile.open(path) as archive:
        path.write_bytes(path.read_bytes()[: archive.getmember("3.jpg").offset + cut])
    data = load_dataset(path)
    assert list(data.items.views["image"]) in ([JPEG] * 2, [JPEG] * 3)
    (skipped,) = data.skipped
    assert skipped.is_unreadable and skipped.name == str(path)


def test_the_shards_of_img2dataset_stream_in_parts(tmp_path):
    write_tar(tmp_path / "00000.tar", {"0.jpg": JPEG, "0.txt": "a cat", "1.txt": "lost"})
    write_tar(tmp_path / "00001.tar", {f"{n}.jpg": b"x" for n in range(PART_ITEMS + 1)})
    pq.write_table(pa.table({"caption": ["a cat"], "key": ["0"]}), tmp_path / "00000.parquet")
    lay_out(tmp_path, {"00000_stats.json": "{}", "teaser.jpg": JPEG, "00002.tar": "not an archive"})
    data = load_dataset(tmp_path)
    assert (len(data.items), data.items.views["text"][:2]) == (PART_ITEMS + 2, ["a cat", ""])
    assert [each.name for each in data.skipped if each.is_unreadable] == [f"{tmp_path}/00002.tar"]
    assert_parts_make_the_whole(tmp_path, 3)


def test_an_archive_among_pictures_displaces_none(tmp_path):
    write_tar(tmp_path / "backup.tar", {"old.jpg": JPEG})
    data = load_dataset(lay_out(tmp_path, {"1.jpg": JPEG}))
    assert (data.items.keys, len(data.skipped)) == ([f"{tmp_path}/1.jpg"], 1)


@pytest.mark.parametrize(
    ("name", "pictures", "text"),
    [
        ("Flickr8k.token.txt", "Flicker8k_Dataset", '1.jpg#0\t" A cat\n1.jpg#1\tasleep , 2\n'),
        ("results_20130124.token", "flickr30k-images", '1.jpg#0\t" A cat\r\n1.jpg#1\tasleep , 2'),
        ("captions.txt", "Images", 'image,caption\n1.jpg,""" A cat"\n1.jpg,"asleep , 2"\n'),
        (
            "results.csv",
            "flickr30k_images",
            'image_name| comment_number| comment\n1.jpg| 0| " A cat\n1.jpg| 1   asleep , 2\n',
        ),
    ],
)
def test_flickr_s_caption_files_find_their_pictures(tmp_path, name, pictures, text):
    lay_out(tmp_path, {name: text, f"{pictures}/1.jpg": JPEG})
    for path in (tmp_path, tmp_path / name):
        data = load_dataset(path)
        assert list(data.items.views["image"]) == [tmp_path / pictures / "1.jpg"]
        assert (data.items.views["text"], data.skipped) == (['" A cat\nasleep , 2'], [])


def test_flickr8k_has_the_split_of_its_lists(tmp_path):
    files = {
        "Flickr8k.token.txt": "".join(f"{n}.jpg#0\tcaption {n}\n" for n in range(3)),
        "Flickr8k.lemma.token.txt": "0.jpg#0\tlemma\n",
        "Flickr_8k.trainImages.txt": "0.jpg\n",
        "Flickr_8k.testImages.txt": "1.jpg\n",
    }
    data = load_dataset(lay_out(tmp_path, files))
    assert data.query.views["text"] == ["caption 1"]
    assert data.notes == ["1 pictures in no list of the split are training items"]
    assert [name for name, _ in data.skipped] == [f"{tmp_path}/Flickr8k.lemma.token.txt"]
