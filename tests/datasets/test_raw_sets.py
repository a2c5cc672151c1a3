import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndcmh import load_dataset
from ndcmh.errors import InvalidInputError


def understood(data, root):
    """Return each item as (relative path, captions, labels)."""
    items = data.items
    return [
        (path.relative_to(root).as_posix(), text.splitlines(), {*np.array(data.classes)[flags]})
        for path, text, flags in zip(
            items.views["image"], items.views["text"], items.labels, strict=True
        )
    ]


@pytest.fixture
def load(tmp_path):
    def written_and_loaded(text, name="pairs.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(tmp_path / name, **options)

    return written_and_loaded


def write_table(path, header, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows])
    return path


def as_json_lines(folder, items):
    lines = (json.dumps({"image": p, "captions": c, "labels": sorted(k)}) for p, c, k in items)
    (folder / "pairs.jsonl").write_text("\n".join(lines))
    return folder / "pairs.jsonl"


def as_row_per_caption(folder, items):
    rows = [(p, caption, "|".join(k)) for p, captions, k in items for caption in captions]
    return write_table(folder / "pairs.csv", ["File Name", "Caption", "Class"], rows, ";")


def as_column_per_caption(folder, items):
    rows = [(p, ",".join(k), *captions) for p, captions, k in items]
    header = ["image", "labels", "caption 1", "caption 2", "caption 3"]
    return write_table(folder / "pairs.tsv", header, rows, "\t")


def as_data_frame(folder, items):
    rows = [(n, p, np.array(c), sorted(k)) for n, (p, c, k) in enumerate(items)]
    return write_table(folder / "pairs.csv", ["", "image", "sentences", "labels"], rows)


def as_karpathy(folder, items):
    images = [
        dict(zip(("filepath", "filename"), p.split("/"), strict=True))
        | {"sentences": [{"raw": caption} for caption in c], "labels": sorted(k)}
        for p, c, k in items
    ]
    (folder / "dataset.json").write_text(json.dumps({"images": images}))
    return folder / "dataset.json"


def as_coco(folder, items):
    names = sorted({name for _, _, labels in items for name in labels})
    images = [{"id": 90 - n, "file_name": path} for n, (path, _, _) in enumerate(items)]
    captions = [{"image_id": 90 - n, "caption": c} for n, i in enumerate(items) for c in i[1]]
    things = [
        {"image_id": 90 - n, "category_id": names.index(name)}
        for n, item in enumerate(items)
        for name in item[2]
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(names)]
    for kind, notes in (("instances", things), ("captions", captions)):
        document = {"images": images, "annotations": notes, "categories": categories}
        (folder / f"{kind}_val.json").write_text(json.dumps(document))
    return folder / "captions_val.json"


captions = st.text("ab ,;|\"'\\é中<", min_size=1, max_size=12).map(lambda t: " ".join(t.split()))
label_sets = st.sets(st.sampled_from(["cat", "hot dog", "7", "Zürich"]), min_size=1)
contents = st.lists(
    st.tuples(st.lists(captions.filter(bool), min_size=1, max_size=3), label_sets),
    min_size=1,
    max_size=6,
)
WRITERS = [
    as_json_lines,
    as_row_per_caption,
    as_column_per_caption,
    as_data_frame,
    as_karpathy,
    as_coco,
]


@given(contents)
@pytest.mark.parametrize("write", WRITERS)
def test_a_manifest_comes_back_as_it_was_written(tmp_path_factory, write, contents):
    folder = tmp_path_factory.mktemp("set")
    items = [(f"my pictures/{n}.jpg", *content) for n, content in enumerate(contents)]
    assert understood(load_dataset(write(folder, items)), folder) == items


@given(contents, st.sampled_from(["", "train/"]))
def test_a_folder_per_class_comes_back(tmp_path_factory, contents, top):
    folder = tmp_path_factory.mktemp("set")
    items = [(f"{top}{min(k)}/{n}.JPG", c, {min(k)}) for n, (c, k) in enumerate(contents)]
    for path, texts, _ in items:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
        (folder / path).with_suffix(".txt").write_text("\r\n".join(texts), "utf-8-sig")
    assert sorted(understood(load_dataset(folder), folder)) == sorted(items)


@given(st.lists(st.tuples(*[st.booleans()] * 3), min_size=1), st.sampled_from(" \t,"))
def test_a_label_list_comes_back(tmp_path_factory, flags, gap):
    path = tmp_path_factory.mktemp("set") / "list.txt"
    lines = [gap.join([f"a b/{n}.jpg", *map("{:d}".format, row)]) for n, row in enumerate(flags)]
    path.write_text("\n".join(lines))
    items = load_dataset(path).items
    np.testing.assert_array_equal(items.labels, flags)
    assert list(items.views["image"]) == [path.parent / f"a b/{n}.jpg" for n in range(len(flags))]


