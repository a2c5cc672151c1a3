"""Cross-modal retrieval with short binary codes on a Cloud-Fog-Edge network.

Names are imported on first use, so that a client never pays for numba or scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ndcmh.client.blocking import Client as Client
    from ndcmh.client.blocking import EdgeClient as EdgeClient
    from ndcmh.client.cloud import AsyncClient as AsyncClient
    from ndcmh.client.edge import AsyncEdgeClient as AsyncEdgeClient
    from ndcmh.core.codes import key_ids as key_ids
    from ndcmh.core.codes import pack_bits as pack_bits
    from ndcmh.core.fields import Range as Range
    from ndcmh.core.items import Payload as Payload
    from ndcmh.core.query import Filter as Filter
    from ndcmh.core.query import Like as Like
    from ndcmh.core.query import TagFilter as TagFilter
    from ndcmh.datasets.load import load_dataset as load_dataset
    from ndcmh.datasets.load import stream_dataset as stream_dataset
    from ndcmh.errors import NdcmhError as NdcmhError
    from ndcmh.hashing.embedding import EmbeddingHasher as EmbeddingHasher
    from ndcmh.hashing.estimator import NDCMH as NDCMH
    from ndcmh.hashing.model import HashModel as HashModel
    from ndcmh.protocol.security import Credentials as Credentials
    from ndcmh.search.index import HammingIndex as HammingIndex

_MODULES = {
    "AsyncClient": "client.cloud",
    "AsyncEdgeClient": "client.edge",
    "Client": "client.blocking",
    "Credentials": "protocol.security",
    "EdgeClient": "client.blocking",
    "EmbeddingHasher": "hashing.embedding",
    "Filter": "core.query",
    "HammingIndex": "search.index",
    "HashModel": "hashing.model",
    "Like": "core.query",
    "NDCMH": "hashing.estimator",
    "NdcmhError": "errors",
    "Payload": "core.items",
    "Range": "core.fields",
    "TagFilter": "core.query",
    "key_ids": "core.codes",
    "load_dataset": "datasets.load",
    "pack_bits": "core.codes",
    "stream_dataset": "datasets.load",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ndcmh' has no attribute {name!r}")
    return getattr(import_module(f"ndcmh.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
