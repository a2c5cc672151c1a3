"""The items that edge devices send: their kinds, and the modality that they belong to."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from ndcmh.core import sources
from ndcmh.core.media import has_image_signature
from ndcmh.core.records import code_space_of
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.hashing.embedding_function import EmbeddingFunction
from ndcmh.hashing.model import HashModel
from ndcmh.v1.fog_pb2 import RawItem
from ndcmh.v1.types_pb2 import Error

# By position in the request. These are messages, since an exception would keep its item alive.
ItemErrors = dict[int, Error]

EMPTY_ITEM = "the item is empty"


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


class Intake(NamedTuple):
    """What a model takes, which is all that is needed to choose an item's modality.

    Attributes:
        media: Each modality's medium.
        vector_features: The length of a vector, for the modalities that one may be taken for.
    """

    media: Mapping[str, str]
    vector_features: Mapping[str, int]

    @classmethod
    def of(cls, model: HashModel) -> Self:
        """Return what `model` takes."""
        vector_features = {
            name: function.n_features
            for name, function in model.functions.items()
            if not (isinstance(function, EmbeddingFunction) and function.n_fitted == 0)
        }
        return cls(dict(sorted(model.modalities.items())), vector_features)


def kind_of(message: RawItem) -> str:
    """Return "text", "file", "vector" or "code", or "" for an empty item."""
    return message.WhichOneof("content") or ""


def is_raw(message: RawItem) -> bool:
    """Return whether an item is still to be encoded."""
    return kind_of(message) not in ("", "code")


def content_bytes(message: RawItem) -> tuple[str, bytes]:
    """Return an item's kind and its bytes."""
    kind, content = input_of(message)
    return kind, content.encode() if kind == "text" else content


def source_of_content(kind: str, content: bytes) -> int:
    """Return the source to store with an item's code, given its `content_bytes`."""
    return sources.UNKNOWN if kind in ("", "code") else sources.source_of(kind, content)


def input_of(message: RawItem) -> Input:
    """Return a copy of the message's content."""
    kind = kind_of(message)
    return Input(kind, getattr(message, kind) if kind else b"")


def choose_modality(intake: Intake, given: str, messages: Iterable[RawItem]) -> str:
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
            fits = _modalities_for(intake, item)
            if len(fits) == 1:
                return fits[0]
    if not has_raw_items:
        return ""
    remedy = "name the modality" if fits else "give what one takes, such as a vector of its width"
    raise InvalidInputError(
        f"{'several' if fits else 'none'} of this node's modalities, {intake.media}, "
        f"take such items; {remedy}"
    )


def _modalities_for(intake: Intake, item: Input) -> list[str]:
    if item.kind == "vector":
        return [name for name, n in intake.vector_features.items() if 4 * n == len(item.content)]
    medium = _file_medium(intake, item.content) if item.kind == "file" else "text"
    fits = [name for name, takes in intake.media.items() if takes == medium]
    return [medium] if medium in fits else fits


def _file_medium(intake: Intake, data: bytes) -> str:
    """Choose a file's decoder without parsing it, since this is on the event loop."""
    takes_sounds = "audio" in intake.media.values()
    return "audio" if takes_sounds and not has_image_signature(data) else "image"


def check_code_model(version: str, named: str, messages: Iterable[RawItem]) -> None:
    """Raise if any item is a code, and the request's model is of another code space."""
    if code_space_of(named) != code_space_of(version) and "code" in map(kind_of, messages):
        raise FailedPreconditionError(
            f"the collection holds codes of the model {version}, but these come from "
            f"{named or 'an unnamed one (pass model=)'}"
        )
