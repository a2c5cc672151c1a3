"""`items get` and `items delete` take names as `index` took them."""

import json
import unicodedata

import numpy as np
import pytest

from commands_in_process import run_command
from ndcmh import Client
from services import cloud_server

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Stores keys in a new collection "c", and returns a function that lists those left."""
    with cloud_server(tmp_path / "cloud") as server, Client(server.address) as cloud:
        monkeypatch.setenv("NDCMH_CLOUD", server.address)
        monkeypatch.chdir(tmp_path)
        cloud.create_collection("c", 8)

        def stored(*keys):
            cloud.upsert("c", "image", list(map(str, keys)), np.zeros((len(keys), 1), np.uint8))
            return lambda: {key for page in cloud.export("c", "image") for key in page.keys}

        yield stored


def got(*names):
    lines = run_command("items", "get", "c", "image", *names).stdout.splitlines()
    return sorted(json.loads(line)["key"] for line in lines)


def test_a_file_is_found_by_any_path_to_it(store, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "shortcut").symlink_to("photos")
    (tmp_path / "photos" / "linked").symlink_to(tmp_path / "elsewhere")
    plain, linked = str(tmp_path / "photos/a.jpg"), str(tmp_path / "photos/linked/b.jpg")
    store(plain, linked)

    for name in (
        plain,
        "photos/a.jpg",
        "./photos//a.jpg",
        "shortcut/a.jpg",
        "cloud/../photos/a.jpg",
    ):
        assert got(name) == [plain]
    assert got("photos/linked/b.jpg") == got("shortcut/linked/b.jpg") == [linked]


def test_unicode_forms_do_not_matter_unless_both_are_keys(store, tmp_path):
    mixed = str(tmp_path / COMPOSED / f"{DECOMPOSED}.jpg")
    store(mixed, f"a {DECOMPOSED}", f"b {COMPOSED}", f"b {DECOMPOSED}")

    assert got(f"{DECOMPOSED}/{COMPOSED}.jpg") == [mixed]
    assert got(f"a {COMPOSED}") == [f"a {DECOMPOSED}"]
    assert got(f"b {COMPOSED}") == [f"b {COMPOSED}"]


def test_a_name_that_is_a_key_deletes_no_file_of_that_name(store, tmp_path):
    left = store("a.jpg", tmp_path / "a.jpg")

    run_command("items", "delete", "c", "a.jpg")

    assert left() == {str(tmp_path / "a.jpg")}


def test_what_is_not_there_is_named(store, tmp_path):
    left = store(tmp_path / "a.jpg", "b")

    read = run_command("items", "get", "c", "image", "b", "typo.jpg")
    deleted = run_command("items", "delete", "c", "a.jpg", "typo.jpg")
    numbers = run_command("items", "delete", "c", 7)

    assert read.stderr == deleted.stderr == "Not in 'c': typo.jpg\n"
    assert deleted.stdout == "Deleted 1 code\n" and left() == {"b"}
    assert "Not in 'c': 7" in numbers.stderr and "--ids" in numbers.stderr
    assert run_command("items", "get", "c", "image", 7, "--ids").stderr == "Not in 'c': 7\n"


def test_a_folder_is_deleted_only_when_asked(store, tmp_path):
    (tmp_path / "photos").mkdir()
    others = {str(tmp_path / "photos 2/a.jpg"), "photos.jpg"}
    left = store(tmp_path / "photos/a.jpg", tmp_path / "photos/2020/b.jpg", *others)

    assert "--recursive" in run_command("items", "delete", "c", "photos").stderr
    assert len(left()) == 4
    run_command("items", "delete", "c", "photos/", "--recursive")
    assert left() == others
