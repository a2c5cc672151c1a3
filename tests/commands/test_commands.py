"""A user's way from a manifest to hits, through the real commands."""

import json
import os
import signal
import socket
from subprocess import PIPE, Popen
from types import SimpleNamespace

import psutil
import pytest

from commands_in_process import run_command
from faults import command, is_running
from ndcmh import NDCMH, NdcmhError
from ndcmh.core import limits
from ndcmh_cli import jsonl
from services import COMMAND, cloud_server, fog_server, free_address, process


def ndcmh(*arguments, stdin=None):
    """Run a command in this process, and return what it printed."""
    return run_command(*arguments, stdin=stdin).stdout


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


def test_from_a_manifest_to_hits_with_real_processes_and_none_left(
    tmp_path, drawn_manifest, drawn, drawn_model
):
    drawn_model.save(tmp_path / "model")
    cloud, fog = free_address(), free_address()
    start_fog = [*COMMAND, "fog", "--cloud", cloud, "--listen", fog]
    with Popen(start_fog, stdout=PIPE, stderr=PIPE, text=True, start_new_session=True) as node:
        try:
            assert "Waiting" in node.stderr.readline()
            with process("serve", "--data-dir", tmp_path / "cloud", "--listen", cloud):
                assert fog in node.stdout.readline()
                ndcmh(
                    "models", "publish", tmp_path / "model", "--collection", "c", "--cloud", cloud
                )
                indexed = ndcmh("index", drawn_manifest, "--fog", fog)
                queries = "green boxes", drawn.query.views["image"][0]
                found = json.loads(ndcmh("search", *queries, "-k", 3, "--fog", fog, "--json"))
                children = psutil.Process(node.pid).children(recursive=True)
        finally:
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

    assert "2 new" in ndcmh("items", "upsert", "live", "m", file)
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


def test_a_bad_line_is_named_and_nothing_is_written(system, monkeypatch):
    monkeypatch.setattr(jsonl, "BATCH_CHARACTERS", 60)
    ndcmh("collections", "create", "c", "--bits", 16)
    good = '{"id": "18446744073709551615", "code": "00ff"}\n\n' * 3
    for line, cause in (
        ('{"id": 8}', "hexadecimal"),
        ('{"id": 8, "code": "00ff00"}', "16-bit"),
        ('{"id": 1.5, "code": "00ff"}', "whole number"),
        ('{"key": 8, "code": "00ff"}', "is a string"),
        ('{"id": 8, "code": "00ff", "tag": ["a"]}', "'tag' is not one of"),
        ('{"id": 8, "code": "00ff", "text": "a", "base64": "/w=="}', "not both"),
        ("[8]", "an object"),
        ('{"id": 8,', "bad JSON"),
    ):
        with pytest.raises(NdcmhError, match=f"line 7: .*{cause}"):
            ndcmh("items", "upsert", "c", "m", "-", stdin=f"{good}{line}\n{good}")
    assert json.loads(ndcmh("collections", "list", "--json"))[0]["counts"] == {}
    assert ndcmh("items", "upsert", "c", "m", "-", stdin=good) == "Stored 3 items: 1 new\n"


def test_no_file_is_replaced_unasked(system, tmp_path):
    ndcmh("models", "publish", system.model, "--collection", "photos")
    (precious := tmp_path / "precious").write_text("mine")
    for arguments in (("backup", precious), ("models", "fetch", "photos", "--out", precious)):
        with pytest.raises(NdcmhError, match="--overwrite"):
            ndcmh(*arguments)
    with pytest.raises(NdcmhError, match="not empty"):
        ndcmh("search", "red circles", "--save", tmp_path)
    assert precious.read_text() == "mine"
    ndcmh("models", "fetch", "photos", "--out", precious, "--overwrite")
    assert precious.read_bytes() == system.model.read_bytes()


def test_queries_asked_together_get_the_hits_that_they_get_alone(
    system, drawn_manifest, drawn, monkeypatch
):
    ndcmh("models", "publish", system.model, "--collection", "photos")
    ndcmh("index", drawn_manifest, "--rows", "query")
    queries = ["red circles", "blue squares", "green boxes", *drawn.query.views["image"][:2], "red"]
    alone = [json.loads(ndcmh("search", query, "--json"))[0] for query in queries]
    monkeypatch.setattr(limits, "RAW_ITEMS", limits.RAW_ITEMS._replace(most=2))

    assert json.loads(ndcmh("search", *queries, "--json")) == alone
    with pytest.raises(NdcmhError, match="'xyzzy'"):
        ndcmh("search", "red circles", "xyzzy")


def test_one_command_rolls_out_and_says_how_to_go_back(system, tmp_path, drawn_manifest, drawn):
    assert (
        ndcmh("models", "publish", system.model, "--collection", "photos").strip() == system.version
    )
    ndcmh("index", drawn_manifest, "--rows", "query", "--keep", "codes")
    ndcmh("collections", "alias", "live", "photos")
    NDCMH(16, random_state=5).fit(drawn.query.views, drawn.query.labels).save(tmp_path / "new")
    with pytest.raises(NdcmhError, match="--data"):
        ndcmh("rollout", "photos", "--model", tmp_path / "new")

    printed = ndcmh("rollout", "photos", "--model", tmp_path / "new", "--data", drawn_manifest)

    assert system.version not in printed and "5 hits" in ndcmh(
        "search", "red circles", "-k", 5, "--collection", "live"
    )
    assert system.version not in ndcmh("collections", "describe", "live")
    assert system.version in ndcmh(*printed.rpartition("To go back: ndcmh ")[2].split())
    ndcmh("models", "fetch", "live", "--out", tmp_path / "fetched")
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


def test_mistakes_are_named(tmp_path):
    (model := tmp_path / "model").write_bytes(b"not a model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve = ("serve", "--data-dir", tmp_path, "--listen")
        for arguments, cause in (
            ((*serve, f"127.0.0.1:{taken.getsockname()[1]}"), "already in use"),
            ((*serve, "50051"), "HOST:PORT"),
            (("index", tmp_path / "absent.csv"), "does not exist"),
            (("collections", "create", "c"), "--bits"),
            (("models", "publish", model), "not an ndcmh model"),
            (
                ("restore", model, "--data-dir", tmp_path / "new"),
                "not a file that `ndcmh backup` wrote",
            ),
        ):
            with pytest.raises(NdcmhError, match=cause):
                ndcmh(*arguments)


def test_an_error_is_one_line_and_no_traceback(tmp_path):
    for arguments, cause in (
        (("search", "a cat", "--fog", "50061"), "HOST:PORT"),
        (("collections", "list", "--token-file", tmp_path / "absent"), "absent: No such file"),
    ):
        done = command(*arguments)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1) and cause in done.stderr
