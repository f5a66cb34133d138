"""OpenTelemetry traces. The SDK is imported only if the environment asks for them."""

import logging
import os
from typing import Protocol

from app.context import RequestContext

log = logging.getLogger(__name__)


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
    """A fault stops no server: a cluster may set these variables for all of its programs."""
    if (absent := _drop_absent_propagators()) and is_first_process:
        log.warning("OTEL_PROPAGATORS names %s, which are not installed and are left out", absent)
    if not (exporters := _wanted_exporters()):
        return None
    try:
        from app.telemetry.tracing.provider import make_provider
        from app.telemetry.tracing.spans import SdkTracer

        tracer = SdkTracer(make_provider(exporters))
    except ImportError as error:
        fault = f"they need OpenTelemetry's SDK ({error}). Run: pip install 'savedserve[otel]'"
    except Exception as error:  # the SDK has errors of its own for bad values
        fault = str(error)
    else:
        if is_first_process:
            log.info("Traces are exported by %s", " and ".join(exporters))
        return tracer
    if is_first_process:
        log.error("The OTEL_ variables ask for traces, but none will be sent: %s", fault)
    return None


def otlp_variable(name: str) -> str:
    """The one for traces, or else the one for all signals. Empty means unset."""
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _drop_absent_propagators() -> list[str]:
    """With one of those, OpenTelemetry's API cannot be imported, and so neither can FastAPI."""
    if "OTEL_PROPAGATORS" not in os.environ:
        return []
    from importlib.metadata import entry_points

    named = _names(_variable("PROPAGATORS"))
    known = {"none", *entry_points(group="opentelemetry_propagator").names}
    os.environ["OTEL_PROPAGATORS"] = ",".join(name for name in named if name in known)
    return [name for name in named if name not in known]


def _wanted_exporters() -> list[str]:
    if _variable("SDK_DISABLED").lower() == "true":
        return []
    named = _variable("TRACES_EXPORTER") or ("otlp" if otlp_variable("ENDPOINT") else "")
    return sorted({*_names(named)} - {"none"})


def _names(listed: str) -> list[str]:
    return listed.lower().replace(",", " ").split()


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()
