"""Making one vector of a network's outputs, in the way that the network itself does."""

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ndcmh.core.arrays import Floats
from ndcmh.errors import InvalidInputError
from ndcmh.features.network import Network

Pooling = Literal["pooler", "first", "last", "mean", "weighted mean", "max"]

# By the names in Sentence Transformers' settings, old and new.
SENTENCE_POOLINGS: dict[str, Pooling] = {
    "cls": "first",
    "cls_token": "first",
    "lasttoken": "last",
    "max": "max",
    "max_tokens": "max",
    "mean": "mean",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",  # the same at unit length
    "weightedmean": "weighted mean",
    "weightedmean_tokens": "weighted mean",
}


def pool(outputs: Any, pooling: Pooling, row: int = 0) -> Floats:
    """Return the vector of one item in `outputs`. Feature maps have no tokens, only a mean."""
    if pooling == "pooler":
        return np.array(outputs.pooler_output[row].numpy().ravel())
    hidden = outputs.last_hidden_state[row].numpy()
    if hidden.ndim == 3:
        return np.array(hidden.mean(axis=(1, 2)))
    match pooling:
        case "first":
            return np.array(hidden[0])
        case "last":
            return np.array(hidden[-1])
        case "mean":
            return np.array(hidden.mean(axis=0))
        case "weighted mean":
            positions = np.arange(1, len(hidden) + 1, dtype=np.float32)
            return np.array(np.average(hidden, axis=0, weights=positions))
        case "max":
            return np.array(hidden.max(axis=0))
    raise InvalidInputError(f"the model pools by {pooling!r}, which is unknown; upgrade ndcmh")


def image_pooling(network: Network, outputs: Any) -> Pooling:
    """Return the network's trained pooler, or else its class token, or else the mean."""
    if network.has_pooler and outputs.get("pooler_output") is not None:
        return "pooler"
    has_class_token = any("cls_token" in name for name, _ in network.module.named_parameters())
    prefers_mean = getattr(network.module.config, "use_mean_pooling", False)
    return "first" if has_class_token and not prefers_mean else "mean"


def text_pooling(network: Network, outputs: Any, folder: Path) -> Pooling:
    """Return what Sentence Transformers' settings name, or else the network's own, or the mean."""
    if (settings := folder / "1_Pooling" / "config.json").exists():
        return _sentence_pooling(settings)
    # A layer of this name, as in BERT, is trained to compare two sentences, not to describe one.
    is_for_pairs = hasattr(network.module, "pooler")
    is_pooled = network.has_pooler and outputs.get("pooler_output") is not None
    return "pooler" if is_pooled and not is_for_pairs else "mean"


def _sentence_pooling(path: Path) -> Pooling:
    settings = json.loads(path.read_bytes())
    modes = settings.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, is_on in settings.items()
        if key.startswith("pooling_mode_") and is_on
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) != 1 or modes[0] not in SENTENCE_POOLINGS:
        raise InvalidInputError(
            f"{path} pools by {modes}; choose a network that uses one of {list(SENTENCE_POOLINGS)}"
        )
    return SENTENCE_POOLINGS[modes[0]]
