"""The one table between ndcmh's errors and gRPC's status codes."""

import logging
from typing import Any

from grpc import StatusCode

from ndcmh import errors
from ndcmh.errors import NdcmhError
from ndcmh.v1 import types_pb2

log = logging.getLogger(__name__)

MESSAGE_CHARACTERS = 600  # a status travels in a header, which must stay small even when escaped

# The trailing metadata of a service's own statuses. gRPC uses the same codes for its failures.
FROM_SERVICE = ("ndcmh-status", "service")

_CODES: dict[type[NdcmhError], StatusCode] = {
    errors.LimitExceededError: StatusCode.OUT_OF_RANGE,
    errors.InvalidInputError: StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: StatusCode.NOT_FOUND,
    errors.AlreadyExistsError: StatusCode.ALREADY_EXISTS,
    errors.FailedPreconditionError: StatusCode.FAILED_PRECONDITION,
    errors.ResourceExhaustedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.DeadlineExceededError: StatusCode.DEADLINE_EXCEEDED,
    errors.UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    errors.PermissionDeniedError: StatusCode.PERMISSION_DENIED,
    errors.DataLossError: StatusCode.DATA_LOSS,
    NdcmhError: StatusCode.INTERNAL,
}
_ERRORS = {code.value[0]: kind for kind, code in _CODES.items()}
# A server that stops, or has too many calls waiting, cancels them.
_ERRORS[StatusCode.CANCELLED.value[0]] = errors.UnavailableError


def status_of(error: Exception) -> tuple[StatusCode, str]:
    """Return the status code and text for a caller. An unexpected error's text is only logged."""
    for kind, code in _CODES.items():
        if isinstance(error, kind):
            text = str(error).encode(errors="backslashreplace").decode()
            if len(text) > MESSAGE_CHARACTERS:
                text = f"{text[:400]}...{text[-200:]}"
            return code, text
    log.error("a request failed unexpectedly", exc_info=error)
    return StatusCode.INTERNAL, f"internal error ({type(error).__name__}); see the server's log"


def error_message(error: Exception) -> types_pb2.Error:
    """Return `error` as it travels inside a reply."""
    code, text = status_of(error)
    return types_pb2.Error(code=code.value[0], message=text)


def error_from(code: int, message: str) -> NdcmhError:
    """Return the error for a status code's number."""
    return _ERRORS.get(code, NdcmhError)(message)


def error_of_call(error: Any, address: str) -> NdcmhError:
    """Return the error for a grpc.RpcError from a call to `address`."""
    code, details = error.code(), error.details() or ""
    if FROM_SERVICE not in tuple(error.trailing_metadata() or ()):
        if code == StatusCode.UNIMPLEMENTED:
            return errors.InvalidInputError(f"{address} is not the right service: cloud or fog?")
        if code == StatusCode.INTERNAL:  # such as from a write to a call that had just ended
            return errors.UnavailableError(f"{address} closed the call ({details})")
        if code == StatusCode.UNAVAILABLE:
            cause = details.rpartition(f"{address}: ")[2]
            return errors.UnavailableError(
                f"cannot reach {address}; is it running, with the same TLS setting? ({cause})"
            )
    return error_from(code.value[0], details)
