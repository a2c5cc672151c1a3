"""Features that took long to compute, kept between runs."""

import os
import sqlite3
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from ndcmh.core import limits
from ndcmh.core.arrays import Floats
from ndcmh.core.files import user_cache

MAX_BYTES = 2048 * limits.MIB  # of one extractor's vectors
LOCK_WAIT_S = 30
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
SCHEMA = "CREATE TABLE IF NOT EXISTS features (source BLOB UNIQUE, checksum INTEGER, vector BLOB)"


def cache_folder() -> Path | None:
    """Return NDCMH_CACHE, which may be empty for no cache, or else a folder in the user's cache."""
    if (chosen := os.environ.get("NDCMH_CACHE")) is not None:
        return Path(chosen) if chosen else None
    cache = user_cache()
    return cache and cache / "ndcmh"


class FeatureCache:
    """One extractor's float32 vectors, by each item's source. Threads and processes may share it.

    Past MAX_BYTES, the oldest vectors are dropped. A cache that is damaged, or cannot be read or
    written, costs a warning and time, never a result.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, sources: Sequence[int]) -> list[Floats | None]:
        """Return the vector of each source, or None where there is none."""
        vectors: list[Floats | None] = [None] * len(sources)
        with self._or_warn():
            if not self._path.exists():
                return vectors
            with self._transaction() as db:
                for row, key in enumerate(map(_key, sources)):
                    query = "SELECT checksum, CAST(vector AS BLOB) FROM features WHERE source = ?"
                    checksum, data = db.execute(query, (key,)).fetchone() or (None, None)
                    if data and checksum == zlib.crc32(key + data):
                        vectors[row] = np.frombuffer(data, "<f4")
        return vectors

    def put(self, vectors: Mapping[int, Floats]) -> None:
        """Store vectors of one width, by source."""
        if not vectors:
            return
        rows = []
        for source, vector in vectors.items():
            key, data = _key(source), vector.astype("<f4").tobytes()
            rows.append((key, zlib.crc32(key + data), data))
        with self._or_warn():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._transaction() as db:
                db.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)
                db.execute(
                    "DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?",
                    (MAX_BYTES // len(data),),
                )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=LOCK_WAIT_S)) as db, db:
            db.execute("PRAGMA synchronous = OFF")  # the checksums catch what a power cut leaves
            db.execute(SCHEMA)
            yield db

    @contextmanager
    def _or_warn(self) -> Iterator[None]:
        """Turn a failure into a warning. A damaged file is removed, so that a new one can start."""
        try:
            yield
        except (OSError, sqlite3.Error, UnicodeError) as error:  # SQLite quotes a damaged schema
            warnings.warn(f"features are not cached in {self._path}: {error}", stacklevel=1)
            if isinstance(error, UnicodeError) or getattr(error, "sqlite_errorcode", 0) in DAMAGE:
                with suppress(OSError):
                    self._path.unlink()


def _key(source: int) -> bytes:
    return int(source).to_bytes(8, "little")
