"""What can go wrong, by gRPC status, and which failures prove that nothing ran."""

import re
from typing import Any

# UNAVAILABLE alone proves nothing: a connection that breaks in mid-call gives it too, and so do a
# proxy that lost its upstream, and an op. Only the message tells them apart. One that is not
# known here is not retried.
_NOT_RUN = re.compile(
    "|".join(
        [
            # gRPC had no connection to send the call on.
            "failed to connect to all addresses",
            "connections to all backends failing",
            "DNS resolution failed",
            "errors resolving",
            # savedserve refused it at the door.
            "The (model's|batching) queue is full",
            "Other requests fill max_buffered_bytes",
            "Too many calls have yet to send a message",
            "Model .* is loading, and max_queued_requests wait for it",
            "Model .* did not load: ",
            # TensorFlow Serving did.
            "The batch scheduling queue (to which this task was submitted )?is full",
            "Model labels does not init yet",
        ]
    )
)
# As savedserve and TensorFlow word it. Both check dtypes before any op runs.
_WRONG_DTYPE = re.compile(
    r"Input .* must be \w+, but \w+ was sent|Expects arg\[\d+\] to be \w+ but"
)


class ServingError(Exception):
    """The base of all errors, and the class of those that have none of their own."""

    code = "UNKNOWN"  # the name of the gRPC status
    request_id: str | None = None  # under which savedserve logged the call


class InvalidInput(ServingError, ValueError):
    """The request does not fit the model, or an op rejected its values."""

    code = "INVALID_ARGUMENT"


class FailedPrecondition(ServingError):
    code = "FAILED_PRECONDITION"


class NotFound(ServingError):
    """The model or version is not available now."""

    code = "NOT_FOUND"


class Unauthenticated(ServingError):
    code = "UNAUTHENTICATED"


class PermissionDenied(ServingError):
    code = "PERMISSION_DENIED"


class ResourceExhausted(ServingError):
    """The request is too large, or the server is out of memory."""

    code = "RESOURCE_EXHAUSTED"


class Unimplemented(ServingError):
    code = "UNIMPLEMENTED"


class DeadlineExceeded(ServingError):
    code = "DEADLINE_EXCEEDED"


class Unavailable(ServingError):
    """The server is overloaded or out of reach, or the connection broke."""

    code = "UNAVAILABLE"

    @property
    def may_have_run(self) -> bool:
        return not _NOT_RUN.match(str(self))


_BY_CODE = {kind.code: kind for kind in ServingError.__subclasses__()}
_BY_CODE["OUT_OF_RANGE"] = InvalidInput


def translated(failure: Any) -> ServingError:
    """From a `grpc.RpcError`."""
    code = failure.code().name
    error = _BY_CODE.get(code, ServingError)(failure.details() or code)
    error.code, error.__cause__ = code, failure
    error.request_id = dict(tuple(failure.trailing_metadata() or ())).get("x-request-id")
    return error


def is_wrong_dtype(error: ServingError) -> bool:
    return bool(_WRONG_DTYPE.match(str(error)))
