"""The one table from errors to what a client sees, on every protocol."""

import logging

from engine.errors import EngineError, InvalidInput

log = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 1024
_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ABORTED": 409,
    "ALREADY_EXISTS": 409,
    "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


class BodyTooLarge(InvalidInput):
    """HTTP has a status of its own for this."""


class LoadFailed(EngineError):
    code = "UNKNOWN"


class Unauthenticated(EngineError):
    code = "UNAUTHENTICATED"


class PermissionDenied(EngineError):
    code = "PERMISSION_DENIED"


def describe(error: Exception) -> tuple[str, str]:
    """The name of the gRPC code, and a message that is safe to send."""
    if isinstance(error, EngineError):
        # These form cycles with the request, whose tensors would then wait for a collection.
        error.__traceback__ = error.__cause__ = error.__context__ = None
        message = str(error).encode(errors="backslashreplace")[:_MAX_MESSAGE_BYTES]
        return error.code, message.decode(errors="ignore")
    if isinstance(error, MemoryError):
        return "RESOURCE_EXHAUSTED", "The server ran out of memory."
    log.error("A request failed", exc_info=error)
    return "INTERNAL", f"Internal error ({type(error).__name__}); the server's log has details."


def http_status(error: Exception | None, code: str) -> int:
    return 413 if isinstance(error, BodyTooLarge) else _HTTP_STATUS.get(code, 500)
