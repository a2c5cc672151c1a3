"""Splitting messages that are too large for gRPC's usual limit, and joining them again."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from ndcmh import limits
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
    """Takes a stream's messages one by one, and gives back each whole one."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._parts: list[bytes] = []
        self._size = 0

    @property
    def is_midway(self) -> bool:
        return bool(self._parts)

    def add(self, data: bytes) -> Any:
        """Return the message that `data` is or completes, or else None."""
        message = parse(self._kind, data)
        if not message.HasField("fragment"):
            if self._parts:
                raise InvalidInputError("a whole message came before the last fragment of another")
            return message
        self._parts.append(message.fragment.data)
        self._size += len(self._parts[-1]) + 64  # so that empty fragments reach the limit too
        limits.MESSAGE_BYTES.check(self._size - limits.MIB)
        if not message.fragment.last:
            return None
        whole, self._parts, self._size = b"".join(self._parts), [], 0
        return parse(self._kind, whole)
