"""Edits, deletes by filter, and fields at the cloud."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndcmh import Client, Filter, HammingIndex, Payload, Range, TagFilter, errors, key_ids
from ndcmh.core import limits
from ndcmh.core.items import Items
from ndcmh.core.records import Records
from ndcmh.v1 import cloud_pb2
from ndcmh_server.store.backups import restore
from references import listed, random_codes
from services import cloud_server

TAGS = st.lists(st.sampled_from("abc"), max_size=2)
NAMES = st.sampled_from("xy")
IDS = st.lists(st.integers(0, 11), min_size=1, max_size=6)
CHOICES = st.one_of(
    st.fixed_dictionaries({"ids": IDS}),
    st.fixed_dictionaries({"tag": st.sampled_from("abc")}),
    st.fixed_dictionaries({"least_x": st.integers(0, 3)}),
)
EDITS = st.fixed_dictionaries(
    {"add_tags": st.lists(st.sampled_from("abc"), min_size=1, max_size=3)},
    optional={
        "tags": TAGS,
        "remove_tags": TAGS,
        "fields": st.dictionaries(NAMES, st.none() | st.integers(0, 3)),
    },
)
UPSERTS = st.tuples(IDS, TAGS, st.dictionaries(NAMES, st.integers(0, 3)))


def choose(model, choice):
    """Return a call's arguments, and the ids that they should reach."""
    if "ids" in choice:
        return choice, model.keys() & choice["ids"]
    if "tag" in choice:
        return {"where": choice["tag"]}, {
            n for n, (tags, _) in model.items() if choice["tag"] in tags
        }
    least = choice["least_x"]
    reached = {n for n, (_, fields) in model.items() if fields.get("x", -1) >= least}
    return {"where": {"x": Range(gte=least)}}, reached


def edited(tags, fields, edit):
    tags = set(edit.get("tags", tags)) - set(edit.get("remove_tags", ())) | set(edit["add_tags"])
    fields = fields | edit.get("fields", {})
    return tags, {name: value for name, value in fields.items() if value is not None}


@given(st.lists(st.tuples(UPSERTS, CHOICES, st.none() | EDITS), max_size=5))
def test_the_cloud_and_the_library_edit_and_delete_as_a_dict_does(cloud, name, steps):
    codes, index, model = random_codes(np.random.default_rng(0), 12, 16), HammingIndex(16), {}
    cloud.delete(name, None, range(12))
    for (ids, tags, fields), choice, edit in steps:
        columns = {"tags": [tags] * len(ids), "fields": fields}
        cloud.upsert(name, "m", ids, codes[ids], **columns)
        index.upsert(ids, codes[ids], **columns)
        model |= dict.fromkeys(ids, (set(tags), fields))
        chosen, reached = choose(model, choice)
        if edit is None:
            counts = cloud.delete(name, "m", **chosen).changed, index.delete(**chosen)
            model = {n: held for n, held in model.items() if n not in reached}
        else:
            counts = cloud.edit(name, "m", **chosen, **edit).changed, index.edit(**chosen, **edit)
            model |= {n: edited(*model[n], edit) for n in reached}

        assert counts == (len(reached),) * 2
        asked = [7, 3, 7, *range(12)]
        order = [n for n in dict.fromkeys(asked) if n in model]
        for held in (cloud.get(name, "m", asked), index.get(asked)):
            assert held.ids.tolist() == order
            assert (held.codes == codes[order]).all()
            assert [*zip(map(set, held.tags), held.fields, strict=True)] == [
                model[n] for n in order
            ]
        where = Filter(none_of="a", ranges={"y": Range(lt=2)})
        remote = cloud.search(name, "m", codes[:2], where=where, with_tags=True)
        local = index.search(codes[:2], where=where, with_tags=True)
        assert [list(hits) for hits in remote] == [list(hits) for hits in local]
        exported = [n for page in cloud.export(name, "m", where=where) for n in page.ids.tolist()]
        assert exported == sorted(n for n, _ in listed(index.search(codes[:1], 12, where=where))[0])
        assert cloud.count(name, "m", where) == len(exported)


def put_cat(cloud, name, modality="m"):
    items = Items.of(key_ids(["cat"]), [[1, 2]], ["pet"], 16, {"time": 5})
    payload = Payload(b"secret picture", "file:///cat", {"stars": 1, "owner": "secret name"})
    cloud.put(name, modality, Records(items, ["cat"], [payload], np.uint64([77])))


