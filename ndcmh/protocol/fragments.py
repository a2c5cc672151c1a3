"""Splitting messages that are too large for gRPC's usual limit, and joining them again."""

import io
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from ndcmh.core import limits
from ndcmh.errors import InvalidInputError

WIRE_BYTES = 4 * limits.MIB  # the largest message that gRPC receives by default
FRAGMENT_BYTES = 2 * limits.MIB


def split(message_type: Any, data: bytes) -> Iterator[bytes]:
    """Yield the serialised message `data` whole, or as serialised fragments if it is large."""
    if len(data) <= WIRE_BYTES:
        yield data
        return
    for start in range(0, len(data), FRAGMENT_BYTES):
        stop = start + FRAGMENT_BYTES
        fragment = {"data": data[start:stop], "last": stop >= len(data)}
        yield message_type(fragment=fragment).SerializeToString()


def parse(message_type: Any, data: bytes) -> Any:
    """Return the message that `data` holds, or raise InvalidInputError."""
    try:
        return message_type.FromString(data)
    except DecodeError:
        raise InvalidInputError(
            f"the message is not a valid {message_type.DESCRIPTOR.name}"
        ) from None


def fingerprint(message_type: Any, data: bytes) -> int:
    """Return the CRC-32 of a serialised request, by which a repeat of it is recognised."""
    return zlib.crc32(data, zlib.crc32(message_type.DESCRIPTOR.name.encode()))


class Joiner:
    """Joins the fragments on a stream into whole messages.

    Args:
        message_type: The class of the stream's messages.
        on_whole: Called with the bytes of each whole message.
    """

    def __init__(
        self, message_type: Any, on_whole: Callable[[bytes], None] = lambda _: None
    ) -> None:
        self._message_type = message_type
        self._on_whole = on_whole
        self._joined = io.BytesIO()  # grows in place, where a list of parts would be copied
        self._n_fragments = 0

    @property
    def is_midway(self) -> bool:
        """Whether a message's first fragments have come, but not its last."""
        return self._n_fragments > 0

    def add(self, data: bytes) -> Any:
        """Return the message that `data` is or completes, or else None."""
        message = parse(self._message_type, data)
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
        return parse(self._message_type, whole)

    def clear(self) -> None:
        """Free the fragments so far, which an error's traceback would otherwise keep."""
        self._joined, self._n_fragments = io.BytesIO(), 0
