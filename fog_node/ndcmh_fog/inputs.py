"""The items that edge devices send: their kinds, and the modality that they belong to."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ndcmh.core.media import has_image_signature
from ndcmh.core.records import code_space_of
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.hashing.embedding_function import EmbeddingFunction
from ndcmh.hashing.model import HashModel
from ndcmh.v1.fog_pb2 import RawItem
from ndcmh.v1.types_pb2 import Error

# By position in the request. These are messages, since an exception would keep its item alive.
ItemErrors = dict[int, Error]


class Input(NamedTuple):
    """An item on its way to the model.

    Attributes:
        kind: The field of RawItem that held it, as `kind_of` says. A text or file becomes a
            "reading" once it has been read, and is a "lookup" while it waits for a network.
        content: At first the field's value. Once it has been read, the extractor's reading, a
            vector or Queries.
    """

    kind: str
    content: Any


def kind_of(message: RawItem) -> str:
    """Return "text", "file", "vector" or "code", or "" for an empty item."""
    return message.WhichOneof("content") or ""


def input_of(message: RawItem) -> Input:
    """Return a copy of the message's content."""
    kind = kind_of(message)
    return Input(kind, getattr(message, kind) if kind else b"")


def choose_modality(model: HashModel, given: str, messages: Iterable[RawItem]) -> str:
    """Return the modality that was `given`, or else that of the first item which fits only one.

    It is "" if all the items are codes. Raises InvalidInputError if no item decides it.
    """
    if given:
        return given
    has_raw_items = False
    fits: list[str] = []
    for item in map(input_of, messages):
        if item.kind not in ("", "code"):
            has_raw_items = True
            fits = _modalities_for(model, item)
            if len(fits) == 1:
                return fits[0]
    if not has_raw_items:
        return ""
    raise InvalidInputError(
        f"{'several' if fits else 'none'} of this node's modalities, {model.modalities}, "
        "take such items; name the modality"
    )


def _modalities_for(model: HashModel, item: Input) -> list[str]:
    if item.kind == "vector":
        return [
            name
            for name, each in model.functions.items()
            if 4 * each.n_features == len(item.content)
            and not (isinstance(each, EmbeddingFunction) and each.n_fitted == 0)
        ]
    medium = _file_medium(model, item.content) if item.kind == "file" else "text"
    fits = [name for name, takes in model.modalities.items() if takes == medium]
    return [medium] if medium in fits else fits


def _file_medium(model: HashModel, data: bytes) -> str:
    """Choose a file's decoder without parsing it, since this is on the event loop."""
    takes_sounds = "audio" in model.modalities.values()
    return "audio" if takes_sounds and not has_image_signature(data) else "image"


def check_code_model(model: HashModel, named: str, messages: Iterable[RawItem]) -> None:
    """Raise if any item is a code, and the request's model is not of this code space."""
    if code_space_of(named) != model.code_space and "code" in map(kind_of, messages):
        raise FailedPreconditionError(
            f"the collection holds codes of the model {model.version}, but these come from "
            f"{named or 'an unnamed one (pass model=)'}"
        )