CLEAN = 'image,caption,label,split\nim/1.jpg,"a cat, asleep",1,train\nim/2.jpg,café,2,test\n'
RESAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "header case and spaces": CLEAN.replace("image,caption", " Image Path , CAPTION"),
    "blank rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "title": "Photo list,,,\nExported 2/1/2024\n\n" + CLEAN,
    "backslashes": CLEAN.replace("im/", ".\\im\\"),
    "exponents": CLEAN.replace(",1,", ",1.00E+00,"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("im/2", "image,caption,label,split\nim/2"),
    "semicolons": "sep=;\nimage;caption;label;split\nim/1.jpg;a cat, asleep;1,0;Train\n"
    "im/2.jpg;café;2,00;TEST\n",
    "tabs": "image\tcaption\tlabel\tsplit\nim/1.jpg\ta cat, asleep\t1.0\ttrain\n"
    "im/2.jpg\tcafé\t2\tval",
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_manifest_reads_as_the_clean_one(load, tmp_path, form):
    data = load(RESAVED[form])
    expected = [("im/1.jpg", ["a cat, asleep"], {"1"}), ("im/2.jpg", ["café"], {"2"})]
    assert (understood(data, tmp_path), data.sides.tolist()) == (expected, [0, 1])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(load, encoding):
    with pytest.raises(InvalidInputError, match="--encoding"):
        load(CLEAN.encode(encoding))
    assert load(CLEAN.encode(encoding), encoding=encoding).items.views["text"][1] == "café"


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("labels", "1 0 1", "0 1 0"),
        ("labels", "[1. 0. 1.]", "[0. 1. 0.]"),
        ("labels", '"[True, False, True]"', '"[False, True, False]"'),
        ("labels", "1;-1;1", "-1;1;-1"),
        ("labels", "0 2", "1"),
        ("labels", "['a' 'c']", "['b']"),
        ("label 1,label 2", "a,c", "b,NA"),
        ("label 1,label 2,label 3", "1,,1", ",1,"),
        ("label 1,label 2,label 3", "TRUE,FALSE,TRUE", "FALSE,TRUE,FALSE"),
    ],
)
def test_several_labels_read_alike_however_they_are_written(load, header, first, second):
    data = load(f"image,{header}\n1.jpg,{first}\n2.jpg,{second}\n")
    assert data.items.labels.tolist() == [[1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ('v,text\n"[0.5, -2]",a\n"[1e-3, 4]",b', "v"),
        ("v,text\n[ 0.5 -2. ],a\n[1.e-03 4.e+00],b", "v"),
        ("x;y;text\n0,5;-2;a\n0,001;4;b", "x,y"),
        ('{"v": [0.5, -2], "text": "a"}\n{"v": [0.001, 4], "text": "b"}', "v"),
    ],
)
def test_numbers_in_a_manifest_are_features_not_words(load, text, columns):
    views = load(text, views={"image": columns, "text": "text"}).items.views
    assert views["image"].tolist() == [[0.5, -2], [0.001, 4]]


def test_a_class_is_one_however_its_accents_are_composed(load):
    assert load("image,label\n1.jpg,caf\u00e9\n2.jpg,cafe\u0301").classes == ("café",)


def test_a_column_of_text_files_is_read_from_them(load, tmp_path):
    (tmp_path / "1.txt").write_text("one\ntwo\n")
    assert load("image,text\n1.jpg,1.txt\n2.jpg,").items.views["text"] == ["one\ntwo", ""]


@pytest.mark.parametrize("caption", ["[1]", "[...]", "[citation needed]", "NA", "12"])
def test_a_caption_that_looks_like_something_else_stays_as_it_is(load, caption):
    assert load(f"image,caption\n1.jpg,{caption}").items.views["text"] == [caption]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("image,caption\n", "has no items"),
        ("bild,titel\n1.jpg,a", "no header"),
        ("image,caption\n1.jpg,a cat, asleep", "line 2: 3 fields under a header of 2"),
        ('image,caption\n1.jpg,"a cat\n2.jpg,a dog', "line 2: a quote is unclosed"),
        ("image,caption\n1.jpg,a\n\n,b", "line 4: the column 'image' is empty"),
        ("image,caption\nhttp://example.invalid/1.jpg,a", "line 2: .* not the path of a local"),
        ("image,caption\n1.jpg,gone.txt", "line 2: .*gone.txt"),
        ("image,label,category\n1.jpg,a,b", "--labels COLUMN"),
        ("image,image\n1.jpg,2.jpg", "--view image=COLUMN"),
        ("image,split\n1.jpg,train\n2.jpg,holdout", "line 3: the split 'holdout'"),
        ("image,text,split\n1.jpg,a,train\n1.jpg,b,test", "line 3: .*1.jpg is in two splits"),
        ("id,image\n7,1.jpg\n7.0,2.jpg", "line 3: '7' is also on line 2, with another image"),
        ('{"image": "1.jpg"}\n{"image": ', "line 2: bad JSON"),
        ('{"image": "1.jpg", "label": 1}\n{"image": "2.jpg", "label": {"a": 1}}', "line 2: "),
        ('{"image": [1, 2]}\n{"image": [1]}', "line 2: 'image' has 1 numbers, not 2"),
        ("1.jpg 0 1\n2.jpg 1", "line 2: expected 2 labels"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_names_the_line_and_the_cause(load, text, message):
    with pytest.raises(InvalidInputError, match=f"pairs.csv.*{message}"):
        load(text)


def test_two_manifests_that_each_have_a_1_jpg_give_different_keys(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "pairs.csv").write_text("image,caption\n1.jpg,a cat")
    (tmp_path / "link").symlink_to("a")
    a, b, link = (load_dataset(tmp_path / folder).items.keys for folder in ("a", "b", "link"))
    assert link == a != b


def test_a_link_back_up_a_folder_repeats_no_item(tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/1.jpg").touch()
    (tmp_path / "cat/up").symlink_to(tmp_path)
    assert load_dataset(tmp_path).items.keys == [str(tmp_path / "cat/1.jpg")]
