"""Indexing again stores what is new or changed, and nothing else."""

import json
import os
import threading
from datetime import UTC, datetime

import pytest

from commands_in_process import run_command
from media_files import write_tone
from ndcmh import Payload
from ndcmh.core import limits
from ndcmh.core.sources import source_of
from ndcmh.errors import InvalidInputError
from ndcmh.features import video
from ndcmh_cli.workflows.sync import rows, stored


def test_only_new_and_changed_files_are_encoded(library):
    for name in ("a.jpg", "b.jpg", "touched.jpg"):
        library.picture(name)
    assert library.index().added == 3
    library.picture("b.jpg")
    library.picture("c.jpg")
    (library.root / "touched.jpg").touch()

    again = library.index()

    assert (again.stored, again.added, again.unchanged) == (2, 1, 2)
    assert (library.index().stored, library.index(force=True).stored) == (0, 4)


def test_unchanged_files_are_not_read_and_videos_not_decoded(library, settled, monkeypatch):
    library.picture("a.jpg")
    library.video("clip.mp4", [1, 2, 4])
    library.write("clip.txt", "red circles")
    library.index()
    library.write("clip.txt", "blue squares")
    monkeypatch.setattr(video, "sample_frames", None)
    monkeypatch.setattr(rows, "_taken_at", None)

    again = library.index()

    assert (again.stored, again.unchanged, again.failures) == (1, 4, [])
    assert library.stored("text")["clip.mp4"].payloads[0].data == b"blue squares"


def test_a_change_that_keeps_the_size_and_the_time_is_noticed(library):
    path = library.picture("a.jpg", 1)
    library.index()
    library.index()
    before = path.stat()
    library.picture("a.jpg", 257)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size

    assert library.index().stored == 1


def test_what_others_deleted_or_replaced_is_restored(library, settled, drawn_model):
    paths = [library.picture(name) for name in ("deleted.jpg", "replaced.jpg", "fine.jpg")]
    clip = library.video("clip.mp4", [1, 2, 4])
    library.index()
    library.cloud.delete(library.collection, None, [str(paths[0]), f"{clip}#t=2.0"])
    code = drawn_model.encode("text", ["red"])
    library.cloud.upsert(library.collection, "image", [str(paths[1])], code, model=drawn_model)

    again = library.index()

    assert (again.stored, again.added, again.unchanged) == (3, 2, 3)
    assert library.stored()["replaced.jpg"].sources == source_of("file", paths[1].read_bytes())


@pytest.mark.parametrize("cache", ["", "damaged"])
def test_without_a_cache_nothing_is_encoded_again(library, monkeypatch, tmp_path, recwarn, cache):
    library.picture("a.jpg")
    library.video("clip.mp4", [1, 2])
    library.index()
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "files-1.sqlite").write_bytes(b"x" * 5000)
    monkeypatch.setenv("NDCMH_CACHE", cache and str(tmp_path / cache))

    again = library.index()

    assert (again.stored, again.unchanged) == (0, 3)
    assert ["cannot be used" in str(each.message) for each in recwarn] == [True] * bool(cache)


def test_a_file_indexed_alone_and_with_its_folder_is_stored_once(library):
    library.picture("beach/a.jpg")
    library.picture("beach/b.jpg")
    library.write("beach/a.txt", "red circles")
    (library.root.parent / "link").symlink_to(library.root)

    assert library.index("beach/a.jpg", "beach/a.txt", "../link/beach/b.jpg").added == 3
    assert library.index().added == library.index("beach/a.jpg").stored == 0
    assert {key: row.tags[0] for key, row in library.stored().items()} == {
        "beach/a.jpg": ["beach"],
        "beach/b.jpg": ["beach"],
    }


