"""Splitting messages that are too large for gRPC's usual limit, and joining them again."""

import io
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from ndcmh.core import limits
from ndcmh.errors import InvalidInputError

WIRE_BYTES = 4 * limits.MIB
FRAGMENT_BYTES = 2 * limits.MIB


def split(kind: Any, data: bytes) -> Iterator[bytes]:
    """Yield the serialised message `data`, of the class `kind`, whole or as fragments."""
    if len(data) <= WIRE_BYTES:
        yield data
        return
    for start in range(0, len(data), FRAGMENT_BYTES):
        stop = start + FRAGMENT_BYTES
        yield kind(
            fragment={"data": data[start:stop], "last": stop >= len(data)}
        ).SerializeToString()


def parse(kind: Any, data: bytes) -> Any:
    """Return the message of the class `kind` that `data` holds."""
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInputError(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


class Joiner:
    """Takes a stream's messages one by one, and gives back each whole one.

    `on_whole` is shown the bytes of each whole one.
    """

    def __init__(self, kind: Any, on_whole: Callable[[bytes], None] = lambda _: None) -> None:
        self._kind, self._on_whole = kind, on_whole
        self._joined = io.BytesIO()  # grows in place, where a list of parts would be copied
        self._n_fragments = 0

    @property
    def is_midway(self) -> bool:
        return self._n_fragments > 0

    def add(self, data: bytes) -> Any:
        """Return the message that `data` is or completes, or else None."""
        message = parse(self._kind, data)
        if not message.HasField("fragment"):
            if self.is_midway:
                raise InvalidInputError("a whole message came before the last fragment of another")
            self._on_whole(data)
            return message
        self._joined.write(message.fragment.data)
        self._n_fragments += 1
        size = self._joined.tell() + 64 * self._n_fragments  # empty fragments reach the limit too
        limits.MESSAGE_BYTES.check(size - limits.MIB)
        if not message.fragment.last:
            return None
        whole = self._joined.getvalue()
        self.clear()
        self._on_whole(whole)
        return parse(self._kind, whole)

    def clear(self) -> None:
        """Free the fragments so far, which an error's traceback would otherwise keep."""
        self._joined, self._n_fragments = io.BytesIO(), 0
