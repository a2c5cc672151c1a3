"""The change stream: what a follower builds from it is what the cloud holds."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from ndcmh import Client, Payload, Range, errors
from references import random_codes
from services import cloud_server


class Follower:
    """Applies a stream to a dict, as the protocol's comments say."""

    def __init__(self, name):
        self.name, self.items, self.position = name, {}, None
        self.n_snapshots, self.sequences = 0, []

    def read(self, updates, sequence):
        for update in updates:
            if update.starts_snapshot:
                self.items, self.n_snapshots = {}, self.n_snapshots + 1
            for change in update.changes:
                self.apply(change)
            self.position = update.position
            if update.position and update.position.sequence >= sequence:
                return

    def apply(self, change):
        self.sequences.append(change.sequence)
        if change.upserted is None:
            for number in change.deleted.tolist():
                self.items.pop((change.modality, number), None)
            return
        assert change.upserted.payloads is None
        for name, (key, *rest) in rows_of(change.modality, change.upserted).items():
            self.items[name] = (key or self.items.get(name, ("",))[0], *rest)

    def resume(self, cloud, sequence=0):
        with closing(cloud.follow(self.name, self.position)) as updates:
            self.read(updates, sequence)


def rows_of(modality, records):
    columns = records.keys or [""] * len(records), records.codes.tolist(), records.tags
    rows = zip(*columns, records.fields, strict=True)
    return {(modality, n): row for n, row in zip(records.ids.tolist(), rows, strict=True)}


def held_by(cloud, name):
    rows = {}
    for modality in cloud.describe_collection(name).counts:
        for page in cloud.export(name, modality):
            rows |= rows_of(modality, page)
    return rows


def write(cloud, name, rng, n=20):
    numbers, modality = rng.choice(200, n), str(rng.choice(["a", "b"]))
    names = [f"key {each}" for each in numbers] if rng.random() < 0.7 else numbers
    kind = rng.choice(["upsert", "edit", "delete", "by filter"], p=[0.55, 0.2, 0.15, 0.1])
    if kind == "edit":
        return cloud.edit(name, None, names, add_tags="edited", fields={"x": None, "y": 1})
    if kind == "delete":
        return cloud.delete(name, None, names)
    if kind == "by filter":
        return cloud.delete(name, None, where={"x": Range(lt=0.1)})
    options = {"tags": rng.choice(["red", "blue"], n), "fields": {"x": rng.random(n)}}
    options["payloads"] = [Payload(b"stays in the cloud")] * n
    return cloud.upsert(name, modality, names, random_codes(rng, n, 16), **options)


def fill(cloud, name, n=1):
    return cloud.upsert(name, "a", range(n), np.zeros((n, 2), np.uint8))


def test_a_follower_has_the_clouds_items_after_every_write(cloud, name, monkeypatch):
    monkeypatch.setattr("ndcmh_server.reading.PAGE_BYTES", 200)
    monkeypatch.setattr("ndcmh_server.following.PROGRESS_S", 0)
    rng, follower = np.random.default_rng(0), Follower(name)
    fill(cloud, name)
    for _ in range(10):
        write(cloud, name, rng)

    with closing(cloud.follow(name)) as updates:
        for _ in range(25):
            follower.read(updates, write(cloud, name, rng).sequence)
            assert follower.items == held_by(cloud, name)

    assert follower.n_snapshots == 1 and follower.sequences == sorted(follower.sequences)


@pytest.mark.parametrize(("written", "n_snapshots"), [("little", 1), ("elsewhere", 1), ("much", 2)])
def test_a_follower_gets_a_snapshot_only_if_a_write_of_its_own_was_forgotten(
    cloud, name, monkeypatch, written, n_snapshots
):
    monkeypatch.setattr("ndcmh_server.backlog.MOST_BYTES", 100_000)
    monkeypatch.setattr("ndcmh_server.following.BATCH_BYTES", 5000)
    monkeypatch.setattr("ndcmh_server.following.REPLY_BYTES", 200)
    rng, follower = np.random.default_rng(1), Follower(name)
    cloud.create_collection(f"beside {name}", 16)
    follower.resume(cloud, fill(cloud, name).sequence)

    if written != "little":
        fill(cloud, name if written == "much" else f"beside {name}", 11_000)
    receipts = [write(cloud, name, rng) for _ in range(10)]
    follower.resume(cloud, receipts[-1].sequence)

    assert (follower.items, follower.n_snapshots) == (held_by(cloud, name), n_snapshots)


def test_a_follower_that_does_not_read_holds_up_no_writer_and_no_memory(
    server, cloud, name, monkeypatch
):
    monkeypatch.setattr("ndcmh_server.backlog.MOST_BYTES", 3_000_000)
    follower = Follower(name)
    with closing(cloud.follow(name, with_snapshots=False)) as updates:
        follower.read(updates, fill(cloud, name).sequence)
        receipts = [fill(cloud, name, 100_000) for _ in range(40)]
        assert server.load.held_bytes < 20_000_000

        snapshots = (update for update in updates if update.starts_snapshot or update.position)
        assert any(update.starts_snapshot for update in snapshots)
        assert next(updates).position.sequence == receipts[-1].sequence


def test_a_stream_goes_where_its_alias_does_and_ends_with_it(cloud, name):
    cloud.create_collection(other := f"after {name}", 16)
    fill(cloud, name, 5)
    fill(cloud, other, 2)
    cloud.set_alias(alias := f"alias of {name}", name)
    follower = Follower(alias)

    with closing(cloud.follow(alias)) as updates:
        follower.read(updates, 0)
        follower.read(updates, cloud.set_alias(alias, other, force=True).sequence)
        assert follower.items == held_by(cloud, other)
        cloud.set_alias(alias, None)
        with pytest.raises(errors.NotFoundError):
            list(updates)


def test_a_quiet_stream_shows_life(cloud, name, monkeypatch):
    monkeypatch.setattr("ndcmh.protocol.changes.HEARTBEAT_S", 0.01)
    with closing(cloud.follow(name)) as updates:
        _, *rest = [next(updates) for _ in range(5)]

    assert len({update.position for update in rest}) == 1 and not any(u.changes for u in rest)


def test_a_restart_costs_no_snapshot_unless_the_folder_has_gone_back(tmp_path):
    folder, follower = tmp_path / "cloud", Follower("c")
    with cloud_server(folder) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 16)
        follower.resume(cloud, fill(cloud, "c").sequence)
    shutil.copytree(folder, tmp_path / "copy")
    with cloud_server(folder) as server, Client(server.address) as cloud:
        follower.resume(cloud, fill(cloud, "c", 9).sequence)
        assert (len(follower.items), follower.n_snapshots) == (9, 1)

    with cloud_server(tmp_path / "copy") as server, Client(server.address) as cloud:
        fill(cloud, "c", 2)
        follower.resume(cloud, fill(cloud, "c", 3).sequence)

    assert len(follower.items) == 3
