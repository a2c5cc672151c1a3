import json
import shutil
import subprocess

import pytest
from PIL import Image

from commands_in_process import run_command
from services import COMMAND


@pytest.fixture
def search(system, tmp_path, monkeypatch):
    monkeypatch.setenv("NDCMH_FOG", system.fog.address)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run_command("search", *arguments, "--json")


def hits_of(result):
    return [answer["hits"] for answer in json.loads(result.stdout)]


def test_a_picture_is_searched_by_its_contents_whatever_its_name(search, drawn):
    Image.open(drawn.query.views["image"][0]).convert("RGB").save("blue.jpg")
    names = ["blue.jfif", "blue.mp3", "blue.download", "./blue"]
    for name in names:
        shutil.copy("blue.jpg", name)

    expected, *others, as_word = hits_of(search("blue.jpg", *names, "blue"))

    assert others == [expected] * 4 and as_word != expected
    assert hits_of(search("--text", "blue.jfif")) == [as_word]


def test_bad_queries_fail_alone_and_are_all_listed(search, tmp_path):
    (tmp_path / "empty.jpg").touch()
    bad = ["absent.png", "zebra", "empty.jpg", "absent.npy", "absent.txt", "absent.wav"]

    result = subprocess.run(
        [*COMMAND, "search", "red", *bad, "blue", "--json"], capture_output=True, text=True
    )

    assert result.returncode == 1
    assert hits_of(result) == hits_of(search("red", "blue"))
    assert [result.stderr.count(f"error: {name!r}") for name in bad] == [1] * len(bad)


def test_the_words_that_were_ignored_are_named(search):
    result = search("rèd zeppelin circle")
    assert result.stderr.endswith("as unknown to the model: zeppelin\n")
    assert hits_of(result) == hits_of(search("red circles"))


def test_a_picture_query_finds_pictures_or_says_how(search, system, drawn):
    picture = drawn.query.views["image"][0]
    assert "--target image" in search(picture).stderr
    similar = search(picture, "--target", "image")
    assert not similar.stderr

    system.cloud.delete("default", "text", drawn.query.keys)

    assert hits_of(search(picture)) == hits_of(similar)
