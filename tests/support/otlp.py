"""Takes spans over both of OTLP's transports, on loopback, and keeps them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.serving import eventually


class Receiver:
    def __init__(self):
        self.spans = []

    def Export(self, request, context):
        self.take(request, dict(context.invocation_metadata()))
        return trace_service_pb2.ExportTraceServiceResponse()

    def take(self, request, headers):
        self.spans += [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                state=span.trace_state,
                is_server=span.kind == span.SPAN_KIND_SERVER,
                start=span.start_time_unix_nano / 1e9,
                end=span.end_time_unix_nano / 1e9,
                error=span.status.message if span.status.code == 2 else None,
                attributes=plain(span.attributes),
                resource=plain(group.resource.attributes),
                headers=headers,
            )
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def trace(self, trace_id):
        """The server's span, which is sent last, and then its children in order."""
        (root,) = eventually(lambda: [s for s in self.spans if s.trace == trace_id and s.is_server])
        return root, [span for span in self.spans if span.parent == root.id]


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@contextmanager
def receiving():
    """The receiver's `endpoints` are by the values of OTEL_EXPORTER_OTLP_PROTOCOL."""
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            receiver.take(
                trace_service_pb2.ExportTraceServiceRequest.FromString(body), self.headers
            )
            self.send_response(200)
            self.end_headers()

    over_grpc = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, over_grpc)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as over_http:
        receiver.endpoints = {
            "grpc": f"http://127.0.0.1:{over_grpc.add_insecure_port('127.0.0.1:0')}",
            "http/protobuf": f"http://127.0.0.1:{over_http.server_port}",
        }
        over_grpc.start()
        threading.Thread(target=over_http.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield receiver
        finally:
            over_grpc.stop(None)
            over_http.shutdown()
