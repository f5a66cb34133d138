"""What can go wrong. Each class carries the name of the gRPC status code that it stands for."""

from collections.abc import Iterable
from typing import Any

# How NumPy rejects shapes, indices and numbers that do not fit. Any other exception is our bug.
NUMPY_REFUSALS = (ValueError, IndexError, OverflowError)


class EngineError(Exception):
    """A fault of ours, unless a subclass says otherwise."""

    code = "INTERNAL"

    def __reduce__(self) -> tuple[Any, ...]:
        """Subclasses take other arguments than the message that they keep."""
        return _blank_error, (type(self), *self.args), vars(self)


def _blank_error(kind: type[EngineError], *arguments: Any) -> EngineError:
    return Exception.__new__(kind, *arguments)


class InvalidInput(EngineError):
    """The request does not fit the signature, or an op rejected its values."""

    code = "INVALID_ARGUMENT"


class OutOfRange(InvalidInput):
    code = "OUT_OF_RANGE"


class NotFound(EngineError):
    code = "NOT_FOUND"


class FailedPrecondition(EngineError):
    code = "FAILED_PRECONDITION"


class Unimplemented(EngineError):
    code = "UNIMPLEMENTED"


class Unavailable(EngineError):
    """There is no room for the request now; it may be sent again."""

    code = "UNAVAILABLE"


class ResourceExhausted(EngineError):
    code = "RESOURCE_EXHAUSTED"


class DeadlineExceeded(EngineError):
    code = "DEADLINE_EXCEEDED"


class Cancelled(EngineError):
    code = "CANCELLED"


class LoadError(EngineError):
    """The bundle is corrupt or incomplete. Loading the same files again cannot succeed."""

    code = "DATA_LOSS"

    def __init__(self, message: str, code: str | None = None) -> None:
        """`code` is the one that TensorFlow Serving reports for the same fault."""
        super().__init__(message)
        self.code = code or self.code


class UnsupportedOps(LoadError):
    code = "UNIMPLEMENTED"

    def __init__(
        self, ops: Iterable[str], signature: str | None = None, code: str | None = None
    ) -> None:
        self.ops = sorted(set(ops))
        subject = "The model" if signature is None else f"Signature {signature!r}"
        super().__init__(
            f"{subject} needs ops that savedserve lacks: {', '.join(self.ops)}. To run it on "
            "TensorFlow instead, install savedserve[tensorflow] and pass --runtime=tensorflow, or "
            'set runtime = "tensorflow" under [models.NAME] in the settings file. TensorFlow does '
            "not confine a model, so do this only for one that you trust.",
            code,
        )
