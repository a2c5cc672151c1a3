"""The feature cache: what it finds, its bound, sharing it, and damage."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ndcmh.core.sources import source_of
from ndcmh.errors import InvalidInputError
from ndcmh.features import cache
from ndcmh.features.cache import FeatureCache
from ndcmh.features.text import TextFeatures
from ndcmh.features.two_tower import ImageTower

VECTORS = {source: np.full(300, source % 1000, np.float32) for source in (1, 2, 2**64 - 1)}
WRITER = """
import sys, pathlib, numpy, ndcmh.features.cache as cache
shared = cache.FeatureCache(pathlib.Path(sys.argv[1]))
for source in range(int(sys.argv[2]), 200, 2):
    shared.put({source: numpy.full(300, source)})
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache" / "features.sqlite"


@pytest.fixture
def tower(tmp_path, monkeypatch):
    """An image tower whose network gives a picture's mean colour."""
    monkeypatch.setenv("NDCMH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(ImageTower, "embed", lambda _, all_: np.float32(all_).mean(axis=(1, 2)))
    return ImageTower("name", None, "digest", 3, size=[4, 4], scaled=[4, 4])


def test_a_file_is_found_by_its_contents_and_not_decoded_again(tower, tmp_path, monkeypatch):
    photo = tmp_path / "photo.png"
    for colour in ((9, 8, 7), (1, 2, 3)):
        Image.new("RGB", (8, 8), colour).save(photo)
        assert np.array_equal(tower.read_all([photo]), [colour])
    monkeypatch.setattr(ImageTower, "prepare", None)
    assert np.array_equal(tower.read_all([photo.read_bytes(), str(photo)]), 2 * [colour])

    sources = [source_of("file", photo.read_bytes())]
    assert np.array_equal(replace(tower, source="moved").cached(sources), [colour])
    for other in (replace(tower, digest="new"), replace(tower, resample=2), TextFeatures()):
        assert other.cached(sources) == [None]
    monkeypatch.setenv("NDCMH_CACHE", "")
    assert tower.cached(sources) == [None]


def test_each_item_keeps_its_place_among_hits_misses_and_errors(tower, tmp_path):
    photos = [tmp_path / f"{shade}.png" for shade in range(150)]
    for shade, photo in enumerate(photos):
        if shade % 7:
            Image.new("L", (4, 4), shade).save(photo)
    list(tower.read_each(photos[::2]))
    found = [
        None if isinstance(outcome, InvalidInputError) else outcome[0]
        for outcome in tower.read_each(photos)
    ]
    assert found == [shade if shade % 7 else None for shade in range(150)]


def test_a_full_cache_drops_its_oldest_vectors_and_stops_growing(path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10 * 1200)
    shared = FeatureCache(path)
    for source in range(200):
        shared.put({source: np.ones(300)})
    assert [each is not None for each in shared.get(range(200))] == 190 * [False] + 10 * [True]
    assert path.stat().st_size < 50 * 1200


def test_processes_write_at_once_and_lose_nothing(path):
    command = [sys.executable, "-W", "error::UserWarning", "-c", WRITER, path]
    writers = [subprocess.Popen([*command, first]) for first in "01"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert [vector[0] for vector in FeatureCache(path).get(range(200))] == list(range(200))


@pytest.mark.filterwarnings("ignore:features are not cached")
def test_damage_anywhere_never_gives_a_wrong_vector(path):
    FeatureCache(path).put(VECTORS)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for place in rng.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 300):
        damaged = bytearray(whole)
        damaged[place] ^= rng.integers(1, 256)
        path.write_bytes(damaged)
        for found, stored in zip(FeatureCache(path).get([*VECTORS]), VECTORS.values(), strict=True):
            assert found is None or np.array_equal(found, stored)


def test_a_vector_under_another_items_source_is_not_believed(path):
    FeatureCache(path).put(VECTORS)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE features SET source = ? WHERE rowid = 1", [(7).to_bytes(8, "little")])
    assert FeatureCache(path).get([7]) == [None]


def test_a_ruined_cache_costs_a_warning_and_starts_again(path):
    path.parent.mkdir()
    path.write_bytes(b"x" * 4096)
    with pytest.warns(UserWarning, match="features are not cached"):
        assert FeatureCache(path).get([1]) == [None]
    FeatureCache(path).put(VECTORS)
    assert np.array_equal(FeatureCache(path).get([*VECTORS]), [*VECTORS.values()])


def test_a_cache_that_cannot_be_written_costs_a_warning(path):
    path.parent.touch()
    with pytest.warns(UserWarning, match="features are not cached"):
        FeatureCache(path).put(VECTORS)
