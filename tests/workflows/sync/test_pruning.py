"""What is gone is removed when asked, and nothing else ever is."""

import os
import shlex
import shutil
import tarfile
import unicodedata

import pytest

from commands_in_process import run_command
from ndcmh import EdgeClient, Payload
from ndcmh.errors import InvalidInputError
from ndcmh_cli.workflows.sync import pruning


def store_bare(library, drawn_model, modality, keys, payloads=None):
    """Store rows that have no source, as another program or release 0.1.0 does."""
    codes = drawn_model.encode("text", ["red"] * len(keys))
    library.cloud.upsert(
        library.collection, modality, [*map(str, keys)], codes, payloads=payloads, model=drawn_model
    )


@pytest.mark.parametrize("keep", ["codes", "captions", "items"])
def test_what_is_gone_is_counted_and_then_pruned(library, keep):
    for name in ("a.jpg", "b.jpg", "trip/c.jpg"):
        library.picture(name)
    library.write("b.txt", "red circles")
    library.video("clip.mp4", [1, 2])
    library.index(keep=keep)
    for name in ("b.jpg", "b.txt", "clip.mp4"):
        (library.root / name).unlink()
    shutil.rmtree(library.root / "trip")

    assert library.index(keep=keep).gone == 5 and len(library.stored_keys()) == 5
    assert library.index(keep=keep, prune=True).removed == 5
    assert (library.stored_keys(), library.stored_keys("text")) == ({"a.jpg"}, set())


def test_what_came_from_another_folder_or_program_stays(library, drawn_model):
    mine = library.picture("photos/a.jpg")
    library.picture("photos 2/a.jpg")
    library.picture("other.jpg")
    library.index()
    shutil.rmtree(library.root / "photos 2")
    (library.root / "other.jpg").unlink()
    store_bare(library, drawn_model, "image", [mine.with_name("bare.jpg"), "a.jpg"])
    with EdgeClient(library.fog_address) as edge:
        options = {"collection": library.collection}
        edge.index([f"{mine}#face", f"{mine.parent}/crop.jpg"], [mine, mine], **options)
        edge.index([str(mine)], ["red circles"], **options)
    before = library.stored_keys(), library.stored_keys("text")

    assert library.index("photos", prune=True).removed == 0
    assert (library.stored_keys(), library.stored_keys("text")) == before


def test_nothing_goes_for_a_drive_that_is_not_mounted(library, tmp_path):
    n_many = pruning.MOST_FROM_EMPTY_FOLDER + 1
    for name in ["a.jpg", "emptied/a.jpg", *(f"mount/2020/{n}.jpg" for n in range(n_many))]:
        library.picture(name)
    for name in ("dangling", "empty"):
        library.picture(f"../{name}/a.jpg")
        (library.root / name).symlink_to(tmp_path / name)
    library.index()
    before = library.stored_keys()
    shutil.rmtree(library.root / "mount/2020")
    shutil.rmtree(tmp_path / "dangling")
    (tmp_path / "empty/a.jpg").unlink()
    (library.root / "emptied/a.jpg").unlink()

    summary = library.index(prune=True)

    assert before - library.stored_keys() == {"emptied/a.jpg"}
    assert sum("not mounted" in note for note in summary.notes) == 2
    shutil.rmtree(library.root)
    library.root.mkdir()
    with pytest.raises(InvalidInputError, match="holds no pictures"):
        library.index(prune=True)
    assert len(library.stored_keys()) == len(before) - 1


def test_nothing_goes_below_a_folder_that_cannot_be_read(library, monkeypatch):
    for name in ("a.jpg", "locked/b.jpg", "locked/gone.jpg"):
        library.picture(name)
    library.write("locked/b.txt", "red circles")
    library.index()
    (library.root / "locked/gone.jpg").unlink()
    scandir = os.scandir

    def refusing(path):  # since permissions do not bind the root user
        if "locked" in str(path):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    summary = library.index(prune=True)

    assert summary.removed == 0 and "locked" in summary.failures[0][1]


def test_a_caption_is_pruned_when_its_file_is_gone_but_not_when_it_is_unreadable(library):
    library.picture("a.jpg")
    library.write("a.txt", "red circles")
    library.index()

    library.write("a.txt", b"red \xff\xfe circles")
    assert library.index(prune=True).removed == 0
    (library.root / "a.txt").unlink()
    assert library.index(prune=True).removed == 1
    assert (library.stored_keys(), library.stored_keys("text")) == ({"a.jpg"}, set())


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_manifest_prunes_its_own_lines_only(library, has_ids):
    def row(name, split="train"):
        library.picture(f"{name}.jpg", 1)
        named = {"id": name} if has_ids else {}
        return {**named, "image": f"{name}.jpg", "caption": "red circles", "split": split}

    library.manifest("mine.jsonl", row("a"), row("b"), row("tested", "test"))
    library.manifest("other.jsonl", row("c"))
    library.index("mine.jsonl", "other.jsonl")
    library.manifest("mine.jsonl", row("a"), row("tested", "test"))

    assert library.index("mine.jsonl").removed == 0
    assert library.index("mine.jsonl", prune=True, rows="train", modalities=["text"]).removed == 1
    assert library.index("mine.jsonl", prune=True).removed == 1
    left = {key.removesuffix(".jpg") for key in library.stored_keys() | library.stored_keys("text")}
    assert left == {"a", "tested", "c"}