def test_an_edit_changes_only_what_it_names(cloud, name):
    put_cat(cloud, name)

    def after(**edit):
        cloud.edit(name, "m", ["cat", "absent"], **edit)
        held = cloud.get(name, "m", ["cat", "absent"], with_payloads=True)
        assert (held.keys, held.codes.tolist(), held.sources.tolist()) == (["cat"], [[1, 2]], [77])
        assert (held.tags, held.fields) == ([["pet"]], [{"time": 5}])
        return held.payloads[0]

    assert after(add_tags="pet").data == b"secret picture"
    assert after(metadata={"stars": [5], "owner": None}, uri="s3://cat") == Payload(
        b"secret picture", "s3://cat", {"stars": [5]}
    )
    assert after(payload=Payload(b"new"), metadata={"a": 1}) == Payload(b"new", "", {"a": 1})
    assert after(payload=Payload()) == Payload()


def test_edits_at_the_same_moment_lose_nothing(cloud, name):
    put_cat(cloud, name)

    def edit(number):
        cloud.edit(name, None, "cat", add_tags=f"t{number}", metadata={f"m{number}": number})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(edit, range(24)))

    held = cloud.get(name, "m", "cat", with_payloads=True)
    assert (len(held.tags[0]), len(held.payloads[0].metadata)) == (1 + 24, 2 + 24)


def test_a_repeated_request_changes_nothing_more(cloud, name):
    put_cat(cloud, name)
    writes = (
        lambda: cloud.edit(name, "m", where="pet", tags="wild", request_id=f"{name}-edit"),
        lambda: cloud.delete(name, "m", where="pet", request_id=f"{name}-delete"),
    )
    for write in writes:
        first = write()
        put_cat(cloud, name)
        assert write() == first
        assert first.changed == cloud.count(name, "m", "pet") == 1


@pytest.mark.parametrize("where", [None, [], {}, TagFilter(), Filter(ranges={})])
def test_a_filter_without_a_condition_changes_nothing(cloud, name, stub, where):
    put_cat(cloud, name)
    for write in (
        lambda: cloud.delete(name, None, where=where),
        lambda: cloud.edit(name, None, where=where, tags=[]),
        lambda: HammingIndex(8).delete(where=where),
    ):
        with pytest.raises(errors.InvalidInputError, match="filter"):
            write()
    with pytest.raises(Exception, match="no condition"):
        stub.Delete(iter([cloud_pb2.DeleteRequest(collection=name, filter={})]))

    assert cloud.delete(name, None, where=TagFilter(any_of=[])).changed == 0
    assert cloud.count(name, "m", "pet") == 1


def test_an_edit_that_is_refused_changes_no_item(cloud, name, monkeypatch):
    put_cat(cloud, name)
    cloud.upsert(name, "m", [1], [[0, 0]], tags=["pet"], payloads=[Payload(uri="u" * 600_000)])

    with pytest.raises(errors.LimitExceededError, match="metadata"):
        cloud.edit(name, "m", where="pet", tags="big", metadata={"more": "m" * 600_000})
    monkeypatch.setattr(limits, "MATCHED_ITEMS", limits.MATCHED_ITEMS._replace(most=1))
    with pytest.raises(errors.LimitExceededError, match="one filter"):
        cloud.delete(name, "m", where="pet")
    cloud.update_collection(name, read_only=True)
    with pytest.raises(errors.FailedPreconditionError, match="read-only"):
        cloud.edit(name, "m", [1], tags="frozen")

    assert cloud.count(name, "m", "pet") == 2


def test_edits_and_fields_outlive_a_restart_and_a_restore_but_old_payloads_do_not(tmp_path):
    with cloud_server(tmp_path / "first", shards=2) as server, Client(server.address) as cloud:
        cloud.create_collection("c", 16)
        put_cat(cloud, "c")
        cloud.upsert("c", "m", [1, 2], np.uint8([[0, 0]] * 2), fields={"time": [0.1, None], "n": 7})
        cloud.edit("c", "m", "cat", payload=Payload(b"public"), fields={"time": 6})
        cloud.backup(tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "restored")

    assert b"secret" not in (tmp_path / "backup").read_bytes()
    for folder in ("first", "restored"):
        with cloud_server(tmp_path / folder, shards=3) as server, Client(server.address) as cloud:
            assert cloud.get("c", "m", [2, 1]).fields == [{"n": 7}, {"n": 7, "time": 0.1}]
            assert cloud.get("c", "m", "cat", with_payloads=True).payloads == [Payload(b"public")]
            assert cloud.count("c", "m", {"time": Range(gt=5)}) == 1
