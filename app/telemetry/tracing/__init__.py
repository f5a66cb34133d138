"""OpenTelemetry traces. The SDK is imported only if the environment asks for them."""

from typing import Protocol

from app.context import RequestContext


class Tracer(Protocol):
    def finish(
        self,
        context: RequestContext,
        method: bytes,
        target: bytes,
        code: str,
        message: str,
        error: Exception | None,
    ) -> None:
        """Make the request's spans, and set its `trace_id`."""

    def close(self) -> None:
        """Send what is left."""


def start_tracing(*, is_first_process: bool) -> Tracer | None:
    return None
