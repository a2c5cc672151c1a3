"""The model files that a device has fetched, kept on its disk so that each is fetched once."""

import hashlib
from contextlib import suppress
from pathlib import Path

from ndcmh.core.files import replacing
from ndcmh.errors import InvalidInputError
from ndcmh.features.cache import cache_folder
from ndcmh.hashing.model import HashModel

KEPT_FILES = 8  # the ones used last


def load(version: str, modality: str) -> HashModel | None:
    """Return one modality of a model, if a sound copy of it is on the disk."""
    if path := _path(version, modality):
        with suppress(OSError, InvalidInputError):
            model = HashModel.load(path)
            if model.version == version and modality in model.functions:
                with suppress(OSError):
                    path.touch()
                return model
    return None


def keep(data: bytes, version: str, modality: str) -> HashModel:
    """Return the model in `data`, and save its file if the disk allows."""
    model = HashModel.from_bytes(data)
    if path := _path(version, modality):
        with suppress(OSError, InvalidInputError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_bytes(data)
            files = sorted(path.parent.glob("*.model"), key=lambda file: file.stat().st_mtime)
            for file in files[:-KEPT_FILES]:
                file.unlink()
    return model


def _path(version: str, modality: str) -> Path | None:
    name = hashlib.sha256(f"{version}/{modality}".encode()).hexdigest()[:32]
    cache = cache_folder()
    return cache / "models" / f"{name}.model" if cache else None
