"""Features from a pretrained network, pinned so that every fog node computes the same."""

import hashlib
import json
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image

from ndcmh import limits
from ndcmh.arrays import Floats
from ndcmh.errors import InvalidInputError
from ndcmh.features import network
from ndcmh.features.cache import FeatureCache, cache_folder
from ndcmh.features.extractor import Extractor, dense_reading_bytes
from ndcmh.features.image import decoding_bytes, open_image
from ndcmh.features.text import check_text
from ndcmh.matrices import single
from ndcmh.media import Medium

MOST_TOKENS = 256
# What running a network may take, beside its weights.
RUNNING_BYTES = 64 * limits.MIB
RUNNING_BYTES_PER_PIXEL = 1024
TOKENISING_BYTES_PER_CHARACTER = 600

_tokenising = threading.Lock()  # a tokeniser changes its own settings on each call


@dataclass(frozen=True)
class Pretrained(Extractor):
    """A network's last hidden state, pooled. Make one with `of`.

    Items go through the network one at a time, so that no item's features depend on its batch.

    Attributes:
        source: A name on the Hugging Face hub, or a folder.
        revision: The hub's commit; None for a folder.
        digest: The SHA-256 of the network's files, which is checked whenever they are loaded.
    """

    gains_from_threads: ClassVar[bool] = False  # PyTorch uses every core already
    runs_network: ClassVar[bool] = True
    source: str
    revision: str | None
    digest: str
    n_features: int = 0

    @classmethod
    def of(cls, source: str | os.PathLike[str]) -> Self:
        """Pin a folder, a hub name or NAME@REVISION as it is now."""
        name, revision = os.fspath(source), ""
        if Path(name).is_dir():
            name = str(Path(name).resolve())
        else:
            name, _, revision = name.partition("@")
        folder, commit = network.locate(name, revision or None)
        pinned = cls(name, commit, network.fingerprint(folder))._configured(folder)
        return replace(pinned, n_features=len(pinned._embed(pinned._example())))

    def _configured(self, folder: Path) -> Self:
        return self

    @abstractmethod
    def _example(self) -> Any:
        """Return any prepared input."""

    @abstractmethod
    def _prepared(self, item: Any) -> np.ndarray:
        """Return what the features of `item` depend on, or raise InvalidInputError."""

    @abstractmethod
    def _embed(self, prepared: np.ndarray) -> Floats:
        """Run the network."""

    @property
    def _network(self) -> network.Network:
        reads_text = self.medium == "text"
        return network.load(self.source, self.revision, self.digest, reads_text=reads_text)

    def read(self, item: Any) -> Floats:
        return self._embed(self._prepared(item))

    def reading_bytes(self, item: Any) -> int:
        return dense_reading_bytes(self.n_features)

    def matrix(self, readings: Sequence[Floats]) -> Floats:
        return np.array(readings, np.float32).reshape(-1, self.n_features)

    @contextmanager
    def reader(self) -> Iterator[Callable[[Any], Floats]]:
        if (folder := cache_folder()) is None:
            yield self.read
            return
        name = hashlib.sha256(f"{self.medium} {self.digest}".encode()).hexdigest()[:32]
        with closing(FeatureCache(folder / f"{name}.sqlite")) as cache:

            def read(item: Any) -> Floats:
                prepared = self._prepared(item)
                key = hashlib.sha256(prepared.tobytes()).digest()
                return cache.get(key, lambda: self._embed(prepared))

            yield read


@dataclass(frozen=True)
class PretrainedImage(Pretrained):
    """The whole picture, scaled to a square. A transformer gives its first token."""

    medium: ClassVar[Medium] = "image"
    side: int = 224
    mean: Sequence[float] = (0.5, 0.5, 0.5)
    spread: Sequence[float] = (0.5, 0.5, 0.5)

    def _configured(self, folder: Path) -> Self:
        try:
            settings = json.loads((folder / "preprocessor_config.json").read_bytes())
            size = settings.get("crop_size") or settings["size"]
            side = int(min(size.values()) if isinstance(size, dict) else size)
            return replace(
                self, side=side, mean=settings["image_mean"], spread=settings["image_std"]
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise InvalidInputError(
                f"{self.source} is not an encoder of images: it needs a preprocessor_config.json "
                "with a size, image_mean and image_std"
            ) from None

    def memory_needed(self, item: Any) -> int:
        running = RUNNING_BYTES + RUNNING_BYTES_PER_PIXEL * self.side**2
        return decoding_bytes(item, 2 * self.side) + running

    def _example(self) -> np.ndarray:
        return np.zeros((self.side, self.side, 3), np.uint8)

    def _prepared(self, item: Any) -> np.ndarray:
        image = open_image(item, 2 * self.side)
        return np.asarray(image.resize((self.side, self.side), Image.Resampling.BICUBIC))

    def _embed(self, prepared: np.ndarray) -> Floats:
        module = self._network.module
        import torch

        pixels = single(np.moveaxis((prepared / 255 - self.mean) / self.spread, -1, 0))
        hidden = module(pixel_values=torch.from_numpy(pixels)[None]).last_hidden_state[0].numpy()
        return np.array(hidden[0] if hidden.ndim == 2 else hidden.mean(axis=(1, 2)))


@dataclass(frozen=True)
class PretrainedText(Pretrained):
    """The mean over the text's first MOST_TOKENS tokens, at unit length."""

    medium: ClassVar[Medium] = "text"

    def memory_needed(self, item: Any) -> int:
        return RUNNING_BYTES + TOKENISING_BYTES_PER_CHARACTER * len(check_text(item))

    def _example(self) -> np.ndarray:
        return self._prepared("example")

    def _prepared(self, item: Any) -> np.ndarray:
        return np.frombuffer(check_text(item).strip().encode(errors="replace"), np.uint8)

    def _embed(self, prepared: np.ndarray) -> Floats:
        module, tokeniser = self._network
        if not len(prepared) and self.n_features:
            return np.zeros(self.n_features, np.float32)
        most = min(MOST_TOKENS, tokeniser.model_max_length)
        with _tokenising:
            text = prepared.tobytes().decode()
            tokens = tokeniser(text, truncation=True, max_length=most, return_tensors="pt")
        mean = module(**tokens).last_hidden_state[0].numpy().mean(axis=0)
        return single(mean / np.linalg.norm(mean))

    def check(self, reading: Floats) -> None:
        if not reading.any():
            raise InvalidInputError("the text is empty")


def pretrained(medium: Medium, source: str | os.PathLike[str]) -> Pretrained:
    """Return the features of a network for "image" or "text" items. See `Pretrained.of`."""
    if medium not in ("image", "text"):
        raise InvalidInputError(f"pretrained features are for image and text items, not {medium}")
    return PretrainedImage.of(source) if medium == "image" else PretrainedText.of(source)
