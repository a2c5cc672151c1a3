"""One tower of a network, loaded and ready to turn batches into vectors."""

import logging
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ndcmh.core.arrays import Floats
from ndcmh.core.media import Medium
from ndcmh.errors import InvalidInputError
from ndcmh.features import network
from ndcmh.features.pooling import Pooling, pool

# The transformers classes that load one tower alone, by the network's model_type.
TOWER_CLASSES = {
    "siglip": {"image": "SiglipVisionModel", "text": "SiglipTextModel"},
    "clip": {"image": "CLIPVisionModelWithProjection", "text": "CLIPTextModelWithProjection"},
}
# The one token of the last layer that a tower reads, where it has a fixed place.
READ_TOKENS = {("siglip", "text"): -1, ("clip", "image"): 0}
# How far up a tower its tokens can be merged at little cost. That is known only of SigLIP.
MERGE_DEPTHS = {("siglip", "image"): 0.5, ("siglip", "text"): 0.34}
LEAST_INT8_CHANNELS = 256  # narrower layers gain no time
LEAST_INT8_COSINE = 0.98  # to float32, on a trial item
TRIAL_TEXT = "two children play with a red ball on the beach at sunset"

log = logging.getLogger(__name__)
_using_gpu = threading.Lock()  # not every kind may be used from two threads at once


def read_config(source: str, folder: Path) -> Any:
    """Return the transformers configuration of a two-tower network, or of an image encoder."""
    with network.reading_files(source) as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, **network.LOCAL_ONLY)
    if config.model_type.startswith("siglip2"):
        raise InvalidInputError(
            f"{source} is a NaFlex variant, whose pictures vary in size; choose a SigLIP 2 of "
            "fixed size, such as google/siglip2-base-patch16-224"
        )
    if hasattr(config, "text_config") and config.model_type not in TOWER_CLASSES:
        raise InvalidInputError(
            f"{source} is a {config.model_type} network; choose a SigLIP, SigLIP 2 or CLIP"
        )
    return config


class Tower:
    """A tower on the GPU if PyTorch sees one, and otherwise on the processor. Threads may share it.

    Attributes:
        network: The module and, for texts, the tokeniser.
        runtime: "int8", "float32", or the kind of GPU, such as "cuda".
    """

    def __init__(self, source: str, folder: Path, medium: Medium) -> None:
        import torch

        config = read_config(source, folder)
        self._kind = config.model_type
        options: dict[str, Any] = {}
        if self._kind in TOWER_CLASSES:
            own = config.text_config if medium == "text" else config.vision_config
            if self._kind == "clip":
                own.projection_dim = config.projection_dim  # a tower's own may be a stale default
            options = {"class_name": TOWER_CLASSES[self._kind][medium], "config": own}
        self.network = network.read_network(source, folder, reads_text=medium == "text", **options)
        gpu = torch.accelerator.current_accelerator(check_available=True)
        self._device = gpu or torch.device("cpu")
        self._turn = _using_gpu if gpu else nullcontext()
        with self._turn:
            self.network.module.to(self._device)
        self._tokenising = threading.Lock()  # a tokeniser changes its own settings on each call
        self.runtime: str = gpu.type if gpu else "float32"
        if not gpu and self._kind in TOWER_CLASSES:
            self._use_int8(medium)
        threads = torch.get_num_threads()
        log.info("loaded the %s tower of %s: %s, %d threads", medium, source, self.runtime, threads)

    def _use_int8(self, medium: Medium) -> None:
        """Swap in the 8-bit layers, unless this network's vectors would suffer."""
        from ndcmh.features import int8_encoder, int8_linear

        module = self.network.module
        if module.config.hidden_size < LEAST_INT8_CHANNELS or not int8_linear.is_supported():
            return
        owner = next(each for each in module.modules() if hasattr(each, "encoder"))
        exact, original = self._trial_vector(medium), owner.encoder
        owner.encoder = int8_encoder.Int8Encoder(
            original,
            merge_depth=MERGE_DEPTHS.get((self._kind, medium)),
            read_token=READ_TOKENS.get((self._kind, medium)),
        )
        if (self._kind, medium) == ("siglip", "image"):
            owner.head.attention = int8_encoder.ProbeAttention(owner.head)
        if exact @ self._trial_vector(medium) >= LEAST_INT8_COSINE:
            self.runtime = "int8"
        else:
            owner.encoder = original

    def _trial_vector(self, medium: Medium) -> Floats:
        config = self.network.module.config
        if medium == "text":
            tokens = self.tokenise(TRIAL_TEXT)[: config.max_position_embeddings - 2]
            (vector,) = self.embed_tokens([np.array(tokens)])
        else:
            from sklearn.datasets import load_sample_image

            photo = Image.fromarray(load_sample_image("china.jpg")).resize(2 * (config.image_size,))
            pixels = np.array([photo], np.float32).transpose(0, 3, 1, 2) / 127.5 - 1
            (vector,) = self.embed_pixels(pixels, "pooler")
        return np.asarray(vector / np.linalg.norm(vector))

    def run(self, **inputs: np.ndarray) -> Any:
        """Return the module's outputs, with their tensors on the processor."""
        import torch

        with self._turn, torch.inference_mode():
            outputs = self.network.run(
                **{name: torch.from_numpy(each).to(self._device) for name, each in inputs.items()}
            )
            for name, value in list(outputs.items()):
                if torch.is_tensor(value):
                    outputs[name] = value.cpu()
        return outputs

    def embed_pixels(self, pixels: Floats, pooling: Pooling) -> Floats:
        """Return the vectors of (n, 3, height, width) normalised pixels."""
        outputs = self.run(pixel_values=pixels)
        if self._kind == "clip":
            return np.asarray(outputs.image_embeds.numpy())
        return np.array([pool(outputs, pooling, row) for row in range(len(pixels))])

    def tokenise(self, text: str) -> list[int]:
        """Return the text's tokens, without the marks around them; none if all are unknown."""
        tokeniser = self.network.tokeniser
        with self._tokenising:
            tokens: list[int] = tokeniser.encode(
                text, add_special_tokens=False, split_special_tokens=True, verbose=False
            )
            is_readable = tokeniser.decode(tokens, skip_special_tokens=True).strip()
        return tokens if is_readable else []

    def embed_tokens(self, windows: Sequence[np.ndarray]) -> Floats:
        """Return the vectors of runs of tokens, each of which fits the context with its marks."""
        tokeniser = self.network.tokeniser
        if self._kind == "clip":  # its tokens see only earlier ones, so padding changes nothing
            start, length = [tokeniser.bos_token_id], max(map(len, windows)) + 2
        else:
            start, length = [], self.network.module.config.max_position_embeddings
        tokens = np.full((len(windows), length), tokeniser.pad_token_id, np.int64)
        for row, window in zip(tokens, windows, strict=True):
            marked = [*start, *window, tokeniser.eos_token_id]
            row[: len(marked)] = marked
        outputs = self.run(input_ids=tokens)
        vectors = outputs.text_embeds if self._kind == "clip" else outputs.pooler_output
        return np.asarray(vectors.numpy())


def load_tower(source: str, revision: str | None, digest: str, medium: Medium) -> Tower:
    """Return a tower of the network whose files have this `digest`. It is loaded only once."""
    with network.LOADING:
        return _load_tower(source, revision, digest, medium)


@lru_cache(4)
def _load_tower(source: str, revision: str | None, digest: str, medium: Medium) -> Tower:
    return Tower(source, network.verified_folder(source, revision, digest), medium)
