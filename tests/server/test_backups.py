"""A backup is whole, holds nothing deleted, and never replaces a good file with a bad one."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from history import N_IDS, History
from ndcmh import Client, Payload, errors
from ndcmh_server import exports
from ndcmh_server.store import backups
from ndcmh_server.store.store import Store
from services import cloud_server, eventually

ONE = np.zeros((1, 4), np.uint8)


def state_after(history, sequence):
    return history.states[sequence - 1]  # the first write is the creation


def assert_holds(history, state, folder):
    with cloud_server(folder) as server, Client(server.address) as cloud:
        hits = cloud.search("history", "m", ONE, N_IDS, with_payloads=True)[0]
        assert history.shows(state, hits, ONE, N_IDS)
        return cloud.delete("history", "m", []).epoch


def test_a_backup_taken_under_writes_restores_to_one_state_in_a_new_epoch(tmp_path):
    with cloud_server(tmp_path / "live") as server, Client(server.address) as cloud:
        with History(server.address) as history:
            history.advance(20)
            before = history.acknowledged
            cloud.backup(tmp_path / "backup")
            history.advance()
        epoch = cloud.delete("history", "m", []).epoch

    sequence = backups.restore(tmp_path / "backup", tmp_path / "new")

    assert sequence > before
    assert assert_holds(history, state_after(history, sequence), tmp_path / "new") != epoch
    with pytest.raises(errors.FailedPreconditionError, match="already holds a store"):
        backups.restore(tmp_path / "backup", tmp_path / "live")


def test_a_compaction_that_stops_at_any_step_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("ndcmh_server.reading.PAGE_BYTES", 1000)
    monkeypatch.setattr("ndcmh_server.maintenance.PERIOD_S", 0.01)
    monkeypatch.setattr("ndcmh_server.compaction.LEAST_WASTE_BYTES", 0)
    monkeypatch.setattr("ndcmh_server.compaction.TRIM_BYTES", 1)
    replace_chunks, seen = Store.replace_chunks, []

    def replace_and_copy(store, *arguments):
        replace_chunks(store, *arguments)
        seen.append(arguments[2])
        if len(seen) % 23 == 0:
            (folder := tmp_path / f"step-{len(seen)}").mkdir()
            with closing(sqlite3.connect(store.path)) as live:
                live.execute("VACUUM INTO ?", (str(folder / "store.sqlite"),))

    monkeypatch.setattr(Store, "replace_chunks", replace_and_copy)
    with cloud_server(tmp_path / "live") as server, History(server.address, searchers=1) as history:
        eventually(lambda: len(seen) >= 140)
    monkeypatch.undo()

    for folder in tmp_path.glob("step-*"):
        with closing(Store(folder)) as store, closing(store.reader()) as reader:
            state = state_after(history, reader.sequence)
        assert_holds(history, state, folder)


def test_a_backup_holds_the_models_and_receipts_and_nothing_that_was_deleted(tmp_path, drawn_model):
    def store(collection, word, **options):
        code, payload = np.frombuffer(word.encode(), np.uint8)[None], Payload(word.encode() * 999)
        return cloud.upsert(
            collection, "m", [word], code, tags=[word], payloads=[payload], **options
        )

    with cloud_server(tmp_path / "live") as server, Client(server.address) as cloud:
        cloud.publish_model(drawn_model)
        for name in ("c", "dropped"):
            cloud.create_collection(name, 64)
        receipt = store("c", "REMAINED", request_id="mine")
        store("c", "FORGOTTE")
        store("dropped", "VANISHED")
        cloud.delete("c", "m", ["FORGOTTE"])
        cloud.drop_collection("dropped")
        cloud.backup(tmp_path / "backup")

    data = (tmp_path / "backup").read_bytes()
    assert b"REMAINED" in data and b"FORGOTTE" not in data and b"VANISHED" not in data
    backups.restore(tmp_path / "backup", tmp_path / "new")
    with cloud_server(tmp_path / "new") as server, Client(server.address) as cloud:
        assert cloud.fetch_model_file(drawn_model.model_.version) == drawn_model.to_bytes()
        assert store("c", "REMAINED", request_id="mine") == receipt
        assert cloud.get("c", "m", ["REMAINED"]).tags == [["REMAINED"]]


def flip_a_bit(path, marker):
    data = bytearray(path.read_bytes())
    data[data.index(marker) + 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("part", ["payload", "key", "model"])
def test_damage_fails_a_backup_by_name_and_can_be_removed(tmp_path, drawn_model, part):
    live, backup, version = tmp_path / "live", tmp_path / "backup", drawn_model.model_.version
    with cloud_server(live) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 32)
        cloud.publish_model(drawn_model, "bound")
        payloads = [Payload(b"sound"), Payload(b"fragile")]
        cloud.upsert("c", "m", ["good.jpg", "bad.jpg"], np.tile(ONE, (2, 1)), payloads=payloads)
        cloud.backup(backup)
        bad_id = int(cloud.get("c", "m", ["bad.jpg"]).ids[0])
    good = backup.read_bytes()
    marker, named = {
        "payload": (b"fragile", r"payload of the 'm' item \d+ \(the key 'bad.jpg'\) in 'c'"),
        "key": (b"bad.jpg", f"key of the 'm' item {bad_id} in 'c'"),
        "model": (drawn_model.to_bytes()[20:60], f"model {version}"),
    }[part]
    flip_a_bit(live / "store.sqlite", marker)

    with cloud_server(live) as server, Client(server.address) as cloud:
        with pytest.raises(errors.DataLossError, match=named):
            cloud.backup(backup)
        assert backup.read_bytes() == good
        cloud.publish_model(drawn_model) if part == "model" else cloud.delete("c", "m", [bad_id])
        cloud.backup(backup)

    assert backups.restore(backup, tmp_path / "new") == 4


def test_a_backup_that_arrives_cut_short_replaces_nothing(tmp_path, monkeypatch):
    async def cut_short(*_):
        yield backups.MAGIC + bytes(100)

    monkeypatch.setattr(exports, "backup", cut_short)
    (tmp_path / "backup").write_text("the last one")
    with cloud_server(tmp_path / "live") as server, Client(server.address) as cloud:
        with pytest.raises(errors.DataLossError, match="did not arrive whole"):
            cloud.backup(tmp_path / "backup")

    assert (tmp_path / "backup").read_text() == "the last one"


@pytest.mark.parametrize("damage", ["a bit", "the end", "everything"])
def test_a_damaged_backup_is_not_restored(tmp_path, damage):
    stored = gzip.decompress(Path(__file__).with_name("backup-format-2.gz").read_bytes())
    flipped = stored[:300] + bytes([stored[300] ^ 1]) + stored[301:]
    versions = {"a bit": flipped, "the end": stored[:-40], "everything": b""}
    (tmp_path / "backup").write_bytes(versions[damage])

    with pytest.raises(errors.DataLossError):
        backups.restore(tmp_path / "backup", tmp_path / "new")

    assert not list(tmp_path.glob("new/*"))
