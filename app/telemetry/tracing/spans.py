"""Makes a request's spans from its timeline, once it has been answered."""

import logging
import threading
from time import monotonic, time_ns

from opentelemetry.propagate import extract
from opentelemetry.propagators.textmap import Getter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind, StatusCode, get_current_span, set_span_in_context

from app import about
from app.context import RequestContext
from app.errors import http_status
from app.telemetry.logs import MAX_TEXT

log = logging.getLogger(__name__)
_FLUSH_SECONDS = 3.0
# By OpenTelemetry's conventions, a caller's mistake is no error of the server's span.
_GRPC_FAULTS = {
    "DATA_LOSS",
    "DEADLINE_EXCEEDED",
    "INTERNAL",
    "UNAVAILABLE",
    "UNIMPLEMENTED",
    "UNKNOWN",
}


class SdkTracer:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider, self._tracer = provider, provider.get_tracer(about.NAME, about.version())

    def finish(
        self,
        context: RequestContext,
        method: bytes,
        target: bytes,
        code: str,
        message: str,
        error: Exception | None,
    ) -> None:
        parent = extract(context, getter=_HEADERS)
        if not (context.api or get_current_span(parent).get_span_context().is_valid):
            return  # scrapes and the status page would bury the inferences
        ended, ended_ns = monotonic(), time_ns()

        def wall(moment: float) -> int:
            return ended_ns - round((ended - moment) * 1e9)

        path = _text(target.partition(b"?")[0].decode(errors="replace"))
        # Only a model that exists is named, for clients must not make up names without end.
        name = f"{context.api} {context.model}" if context.api and context.version != "" else ""
        name = name or context.api or method.decode() or path.lstrip("/")
        span = self._tracer.start_span(
            _text(name), parent, SpanKind.SERVER, start_time=wall(context.started)
        )
        context.trace_id = f"{span.get_span_context().trace_id:032x}"
        if not span.is_recording():
            return
        span.set_attributes(_attributes(context, method.decode(), path, code, error))
        phases = list(context.timeline.phases(ended)) if context.timeline else []
        within = set_span_in_context(span)
        for phase in phases:
            child = self._tracer.start_span(phase.name, within, start_time=wall(phase.start))
            if phase.batch_rows:
                child.set_attribute("savedserve.batch_size", phase.batch_rows)
            if code != "OK" and phase is phases[-1]:
                child.set_attribute("error.type", code)
                child.set_status(StatusCode.ERROR, _text(message))
            child.end(wall(phase.end))
        if code != "OK" and (http_status(error, code) >= 500 if method else code in _GRPC_FAULTS):
            span.set_attribute("error.type", code)
            span.set_status(StatusCode.ERROR, _text(message))
        span.end(ended_ns)

    def close(self) -> None:
        # The SDK would try a dead collector for half a minute.
        flush = threading.Thread(target=self._provider.shutdown, name="flush", daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)
        if flush.is_alive():
            log.warning("The last spans are dropped: the collector did not take them in time")


class _Headers(Getter[RequestContext]):
    def get(self, carrier: RequestContext, key: str) -> list[str] | None:
        value = carrier.header(key.lower().encode())
        return [value.decode("latin-1")] if value else None

    def keys(self, carrier: RequestContext) -> list[str]:
        return []  # only baggage, which no span holds, is found by listing them


_HEADERS = _Headers()


def _attributes(
    context: RequestContext, method: str, path: str, code: str, error: Exception | None
) -> dict[str, str | int]:
    attributes: dict[str, str | int] = {
        "savedserve.model": _text(context.model),
        "savedserve.version": context.version,
        "savedserve.signature": context.signature,
        "savedserve.request_id": _text((context.header(b"x-request-id") or b"").decode("latin-1")),
    }
    if method:
        attributes |= {"http.request.method": method, "url.path": path}
        if code != "OK":
            attributes["http.response.status_code"] = http_status(error, code)
        elif context.api:  # other routes choose their own
            attributes["http.response.status_code"] = 200
    else:
        attributes |= {
            "rpc.system.name": "grpc",
            "rpc.method": path.lstrip("/"),
            "rpc.response.status_code": code,
        }
    return {name: value for name, value in attributes.items() if value != ""}


def _text(text: str) -> str:
    """One string that is not UTF-8 would cost the whole batch of spans."""
    return text[:MAX_TEXT].encode(errors="backslashreplace").decode()
