"""Crashes, full disks, damaged files, compaction and backups."""

import gzip
import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from history import N_IDS, History, crash_repeatedly
from ndcmh import Client, Payload, errors, key_ids
from ndcmh_server.store import backups
from ndcmh_server.store.store import Request, Store
from references import random_codes
from services import cloud_server, eventually, free_address, process


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def contents(folder):
    with cloud_server(folder) as server, Client(server.address) as cloud:
        pages = list(cloud.export("c", "m", with_payloads=True))
        held = [(p.ids.tolist(), p.codes.tolist(), p.keys, p.tags, p.payloads) for p in pages]
        return held, cloud.list_collections()


def test_nothing_acknowledged_is_lost_and_no_batch_half_seen_across_kills(tmp_path):
    counts = crash_repeatedly(tmp_path, kills=4)

    assert min(counts["write"], counts["search"]) > 25
    assert counts["failed write"] and counts["compactions"]


def test_a_compaction_that_stops_at_any_step_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("ndcmh_server.reading.PAGE_BYTES", 1000)
    monkeypatch.setattr("ndcmh_server.upkeep.PERIOD_S", 0.01)
    monkeypatch.setattr("ndcmh_server.upkeep.LEAST_WASTE_BYTES", 0)
    monkeypatch.setattr("ndcmh_server.upkeep.TRIM_BYTES", 1)
    replace_chunks, seen = Store.replace_chunks, []

    def replace_and_copy(store, *arguments):
        replace_chunks(store, *arguments)
        seen.append(arguments[2])
        if len(seen) % 23 == 0:
            with backups.take_backup(store) as copy:
                (tmp_path / f"step-{len(seen)}").write_bytes(copy.read())

    monkeypatch.setattr(Store, "replace_chunks", replace_and_copy)
    with cloud_server(tmp_path / "live") as server, History(server.address, searchers=1) as history:
        eventually(lambda: len(seen) >= 140)
    monkeypatch.undo()

    for backup in tmp_path.glob("step-*"):
        assert_restores_to_a_state_of(history, backup, tmp_path / f"restored-{backup.name}")


def assert_restores_to_a_state_of(history, backup, folder):
    state = history.states[backups.restore(backup, folder) - 1]  # the first write is the creation
    query = np.zeros((1, 4), np.uint8)
    with cloud_server(folder) as server, Client(server.address) as cloud:
        hits = cloud.search("history", "m", query, N_IDS)[0]
        assert list(zip(hits.ids, hits.distances, strict=True)) == history.answer(
            state, query, N_IDS
        )
        return cloud.delete("history", "m", []).epoch


def test_a_backup_taken_under_writes_restores_to_one_state_in_a_new_epoch(tmp_path):
    with cloud_server(tmp_path / "live") as server, Client(server.address) as cloud:
        with History(server.address) as history:
            history.advance(20)
            before = history.acknowledged
            cloud.backup(tmp_path / "backup")
            history.advance()
        epoch = cloud.delete("history", "m", []).epoch

    assert assert_restores_to_a_state_of(history, tmp_path / "backup", tmp_path / "new") != epoch
    assert backups.restore(tmp_path / "backup", tmp_path / "again") > before
    with pytest.raises(errors.FailedPreconditionError, match="already holds a store"):
        backups.restore(tmp_path / "backup", tmp_path / "live")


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


def test_a_second_server_cannot_use_the_folder(tmp_path):
    with (
        cloud_server(tmp_path),
        pytest.raises(errors.FailedPreconditionError, match="another server"),
    ):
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

    monkeypatch.setattr("ndcmh_server.upkeep.PERIOD_S", 100)
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 32)
        monkeypatch.setattr(Store, "commit", commit_after_a_read)
        for _ in range(70):
            cloud.upsert("c", "m", np.arange(len(codes)), codes)

    assert max(sizes) < 10e6 < 70 * 12 * len(codes)  # SQLite reuses it after 1,000 pages


def test_old_request_ids_are_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr("ndcmh_server.store.store.REMEMBERED_REQUESTS", 10)
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 8)
        for number in range(300):
            cloud.delete("c", None, [], request_id=str(number))

    with closing(Store(tmp_path)) as store:
        store.tidy()
        assert store.receipt_of(Request("0", 0)) is None
        with pytest.raises(errors.AlreadyExistsError):
            store.receipt_of(Request("299", 0))


def test_a_folder_of_format_1_opens_whole(tmp_path):
    stored = Path(__file__).with_name("store-format-1.sqlite.gz").read_bytes()
    (tmp_path / "store.sqlite").write_bytes(gzip.decompress(stored))

    (page,), (collection,) = contents(tmp_path)

    assert page == (
        [0, *key_ids(["key"]).tolist(), 2**64 - 1],
        [[1, 16], [4, 64], [3, 48]],
        ["", "key", ""],
        [["a"], [], ["a", "b"]],
        [Payload(), Payload(b"data", "s3://x", {"n": 1}), Payload()],
    )
    assert (collection.n_bits, collection.aliases) == (12, ("live",))
