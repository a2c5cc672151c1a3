"""Features that took long to compute, kept between runs."""

import os
import sqlite3
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ndcmh.core.arrays import Floats
from ndcmh.core.files import user_cache


def cache_folder() -> Path | None:
    """Return NDCMH_CACHE, which may be empty for no cache, or else a folder in the user's cache."""
    if (chosen := os.environ.get("NDCMH_CACHE")) is not None:
        return Path(chosen) if chosen else None
    cache = user_cache()
    return cache and cache / "ndcmh"


class FeatureCache:
    """One extractor's float32 vectors, by the digest of each item. Threads may share it.

    A cache that cannot be read or written costs a warning and time, never a result.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._db: sqlite3.Connection | None = None
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)
        self._run("PRAGMA journal_mode = WAL")
        self._run("PRAGMA synchronous = NORMAL")
        self._run("CREATE TABLE IF NOT EXISTS features (item BLOB PRIMARY KEY, vector BLOB)")

    def get(self, key: bytes, compute: Callable[[], Floats]) -> Floats:
        """Return the vector stored under `key`, computing and storing it if there is none."""
        if found := self._run("SELECT vector FROM features WHERE item = ?", key):
            return np.frombuffer(found[0], "<f4")
        vector = compute()
        self._run("REPLACE INTO features VALUES (?, ?)", key, vector.astype("<f4").tobytes())
        return vector

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _run(self, statement: str, *values: bytes) -> tuple[bytes] | None:
        with self._lock:
            try:
                return self._db.execute(statement, values).fetchone() if self._db else None
            except sqlite3.Error as error:
                self._give_up(error)
                return None

    def _give_up(self, error: Exception) -> None:
        self.close()
        warnings.warn(f"features are not cached in {self._path}: {error}", stacklevel=2)