def test_of_several_paths_a_bad_one_fails_alone(library):
    library.picture("one/IMG_0001.jpg")
    library.picture("two/IMG_0001.jpg")
    library.write("notes.pdf", b"%PDF\0\1")

    summary = library.index("one", "absent", "notes.pdf", "two")

    assert library.stored_keys() == {"one/IMG_0001.jpg", "two/IMG_0001.jpg"}
    assert [key for _, key, _ in summary.failures] == [
        str(library.root / name) for name in ("absent", "notes.pdf")
    ]


def test_two_data_sets_with_one_id_do_not_replace_each_other(library):
    for folder in ("one", "two"):
        library.picture(f"{folder}/IMG_0001.jpg")
        row = {"id": "IMG_0001", "image": "IMG_0001.jpg", "caption": f"{folder} red circles"}
        library.manifest(f"{folder}/list.jsonl", row)

    both = library.index("one/list.jsonl", "two/list.jsonl")

    assert (both.stored, len(both.failures)) == (2, 2) and "--force" in both.failures[0][2]
    assert library.stored("text")["IMG_0001"].payloads[0].data == b"one red circles"
    forced = library.index("two/list.jsonl", force=True)
    assert forced.stored == 2 and "same ids" in forced.notes[0]


@pytest.mark.parametrize("n_sounds", [1, 5])
def test_a_mixed_folder_is_indexed_and_the_rest_is_named(library, n_sounds):
    good = library.picture("a.jpg")
    library.video("clip.mp4", [1, 2])
    library.write("broken.jpg", good.read_bytes()[:200])
    library.write("broken.mp4", (library.root / "clip.mp4").read_bytes()[:300])
    library.write("empty.jpg", b"")
    library.write("notes.pdf", b"%PDF\0\1")
    for number in range(n_sounds):
        write_tone(str(library.root / f"memo{number}.wav"), 440, "pcm_s16le")
    command = ("index", library.root, "--collection", library.collection)

    printed, as_json = run_command(*command), json.loads(run_command(*command, "--json").stdout)

    assert library.stored_keys() == {"a.jpg", "clip.mp4#t=0.0", "clip.mp4#t=2.0"}
    assert printed.exit_code == 1 and "3 new, 0 replaced, 3 failed" in printed.stdout
    assert all(name in printed.stdout for name in ("broken.mp4", "notes.pdf", "memo0.wav"))
    assert len(as_json["skipped"]) == 1 + n_sounds and as_json["unchanged"] == 3
    failed = {each["key"].rpartition("/")[2] for each in as_json["failures"]}
    assert failed == {"broken.jpg", "broken.mp4", "empty.jpg"}


def test_a_view_that_the_fog_does_not_encode_is_refused(library):
    write_tone(str(library.root / "memo.wav"), 440, "pcm_s16le")
    with pytest.raises(InvalidInputError, match=r"cannot index 'audio'.*--modality"):
        library.index()


def test_a_frame_names_its_video_and_time(library, monkeypatch):
    clip = library.video("my clip.mp4", [1, 2, 4])
    library.write("my clip.txt", "red circles")
    library.index()
    monkeypatch.chdir(library.root)
    cloud = ("--cloud", library.cloud_address)

    (payload,) = library.stored()["my clip.mp4#t=2.0"].payloads
    lines = run_command("items", "get", library.collection, "image", "my clip.mp4", *cloud).stdout
    deleted = run_command("items", "delete", library.collection, "./my clip.mp4", *cloud).stdout

    assert (payload.uri, payload.metadata) == (f"{clip.as_uri()}#t=2.0", {"time_s": 2.0})
    assert len(lines.splitlines()) == 3 and deleted == "Deleted 4 codes\n"


def test_whole_items_are_compared_within_the_limit_of_a_reply(library, monkeypatch):
    sizes = [library.picture(f"{number}.jpg").stat().st_size for number in range(30)]
    library.index()
    assert library.index(keep="items").stored == 30
    monkeypatch.setattr(limits, "MESSAGE_BYTES", limits.MESSAGE_BYTES._replace(most=8 * max(sizes)))
    monkeypatch.setattr(stored, "GATHERING_S", 60)

    assert library.index(keep="items").unchanged == library.index().unchanged == 30


