"""Crashes, damaged files and compaction."""

import resource
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from crashes import crash_repeatedly
from ndcmh import Client, Payload, errors
from ndcmh_server.store.store import Store
from ndcmh_server.store.writes import Request
from references import random_codes
from services import cloud_server, eventually, free_address, process


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if path.name != "reserve")


def contents(folder):
    with cloud_server(folder) as server, Client(server.address) as cloud:
        pages = list(cloud.export("c", "m", with_payloads=True))
        held = [(p.ids.tolist(), p.codes.tolist(), p.keys, p.tags, p.payloads) for p in pages]
        return held, cloud.list_collections()


def test_across_kills_nothing_is_lost_revived_or_wrongly_encoded(tmp_path):
    counts = crash_repeatedly(tmp_path, kills=25)

    assert min(counts["write"], counts["search"], counts["export"]) > 25
    assert counts["edit by filter"] and counts["delete by filter"]
    assert counts["failed write"] and counts["compactions"] and counts["rollout"]


def test_a_full_disk_fails_the_write_while_searches_go_on(tmp_path):
    address, codes = free_address(), random_codes(np.random.default_rng(0), 100_000, 32)
    with (
        process("serve", "--data-dir", tmp_path, "--listen", address) as server,
        Client(address) as cloud,
    ):
        cloud.create_collection("c", 32)
        cloud.upsert("c", "m", [7], codes[:1])
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (600_000, resource.RLIM_INFINITY))

        with pytest.raises(errors.ResourceExhaustedError, match="disk is full"):
            cloud.upsert("c", "m", np.arange(100_000), codes)

        assert cloud.search("c", "m", codes[5:6], with_keys=True).ids.tolist() == [7]
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert cloud.upsert("c", "m", np.arange(100_000), codes).changed == 99_999


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("stored"), np.random.default_rng(0)
    with cloud_server(folder) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 32)
        for batch in range(4):
            keys = [f"item {batch} {n}" for n in range(300)]
            payloads = [Payload(rng.bytes(50)) for _ in keys]
            cloud.upsert(
                "c", "m", keys, random_codes(rng, 300, 32), tags=["t"] * 300, payloads=payloads
            )
    return folder, contents(folder)


def test_a_damaged_file_is_refused_or_still_right(stored, tmp_path):
    folder, right = stored
    data, rng, refused = (folder / "store.sqlite").read_bytes(), np.random.default_rng(0), 0
    used = np.flatnonzero(np.frombuffer(data, np.uint8))
    versions = [b"", data[: len(data) // 2], b"not a database" * 999]
    for place in rng.choice(used, 25):
        versions.append(
            data[:place] + bytes([data[place] ^ 1 << rng.integers(8)]) + data[place + 1 :]
        )
    for number, version in enumerate(versions):
        (copy := tmp_path / str(number)).mkdir()
        (copy / "store.sqlite").write_bytes(version)
        shutil.copy(folder / "acknowledged", copy)
        try:
            assert contents(copy) == right
        except errors.DataLossError as error:
            assert "restore a backup" in str(error)
            refused += 1

    assert refused >= 20


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        (
            "DROP TRIGGER keys_removed; DELETE FROM keys WHERE rowid = 9",
            errors.DataLossError,
            "missing",
        ),
        ("PRAGMA user_version = 99", errors.FailedPreconditionError, "format 99"),
    ],
)
def test_lost_rows_and_newer_formats_are_refused(stored, tmp_path, statement, error, message):
    shutil.copy(stored[0] / "store.sqlite", tmp_path)
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
        connection.executescript(statement)

    with pytest.raises(error, match=message):
        Store(tmp_path)


def test_disk_use_follows_the_live_data(tmp_path):
    rng, ids = np.random.default_rng(0), np.arange(100_000)
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 32)
        for _ in range(11):
            cloud.upsert("c", "m", ids, random_codes(rng, len(ids), 32))
        assert eventually(lambda: folder_bytes(tmp_path) < 1.5 * 12 * len(ids))
        cloud.delete("c", "m", ids[1000:])
        assert eventually(lambda: folder_bytes(tmp_path) < 400_000)


def test_reads_beside_writes_do_not_keep_the_write_ahead_log_growing(tmp_path, monkeypatch):
    commit, codes, sizes = Store.commit, np.zeros((15_000, 4), np.uint8), []

    def commit_after_a_read(store, *arguments):
        cloud.get("c", "m", [1])
        commit(store, *arguments)
        sizes.append((tmp_path / "store.sqlite-wal").stat().st_size)

    monkeypatch.setattr("ndcmh_server.maintenance.PERIOD_S", 100)
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 32)
        monkeypatch.setattr(Store, "commit", commit_after_a_read)
        for _ in range(70):
            cloud.upsert("c", "m", np.arange(len(codes)), codes)

    assert max(sizes) < 10e6 < 70 * 12 * len(codes)  # SQLite reuses it after 1,000 pages


def test_old_request_ids_are_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr("ndcmh_server.store.cleanup.REMEMBERED_REQUESTS", 10)
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 8)
        for number in range(300):
            cloud.delete("c", None, [], request_id=str(number))

    with closing(Store(tmp_path)) as store:
        store.tidy()
        assert store.outcome_of(Request("0", 0)) is None
        with pytest.raises(errors.AlreadyExistsError):
            store.outcome_of(Request("299", 0))
