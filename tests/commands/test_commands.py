"""A user's way from a manifest to hits, through the real commands."""

import json
import os
import signal
import socket
from types import SimpleNamespace

import psutil
import pytest
from typer.testing import CliRunner

from faults import command, is_running
from ndcmh import NdcmhError
from ndcmh_cli.main import app
from services import cloud_server, fog_server, free_address, process


def ndcmh(*arguments):
    """Run a command in this process, and return what it printed."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    finally:
        signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def system(tmp_path, monkeypatch, drawn_model):
    with cloud_server(tmp_path / "cloud") as cloud, fog_server(cloud.address) as fog:
        for name, value in {
            "NDCMH_CLOUD": cloud.address,
            "NDCMH_FOG": fog.address,
            "XDG_CACHE_HOME": tmp_path,
        }.items():
            monkeypatch.setenv(name, str(value))
        drawn_model.save(tmp_path / "model")
        yield SimpleNamespace(model=tmp_path / "model", version=drawn_model.model_.version)


def test_from_a_manifest_to_hits_with_real_processes_and_none_left(tmp_path, drawn_manifest, drawn):
    cloud, fog = free_address(), free_address()
    with process("serve", "--data-dir", tmp_path / "cloud", "--listen", cloud, "--shards", 2):
        ndcmh("train", drawn_manifest, "--out", tmp_path / "model", "--publish", cloud)
        with process("fog", "--cloud", cloud, "--listen", fog, start_new_session=True) as node:
            indexed = ndcmh("index", drawn_manifest, "--fog", fog)
            photo = drawn.query.views["image"][0]
            found = json.loads(
                ndcmh("search", "green boxes", photo, "-k", 3, "--fog", fog, "--json")
            )
            children = psutil.Process(node.pid).children(recursive=True)

            os.killpg(node.pid, signal.SIGINT)  # as Ctrl-C does

            assert node.wait(60) == 0
    assert "480 new" in indexed
    for hit in found[0]["hits"]:
        assert "green" in drawn.items.views["text"][drawn.items.keys.index(hit["key"])]
    assert ["red" in hit["text"] for hit in found[1]["hits"]] == [True] * 3
    assert len(children) > 3 and not [child for child in children if is_running(child.pid)]


def test_items_go_out_and_come_back_as_json_lines(system, tmp_path):
    rows = [
        {"id": 7, "code": "00ff", "tags": ["a"], "base64": "/w==", "metadata": {"n": 1}},
        {"key": "x\x1b[2J", "code": "0001", "text": "hello", "uri": "s3://bucket/x"},
    ]
    (file := tmp_path / "items.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    ndcmh("collections", "create", "c", "--bits", 16)
    ndcmh("collections", "alias", "live", "c")

    assert "2 were new" in ndcmh("items", "upsert", "live", "m", file)
    assert list(map(json.loads, ndcmh("items", "export", "c", "m").splitlines())) == rows
    assert json.loads(ndcmh("items", "get", "c", "m", 7, "--ids")) == rows[0]
    assert ndcmh("items", "count", "c", "m", "--not-tag", "a") == "1\n"
    table = ndcmh("items", "search", "c", "m", "0000", "--radius", 1)
    assert "hello" in table and "\x1b" not in table
    ndcmh("backup", tmp_path / "backup")
    assert "Deleted 1" in ndcmh("items", "delete", "c", 7, "--ids")
    assert json.loads(ndcmh("collections", "list", "--json"))[0]["counts"] == {"m": 1}
    assert "Restored 3 writes" in ndcmh(
        "restore", tmp_path / "backup", "--data-dir", tmp_path / "new"
    )

    file.write_text(json.dumps(rows[0]) + '\n{"id": 8}\n')
    with pytest.raises(NdcmhError, match="line 2"):
        ndcmh("items", "upsert", "c", "m", file)
    assert ndcmh("items", "count", "c", "m") == "1\n"


def test_one_command_rolls_out_and_says_how_to_go_back(system, tmp_path, drawn_manifest):
    assert (
        ndcmh("models", "publish", system.model, "--collection", "photos").strip() == system.version
    )
    ndcmh("index", drawn_manifest, "--rows", "query")
    ndcmh("train", drawn_manifest, "--out", tmp_path / "new", "--seed", 5)
    with pytest.raises(NdcmhError, match="--data"):
        ndcmh("rollout", "photos", "--model", tmp_path / "new")

    printed = ndcmh("rollout", "photos", "--model", tmp_path / "new", "--data", drawn_manifest)

    assert system.version not in printed and "5 hits" in ndcmh("search", "red circles", "-k", 5)
    assert system.version in ndcmh(*printed.rpartition("To go back: ndcmh ")[2].split())
    ndcmh("models", "fetch", "photos", "--out", tmp_path / "fetched")
    assert (tmp_path / "fetched").read_bytes() == system.model.read_bytes()


def test_stored_pictures_can_be_saved_and_failures_are_listed(system, tmp_path, drawn):
    (folder := tmp_path / "photos" / "red").mkdir(parents=True)
    picture = drawn.query.views["image"][0].read_bytes()
    (folder / "good.jpg").write_bytes(picture)
    (folder / "broken.jpg").write_bytes(picture[:200])
    ndcmh("models", "publish", system.model, "--collection", "photos")

    printed = ndcmh("index", folder.parent, "--keep", "items")
    ndcmh("search", "red circles", "--tag", "red", "--save", tmp_path / "hits")

    assert "broken.jpg" in printed and "1 new, 0 replaced, 1 failed" in printed
    assert (tmp_path / "hits" / "1-001.jpg").read_bytes() == picture


def test_mistakes_get_a_message_and_no_traceback(tmp_path):
    (tmp_path / "model").write_bytes(b"not a model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in (
            (
                (
                    "serve",
                    "--data-dir",
                    tmp_path,
                    "--listen",
                    f"127.0.0.1:{taken.getsockname()[1]}",
                ),
                "already in use",
            ),
            (("serve", "--data-dir", tmp_path, "--listen", "50051"), "HOST:PORT"),
            (("search", "a cat", "--fog", free_address()), "cannot reach"),
            (("index", tmp_path / "absent.csv"), "does not exist"),
            (("models", "publish", tmp_path / "model"), "not an ndcmh model"),
            (("restore", tmp_path / "model", "--data-dir", tmp_path / "new"), "not a database"),
        ):
            done = command(*arguments)
            assert (done.returncode, done.stderr.count("\n")) == (1, 1) and cause in done.stderr