def write_shard(library, name, captions):
    """Write a WebDataset shard. A caption of None is left out."""
    with tarfile.open(library.write(name, b""), "w") as shard:
        for sample, caption in captions.items():
            shard.add(library.picture("../sample.jpg", int(sample)), f"{sample}.jpg")
            if caption:
                shard.add(library.write("../sample.txt", caption), f"{sample}.txt")


@pytest.mark.parametrize("given", ["", "0.tar"])
def test_shards_are_kept_in_step_and_a_damaged_one_loses_nothing(library, given):
    write_shard(library, "0.tar", {"001": "red", "002": "red", "003": "red"})
    assert library.index(given).added == 6

    write_shard(library, "0.tar", {"001": "red", "002": None})
    again = library.index(given)
    assert (again.stored, again.unchanged, again.removed, again.gone) == (0, 3, 0, 3)
    assert library.index(given, prune=True).removed == 3
    assert library.stored_keys() == {"0.tar#001", "0.tar#002"}
    os.truncate(
        library.root / "0.tar", (library.root / "0.tar").read_bytes().index(b"002.jpg") + 600
    )
    assert library.index(given, prune=True).failures
    assert library.stored_keys() == {"0.tar#001", "0.tar#002"}


def test_every_shard_of_a_folder_is_pruned_and_not_only_the_first(library):
    for name in ("0.tar", "1.tar", "2.tar"):
        write_shard(library, name, {"001": "red", "002": "red"})
    library.index()
    write_shard(library, "1.tar", {"001": "red"})
    (library.root / "2.tar").unlink()

    assert library.index(prune=True).removed == 6
    kept = {"0.tar#001", "0.tar#002", "1.tar#001"}
    assert library.stored_keys() == library.stored_keys("text") == kept


def test_a_manifest_without_ids_stores_each_text_once(library):
    lines = [{"text": text} for text in ("red circles", "blue squares", "green bars")]
    library.index(library.manifest("texts.jsonl", *lines))

    again = library.index(library.manifest("texts.jsonl", *lines[1:]))

    assert (again.stored, again.unchanged, again.gone) == (0, 2, 1)
    assert library.index("texts.jsonl", prune=True).removed == 1


def test_a_shortened_video_loses_its_stale_frames_and_a_damaged_one_none(library):
    clip = library.video("clip.mp4", [1, 2, 4, 8])
    library.index()

    library.video("clip.mp4", [1, 16])
    assert library.index("clip.mp4").removed == 2
    library.write("clip.mp4", clip.read_bytes()[:300])
    assert library.index(prune=True).failures
    assert library.stored_keys() == {"clip.mp4#t=0.0", "clip.mp4#t=2.0"}


def test_a_moved_library_is_noticed_and_the_advice_undoes_the_doubling(library):
    for name in ("a.jpg", "trip/b.jpg"):
        library.picture(f"old place/{name}")
    library.picture("unmounted/a.jpg")
    library.index("old place", "unmounted")
    shutil.rmtree(library.root / "unmounted")
    (library.root / "old place").rename(library.root / "new")

    (note,) = library.index("new", prune=True).notes

    assert note.startswith("2 of the new codes") and len(library.stored_keys()) == 5
    run_command(*shlex.split(note.rpartition(": ndcmh ")[2]), "--cloud", library.cloud_address)
    assert library.stored_keys() == {"new/a.jpg", "new/trip/b.jpg", "unmounted/a.jpg"}


def test_the_keys_of_the_first_release_are_recognised(library, drawn_model):
    decomposed = library.picture(unicodedata.normalize("NFD", "café.jpg"))
    paths = [library.picture("a.jpg"), decomposed, library.root / "gone.jpg"]
    store_bare(library, drawn_model, "image", paths, [Payload(uri=p.as_uri()) for p in paths])
    store_bare(library, drawn_model, "text", paths[2:])
    texts = library.manifest("../texts.jsonl", {"text": "red circles"}, {"text": "blue squares"})
    store_bare(library, drawn_model, "text", [f"{texts.resolve()}#{row}" for row in range(2)])

    library.index("", "../texts.jsonl")
    assert library.stored_keys() == {"a.jpg", unicodedata.normalize("NFC", "café.jpg"), "gone.jpg"}
    assert library.index(prune=True).removed == 2
    left = sorted(row.payloads[0].data for row in library.stored("text").values())
    assert left == [b"blue squares", b"red circles"]