def test_other_tags_in_a_manifest_are_an_edit(library):
    def index(*labels):
        lines = ({"image": f"{n}.jpg", "label": label} for n, label in enumerate(labels))
        return library.index(library.manifest("list.jsonl", *lines))

    for number in range(3):
        library.picture(f"{number}.jpg")
    index("cat", "cat", "cat")

    again = index("dog", "x" * 300, "cat")

    assert (again.stored, again.edited, again.unchanged, len(again.failures)) == (0, 1, 1, 1)
    tags = {key: row.tags[0] for key, row in library.stored().items()}
    assert tags == {"0.jpg": ["dog"], "1.jpg": ["cat"], "2.jpg": ["cat"]}


def test_what_was_added_to_an_item_outlives_a_change_of_its_file(library):
    key = str(library.picture("beach/a.jpg"))
    library.index()
    added = {"fields": {"stars": 5}, "metadata": {"note": "mine"}}
    library.cloud.edit(library.collection, "image", [key], tags=["favourite"], uri="x:", **added)

    assert library.index().edited == 1
    library.picture("beach/a.jpg")
    assert library.index().stored == 1
    row = library.stored()["beach/a.jpg"]
    assert (row.tags, row.fields) == ([["beach", "favourite"]], [added["fields"]])
    assert row.payloads == [Payload(uri=f"file://{key}", metadata=added["metadata"])]


def test_another_choice_of_what_to_keep_is_an_edit(library):
    library.picture("a.jpg")
    library.write("a.txt", "red circles")
    library.video("clip.mp4", [1])

    def payloads():
        return [row.payloads for m in ("image", "text") for row in library.stored(m).values()]

    library.index()
    kept = payloads()
    assert library.index(keep="codes").edited == 3 and payloads() == [[Payload()]] * 3
    assert library.index().edited == 3 and payloads() == kept


def test_the_time_is_the_date_of_the_photo_or_frame(library):
    noon = datetime(2020, 5, 17, 12, tzinfo=UTC)
    library.picture("dated.jpg", taken="2020:05:17 12:00:00")
    library.write("dated.txt", "red circles")
    library.picture("undated.jpg")
    library.video("clip.mp4", [1, 2], metadata={"creation_time": noon.isoformat()})

    def times(modality):
        return {key: row.fields[0].get("time") for key, row in library.stored(modality).items()}

    library.index()
    assert times("text") == {"dated.jpg": noon.timestamp()}
    assert times("image") == {
        "dated.jpg": noon.timestamp(),
        "undated.jpg": None,
        "clip.mp4#t=0.0": noon.timestamp(),
        "clip.mp4#t=2.0": noon.timestamp() + 2,
    }
    assert library.index().unchanged == 5
    library.picture("dated.jpg")
    library.index()
    assert times("image")["dated.jpg"] is times("text")["dated.jpg"] is None


def test_a_stopped_run_removes_nothing_and_the_next_goes_on(library):
    library.picture("gone.jpg")
    library.index()
    (library.root / "gone.jpg").unlink()
    for number in range(150):
        library.picture(f"{number}.jpg")
    stop, stages = threading.Event(), {}

    def stopping(name, total):
        return lambda steps: stop.set() if name == "Encoding" else None

    def counting(name, total):
        stages[name] = [total]
        return stages[name].append

    first = library.index(prune=True, on_stage=stopping, stop=stop)
    assert first.stopped and 0 < first.stored < 150 and "gone.jpg" in library.stored_keys()
    second = library.index(prune=True, on_stage=counting)

    assert (second.stored, second.removed) == (150 - first.stored, 1)
    assert all(total == sum(steps) for total, *steps in stages.values())


def test_resume_is_accepted_and_skips_what_is_stored(library):
    library.picture("a.jpg")
    command = ("index", library.root, "--collection", library.collection)
    run_command(*command)

    assert "0 new, 0 replaced, 0 failed; 1 unchanged" in run_command(*command, "--resume").stdout
