"""Data folders and backups of every format open whole. Each file was written by its own release."""

import gzip
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from ndcmh import Client, Credentials, Payload, errors, key_ids
from ndcmh_cli.workflows import indexing
from ndcmh_cli.workflows.rollout import MissingItemsError, roll_back, roll_out
from ndcmh_server.store import backups
from ndcmh_server.store.store import Store
from services import cloud_server, fog_server
from texts import text_model


def unpack(name, folder):
    """Make a data folder of a stored file."""
    data = gzip.decompress(Path(__file__).with_name(f"{name}.gz").read_bytes())
    (file := folder / ("backup" if "backup" in name else "store.sqlite")).write_bytes(data)
    if "backup" in name:
        backups.restore(file, folder)


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("store-format-1.sqlite", None),
        ("store-format-2.sqlite", [0, 7, 8]),
        ("backup-format-2", [0, 7, 8]),
    ],
)
def test_what_was_stored_opens_whole_and_again(tmp_path, name, sources):
    unpack(name, tmp_path)
    for _ in range(2):
        with cloud_server(tmp_path) as server, Client(server.address) as cloud:
            (page,) = cloud.export("live", "m", with_payloads=True)
            (collection,) = cloud.list_collections()

        assert page.ids.tolist() == [0, *key_ids(["key"]).tolist(), 2**64 - 1]
        assert page.codes.tolist() == [[1, 16], [4, 64], [3, 48]]
        assert (page.keys, page.tags) == (["", "key", ""], [["a"], [], ["a", "b"]])
        assert page.payloads == [Payload(), Payload(b"data", "s3://x", {"n": 1}), Payload()]
        assert (None if page.sources is None else page.sources.tolist()) == sources
        assert (collection.n_bits, collection.aliases) == (12, ("live",))


def test_a_store_that_a_server_of_format_1_has_open_is_not_upgraded(tmp_path):
    unpack("store-format-1.sqlite", tmp_path)
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as running:
        running.executescript("PRAGMA journal_mode = WAL; SELECT count(*) FROM facts")

        with pytest.raises(errors.FailedPreconditionError, match="another program"):
            Store(tmp_path)

        assert running.execute("PRAGMA user_version").fetchone() == (1,)


@pytest.fixture
def released(tmp_path):
    """The collections "texts", indexed under two versions of a model, and "rolled", rolled out."""
    unpack("backup-format-1", tmp_path)
    with cloud_server(tmp_path) as server, Client(server.address) as cloud:
        with fog_server(server.address) as fog:
            yield cloud, partial(indexing.index_entries, [fog.address], Credentials())


def test_items_without_a_recorded_source_roll_out_if_they_give_their_stored_codes(released):
    (cloud, index), model = released, text_model(2)
    indexed = {
        "kept": "red cat boat",
        "captioned": "blue dog tree",
        "later": "white bird road",
        "described": "red cat",  # its payload is "blue dog club"
        "bare": "green fish door",
        "replaced": "green road bird",
    }
    with pytest.raises(MissingItemsError) as refusal:
        roll_out(cloud, "texts", model, index)
    assert {each.name for each in refusal.value.missing} == {"described", "bare"}

    roll_out(cloud, "texts", model, index, {"text": indexed | {"replaced": "white lamp hill"}})

    found = cloud.get("texts", "text", [*indexed], with_payloads=True)
    assert len(found) == len(indexed) and found.sources.all()
    assert (found.codes == model.encode("text", [indexed[key] for key in found.keys])).all()


@pytest.mark.parametrize("is_written", [False, True])
def test_a_rollout_of_format_1_goes_back_unless_there_was_a_write(released, is_written):
    cloud, _ = released
    (old,) = [each for each in cloud.list_collections() if each.read_only]
    if is_written:
        cloud.delete("rolled", None, ["a"])
        assert cloud.count(old.name, "text") == 1
        with pytest.raises(errors.FailedPreconditionError, match="deletes made since"):
            roll_back(cloud, "rolled", old.name)
    else:
        assert roll_back(cloud, "rolled", old.name).model == old.model
