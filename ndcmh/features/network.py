"""Finding a pretrained network's files, verifying their digest, and loading them."""

import hashlib
import threading
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ndcmh.errors import FailedPreconditionError, InvalidInputError, NotFoundError

# Settings, weights and tokenisers. Pickles and code are never fetched.
FILES = ("*config.json", "model*.safetensors*", "*token*.json", "vocab.*", "merges.txt", "*.model")
MASKED_AUTOENCODER = "vit_mae"

_loading = threading.Lock()


class Network(NamedTuple):
    """A network ready to run.

    Attributes:
        module: The PyTorch module.
        tokeniser: None if it reads images.
        has_pooler: Whether its files have all the weights of any pooler that it builds.
        was_masked: Whether its settings hide random patches, which `run` never does.
    """

    module: Any
    tokeniser: Any
    has_pooler: bool
    was_masked: bool

    def run(self, **inputs: Any) -> Any:
        """Return the network's outputs for a batch of one."""
        if self.module.config.model_type == MASKED_AUTOENCODER:
            import torch

            # It shuffles the patches by this noise even when it hides none.
            n_patches = self.module.embeddings.patch_embeddings.num_patches
            inputs["noise"] = torch.arange(n_patches)[None]
        return self.module(**inputs)


def locate(source: str, revision: str | None) -> tuple[Path, str | None]:
    """Return the folder of a local or hub `source`, fetching it if need be, and its hub commit."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise FailedPreconditionError(
            f"the features of {source} need PyTorch; run: pip install 'ndcmh[pretrained]'"
        )
    if revision is None and Path(source).is_dir():
        return Path(source), None
    from huggingface_hub import snapshot_download  # type: ignore[import-not-found,unused-ignore]

    try:
        folder = Path(snapshot_download(source, revision=revision, allow_patterns=list(FILES)))
    except Exception as error:  # the hub's client has many kinds, from several HTTP libraries
        reason = str(error).strip().partition("\n")[0]
        raise NotFoundError(
            f"{source} is no folder, and the hub cannot give it: {reason}"
        ) from None
    return folder, folder.name


def fingerprint(folder: Path) -> str:
    """Return the SHA-256 of the files in `folder` that decide what the network computes."""
    digest = hashlib.sha256()
    for path in sorted({path for pattern in FILES for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def load(source: str, revision: str | None, digest: str, *, reads_text: bool) -> Network:
    """Return the network whose files have this `digest`. A process loads each only once."""
    with _loading:
        return _load(source, revision, digest, reads_text)


@lru_cache(4)
def _load(source: str, revision: str | None, digest: str, reads_text: bool) -> Network:
    folder, _ = locate(source, revision)
    if fingerprint(folder) != digest:
        raise FailedPreconditionError(
            f"the files of {source} are not those that the model was trained with; "
            "restore them, or train again"
        )
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    options = {"local_files_only": True, "trust_remote_code": False}
    try:
        module, loading_info = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **options
        )
        tokeniser = None
        if reads_text:
            tokeniser = transformers.AutoTokenizer.from_pretrained(folder, **options)
    except Exception as error:  # each architecture's loader fails in its own way
        raise InvalidInputError(
            f"cannot load {source}, which needs safetensors weights and no code of its own: {error}"
        ) from None
    # Missing weights would be drawn at random, differently at each fog node. A pooler is optional.
    if missing := [key for key in loading_info["missing_keys"] if "pooler" not in key]:
        raise InvalidInputError(f"{source} lacks weights such as {min(missing)}")
    if not reads_text and hasattr(module, "vision_model"):  # one of a pair, as in CLIP and SigLIP
        module = module.vision_model
    elif module.main_input_name != ("input_ids" if reads_text else "pixel_values"):
        raise InvalidInputError(
            f"{source} is not an encoder of {'text' if reads_text else 'images'}"
        )
    was_masked = False
    if module.config.model_type == MASKED_AUTOENCODER:
        was_masked = module.config.mask_ratio > 0
        module.config.mask_ratio = 0.0
    module = module.to(torch.float32).eval().requires_grad_(False)
    return Network(module, tokeniser, not loading_info["missing_keys"], was_masked)
