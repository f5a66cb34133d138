"""Sets up the SDK, which reads most of the OTEL_ variables itself."""

import logging
import os
from collections.abc import Sequence
from time import monotonic
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from app import about
from app.telemetry.tracing import otlp_variable

_GRPC_PORT = 4317
_REPEAT_SECONDS = 60.0


def make_provider(exporters: Sequence[str]) -> TracerProvider:
    """It is not made the global one, or FastAPI would add spans of its own."""
    sdk_log = logging.getLogger("opentelemetry")
    sdk_log.handlers, sdk_log.propagate = [_Seldom()], False
    made = [_exporter(name) for name in exporters]
    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    for exporter in made:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def otlp_protocol() -> str:
    """The specification's default is HTTP, and Python's is gRPC, so users count on either."""
    host = otlp_variable("ENDPOINT").rpartition("://")[2]
    default = "grpc" if urlsplit(f"//{host}").port == _GRPC_PORT else "http/protobuf"
    return otlp_variable("PROTOCOL").lower() or default


def _resource() -> Resource:
    given = Resource.create()
    resource = Resource({"service.version": about.version(), "process.pid": os.getpid()})
    resource = resource.merge(given)
    if str(given.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": about.NAME}))
    return resource


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter()
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER takes otlp, console or none, not {name!r}.")
    if (protocol := otlp_protocol()) == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL takes grpc or http/protobuf, not {protocol!r}.")


class _Seldom(logging.Handler):
    """The SDK warns at each retry, dropped span and malformed `tracestate`."""

    def __init__(self) -> None:
        super().__init__()
        self._due: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        place, now = (record.pathname, record.lineno), monotonic()
        if now >= self._due.get(place, now):
            self._due[place] = now + _REPEAT_SECONDS
            logging.getLogger().handle(record)
