"""The commands that page, filter, edit and save hits."""

import json
import os
import shutil
import time
from datetime import datetime

import pytest
from PIL import Image

from commands_in_process import run_command
from media_files import number_in, numbered_picture, write_video
from ndcmh import HashModel, NdcmhError, Payload
from ndcmh_cli.filters import period_of


def ndcmh(*arguments, stdin=None):
    return run_command(*arguments, stdin=stdin).stdout


def hits(*arguments):
    return json.loads(ndcmh(*arguments, "--json"))[0]["hits"]


def keys(*arguments):
    return [hit["key"] for hit in hits(*arguments)]


@pytest.fixture(autouse=True)
def addresses(system, monkeypatch):
    monkeypatch.setenv("NDCMH_CLOUD", system.server.address)
    monkeypatch.setenv("NDCMH_FOG", system.fog.address)


def test_hits_are_paged_and_shown_with_scores_tags_and_a_videos_time(system, drawn, monkeypatch):
    frame = "holiday.mp4#t=75.5"
    system.edge.index([frame], drawn.query.views["image"][:1], tags=[["sea", "2026"]])
    expected = system.edge.search("red circles", 6)[0]

    found = hits("search", "red circles", "-k", 4, "--offset", 2)
    assert [hit["key"] for hit in found] == expected.keys[2:]
    assert [hit["score"] for hit in found] == pytest.approx(expected.scores[2:], abs=1e-4)
    (hit,) = hits("search", "red circles", "--tag", "sea")
    assert (hit["time_s"], hit["tags"]) == (75.5, ["2026", "sea"])
    printed = ndcmh("search", "red circles", "--tag", "sea")
    assert f"{hit['score']:.3f}" in printed and f"{frame}  at 1:15  [2026, sea]" in printed

    for margin in (-0.01, 0.01):
        weak_score = float(expected.scores[0]) + margin
        monkeypatch.setattr(HashModel, "weak_score", lambda *_, score=weak_score: score)
        assert ("Nothing matches well" in ndcmh("search", "red circles")) == (margin > 0)


def test_more_like_a_stored_item_leaves_it_out_unless_asked(system, drawn):
    key = drawn.query.keys[0]
    for command in (["search"], ["items", "search", "default", "image"]):
        everything = keys(*command, "--like", key, "--with-itself", "-k", 1000)
        assert key in everything[:5]
        assert keys(*command, "--like", key, "-k", 1000) == [k for k in everything if k != key]
        with pytest.raises(NdcmhError, match=r"absent\.jpg"):
            ndcmh(*command, "--like", "absent.jpg")


def test_items_are_edited_filtered_copied_and_deleted_by_their_fields():
    noon, now = datetime(2026, 6, 30, 12).timestamp(), time.time()
    rows = [
        {"key": "june", "code": "00", "fields": {"size": 1.5, "time": noon}},
        {"key": "now", "code": "01", "fields": {"size": 30.0, "time": now}},
        {"key": "never", "code": "03"},
    ]
    ndcmh("collections", "create", "c", "--bits", 8)
    ndcmh("items", "upsert", "c", "m", "-", stdin="\n".join(map(json.dumps, rows)))

    def exported(*options):
        lines = ndcmh("items", "export", "c", "m", *options).splitlines()
        return {row["key"]: row for row in map(json.loads, lines)}

    assert exported() == {row["key"]: row for row in rows}
    for options, expected in (
        (["--since", "2026-06-30", "--until", "2026-06"], ["june"]),
        (["--until", "2026-06-30T11:59"], []),
        (["--since", "1h"], ["now"]),
        (["--range", "size=1.5.."], ["june", "now"]),
        (["--range", "size=-2..30", "--range", "size=..29"], ["june"]),
    ):
        assert keys("items", "search", "c", "m", "00", *options) == expected
        assert sorted(exported(*options)) == expected

    change = ["--add-tag", "old", "--remove-field", "size", "--metadata", '{"stars": 5}']
    assert ndcmh("items", "edit", "c", "--range", "size=..2", *change) == "Edited 1 code\n"
    ndcmh("items", "edit", "c", "never", "--time", "2026-06-30T12:00", "--field", "size=7")
    assert exported("--tag", "old")["june"] == rows[0] | {
        "fields": {"time": noon},
        "tags": ["old"],
        "metadata": {"stars": 5},
    }
    assert exported()["never"]["fields"] == {"size": 7, "time": noon}
    for refused in ([], ["now", "--tag", "old"], ["--range", "size=.."], ["--since", "soon"]):
        with pytest.raises(NdcmhError, match=r"--range|--since"):
            ndcmh("items", "delete", "c", *refused)
    assert ndcmh("items", "delete", "c", "--until", "2026-06-30") == "Deleted 2 codes\n"
    assert list(exported()) == ["now"]


def test_a_period_ends_just_before_the_next_begins():
    for text, following in (("2024", "2025"), ("2024-02", "2024-03"), ("2024-12-31", "2025")):
        assert 0 < period_of(following, "")[0] - period_of(text, "")[1] < 1e-6


def test_a_local_file_is_saved_only_if_it_is_the_one_that_was_indexed(system, drawn, tmp_path):
    picture, private = drawn.query.views["image"][:2]
    own, changed = (shutil.copy(picture, tmp_path / name) for name in ("my own.jpg", "changed.jpg"))
    os.mkfifo(pipe := tmp_path / "pipe.jpg")
    payloads = [Payload(uri=path.as_uri()) for path in (own, changed, private, pipe)]
    system.edge.index(list("abcd"), [picture] * 4, payloads=payloads, tags=["linked"] * 4)
    changed.write_bytes(private.read_bytes())

    saving = run_command("search", "red", "--tag", "linked", "--save", tmp_path / "hits")

    (saved,) = (tmp_path / "hits").iterdir()
    assert (saved.suffix, saved.read_bytes()) == (".jpg", picture.read_bytes())
    assert "Saved 1 of 4 hits" in saving.stderr


def test_a_videos_hit_is_saved_as_its_frame(system, tmp_path):
    video = write_video(tmp_path / "my #1.mp4", [numbered_picture(n) for n in range(12)], rate=2)
    assert not system.edge.index(["film"], [video], tags=["film"]).errors

    found = hits("search", "red", "--tag", "film", "--save", tmp_path / "hits")

    saved = sorted((tmp_path / "hits").glob("*.jpg"))
    assert [number_in(Image.open(file)) for file in saved] == [2 * hit["time_s"] for hit in found]
    assert len(saved) > 1


def test_saved_hits_are_numbered_as_they_are_listed(system, drawn, tmp_path):
    pictures = drawn.query.views["image"][:3]
    system.edge.index(list("abc"), pictures, tags=["kept"] * 3, store_items=True)
    ndcmh("search", "red", "--tag", "kept", "--offset", 2, "--save", tmp_path / "hits")
    (saved,) = (tmp_path / "hits").iterdir()
    assert saved.stem == "1-003"
    with pytest.raises(NdcmhError, match="is a file"):
        ndcmh("search", "red", "--save", saved)


def test_a_range_that_finds_nothing_says_that_items_may_lack_the_field():
    assert "lacks a field" in run_command("search", "red", "--range", "size=1..").stderr
    assert "lacks a field" not in run_command("search", "red", "--tag", "absent").stderr


def test_an_empty_variable_in_a_filter_deletes_nothing(system):
    before = system.cloud.count("default", "image")
    with pytest.raises(NdcmhError, match="empty tag"):
        ndcmh("items", "delete", "default", "--not-tag", "")
    assert system.cloud.count("default", "image") == before
