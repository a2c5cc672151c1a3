"""Random changes to files and to the cloud, checked against a dictionary."""

import random
import shutil

import pytest

from ndcmh.core.sources import source_of
from ndcmh.features.video import sample_frames

NAMES = [
    f"{folder}{stem}"
    for folder in ("", "a/", "a/b/", "é #1/")
    for stem in ("1.jpg", "2 %20.jpg", "ü.jpg", "clip.mp4")
]
CAPTIONS = ["red circles", "blue squares", "green bars"]


def rows_on_disk(root):
    """Return the source of each (modality, key) that the files should give."""
    rows = {}
    for path in [*root.rglob("*.jpg"), *root.rglob("*.mp4")]:
        key = str(path.relative_to(root))
        if path.suffix == ".jpg":
            rows["image", key] = source_of("file", path.read_bytes())
        else:
            for time_s, jpeg in sample_frames(path):
                rows["image", f"{key}#t={time_s}"] = source_of("file", jpeg)
        if path.with_suffix(".txt").exists():
            rows["text", key] = source_of("text", path.with_suffix(".txt").read_text())
    return rows


def rows_in_cloud(library):
    return {
        (modality, key): int(row.sources[0])
        for modality in ("image", "text")
        for key, row in library.stored(modality).items()
    }


def change_something(library, expected, rng):
    name, other = rng.sample(NAMES, 2)
    path = library.root / name
    match rng.choice(["write"] * 4 + ["caption", "uncaption", "delete", "move", "rmtree", "lose"]):
        case "write" if name.endswith(".mp4"):
            library.video(name, rng.sample([1, 2, 4, 8], rng.randint(1, 3)))
        case "write":
            library.picture(name, rng.randrange(3))
        case "caption":
            library.write(path.with_suffix(".txt"), rng.choice(CAPTIONS))
        case "uncaption":
            path.with_suffix(".txt").unlink(missing_ok=True)
        case "delete":
            path.unlink(missing_ok=True)
        case "move" if path.exists() and other.endswith(path.suffix):
            path.rename(library.write(other, b""))
        case "rmtree" if path.parent != library.root:
            shutil.rmtree(path.parent, ignore_errors=True)
        case "lose" if expected:
            modality, key = rng.choice(sorted(expected))
            library.cloud.delete(library.collection, modality, [f"{library.root}/{key}"])
            del expected[modality, key]


@pytest.mark.parametrize("seed", range(3))
def test_the_cloud_follows_the_files_and_only_differences_are_encoded(library, tmp_path, seed):
    rng, expected = random.Random(seed), {}
    library.picture("always.jpg")
    for _ in range(15):
        for _ in range(rng.randrange(8)):
            change_something(library, expected, rng)
        if rng.random() < 0.15:
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        prune = rng.random() < 0.4
        wanted = rows_on_disk(library.root)
        n_different = len(wanted.items() - expected.items())
        videos = {key.partition("#t=")[0] for _, key in wanted if "#t=" in key}
        kept = {
            (modality, key): source
            for (modality, key), source in expected.items()
            if not prune and not (modality == "image" and key.partition("#t=")[0] in videos)
        }
        expected = kept | wanted

        summary = library.index(prune=prune)

        assert rows_in_cloud(library) == expected
        assert (summary.stored, summary.failures) == (n_different, [])
        assert summary.unchanged + summary.edited == len(wanted) - n_different
        assert summary.gone == len(expected) - len(wanted)
