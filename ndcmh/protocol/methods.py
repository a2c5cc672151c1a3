"""What a .proto file says about each method of a service."""

from functools import cache
from typing import Any, NamedTuple

from google.protobuf.message_factory import GetMessageClass


class Method(NamedTuple):
    """One RPC: its path on the wire, the classes of its messages, and which of them stream."""

    name: str
    path: str
    request_type: Any
    reply_type: Any
    streams_requests: bool
    streams_replies: bool


@cache
def methods_of(service: Any) -> dict[str, Method]:
    """Return the methods of a protobuf ServiceDescriptor, by name."""
    return {
        method.name: Method(
            method.name,
            f"/{service.full_name}/{method.name}",
            GetMessageClass(method.input_type),
            GetMessageClass(method.output_type),
            method.client_streaming,
            method.server_streaming,
        )
        for method in service.methods
    }
