"""The errors that ndcmh raises on purpose. Each is the same class locally and over gRPC."""


class NdcmhError(Exception):
    """The base of every error whose message is meant for the user."""


class InvalidInputError(NdcmhError, ValueError):
    """An argument, a request or a file is malformed."""


class LimitExceededError(InvalidInputError):
    """The input is well formed, but past a limit in `ndcmh.core.limits`."""


class TrainingError(NdcmhError, ValueError):
    """Training ended with codes that would retrieve no better than chance."""


class NotFoundError(NdcmhError, LookupError):
    """No collection, modality, alias or model has that name."""


class AlreadyExistsError(NdcmhError):
    """The name, key or request id is taken by something else."""


class FailedPreconditionError(NdcmhError):
    """The request conflicts with the present state, as codes from another model do."""


class ResourceExhaustedError(NdcmhError):
    """The server is overloaded or its disk is full. Nothing was changed."""


class UnavailableError(NdcmhError, ConnectionError):
    """The server cannot be reached, or is shutting down."""


class DeadlineExceededError(NdcmhError, TimeoutError):
    """No answer came in time. A write may still have been committed."""


class UnauthenticatedError(NdcmhError):
    """The token is missing or unknown."""


class PermissionDeniedError(NdcmhError):
    """A read token was used for a call that needs the write token."""


class DataLossError(NdcmhError):
    """Stored data failed its checks, so it is not served."""
