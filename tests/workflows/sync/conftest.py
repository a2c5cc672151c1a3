"""A library of generated files, and a real cloud and fog to keep in step with it."""

import io
import json
from itertools import count

import numpy as np
import pytest
from PIL import ExifTags, Image

from media_files import numbered_picture, write_video
from ndcmh import Client
from ndcmh_cli.workflows.sync import file_cache
from ndcmh_cli.workflows.sync.options import SyncOptions
from ndcmh_cli.workflows.sync.run import index_paths
from services import cloud_server, fog_server

NUMBERS = count()


class Library:
    """Files below `root`, and a new collection to index them into."""

    def __init__(self, root, cloud, cloud_address, fog_address, model):
        self.root, self.cloud = root, cloud
        self.cloud_address, self.fog_address = cloud_address, fog_address
        self.collection = f"c{next(NUMBERS)}"
        cloud.create_collection(self.collection, model=model)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def picture(self, name, number=None, taken=None):
        """Write a picture that differs from every other, unless it has the same `number`."""
        number = next(NUMBERS) if number is None else number
        file, exif = io.BytesIO(), Image.Exif()
        exif[ExifTags.Base.ImageDescription] = f"{number:08}"
        if taken:
            exif.get_ifd(ExifTags.IFD.Exif).update(
                {ExifTags.Base.DateTimeOriginal: taken, ExifTags.Base.OffsetTimeOriginal: "+00:00"}
            )
        Image.fromarray(numbered_picture(number)).save(file, "JPEG", exif=exif)
        return self.write(name, file.getvalue())

    def video(self, name, numbers, **options):
        """Write a video that shows each of `numbers` for two seconds."""
        pictures = [numbered_picture(number) for number in numbers for _ in range(2)]
        return write_video(self.write(name, b""), pictures, rate=1, key_interval=2, **options)

    def manifest(self, name, *rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def index(self, *names, on_stage=None, stop=None, **options):
        return index_paths(
            [self.root / name for name in names or [""]],
            [self.fog_address],
            options=SyncOptions(self.collection, **options),
            on_stage=on_stage or (lambda name, total: lambda steps: None),
            stop=stop,
        )

    def stored(self, modality="image"):
        """Return each row as a batch of one, under its key less the root."""
        pages = self.cloud.export(self.collection, modality, with_payloads=True)
        return {
            key.removeprefix(f"{self.root}/"): page.take(np.array([row]))
            for page in pages
            for row, key in enumerate(page.keys)
        }

    def stored_keys(self, modality="image"):
        return set(self.stored(modality))


@pytest.fixture(scope="module")
def servers(tmp_path_factory, drawn_model):
    with cloud_server(tmp_path_factory.mktemp("cloud")) as server, Client(server.address) as cloud:
        cloud.publish_model(drawn_model)
        with fog_server(server.address) as fog:
            yield cloud, server.address, fog.address


@pytest.fixture
def library(servers, tmp_path, monkeypatch, drawn_model):
    monkeypatch.setenv("NDCMH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NDCMH_FOG", servers[2])
    (tmp_path / "library").mkdir()
    return Library(tmp_path / "library", *servers, drawn_model)


@pytest.fixture
def settled(monkeypatch):
    """Lets files be cached as soon as they are written, which saves a test a wait."""
    monkeypatch.setattr(file_cache, "FINE_TICK_NS", 0)
    monkeypatch.setattr(file_cache, "COARSE_TICK_NS", 0)
