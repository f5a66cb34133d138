"""Gives HTTP requests to the pipeline. It routes inference and probes, and FastAPI the rest."""

import re
from functools import lru_cache, partial
from time import monotonic

from app.config.settings import Settings
from app.context import RequestContext
from app.endpoints import Access, Address, Endpoint, InferenceEndpoint
from app.errors import http_status
from app.pipeline import REQUEST_ID, Pipeline
from app.protocols.codecs.json_writing import to_json
from app.protocols.http import JSON, Headers, Reply
from app.protocols.open_inference import rest as open_inference
from app.protocols.probes import PROBES
from app.protocols.tfserving import rest as tf_serving
from app.transports.http.asgi import LazyApplication
from app.transports.http.body import read_body
from app.transports.http.exchange import Exchange

_CACHED_ROUTES = 1024
_MAX_CACHED_PATH = 512
# They hold no data, and must load without a key in order to ask for one.
_PAGE_FILES = re.compile(rb"/(ui|docs)/?|/ui/static/[\w.-]+")
_ERROR_HEADERS: dict[str, Headers] = {
    "UNAVAILABLE": (*JSON, (b"retry-after", b"1")),
    "UNAUTHENTICATED": (*JSON, (b"www-authenticate", b"Bearer")),
}


class HttpDispatcher:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.service = pipeline, pipeline.service
        self._settings = settings = pipeline.service.settings
        self._cors = _cors_headers(settings) if settings.rest_api_enable_cors_support else ()
        self._cached_route = lru_cache(_CACHED_ROUTES)(self._fast_route)
        self._application = LazyApplication()

    async def answer(self, exchange: Exchange) -> Reply:
        context = RequestContext("rest", self._settings, exchange.headers.get)
        is_v1 = context.is_counted = tf_serving.owns(exchange.path)
        outcome = await self._pipeline.serve(_HttpCall(self, exchange), context)
        if outcome.reply:
            status, headers, body = outcome.reply
        else:
            status = http_status(outcome.error, outcome.code)
            headers = _ERROR_HEADERS.get(outcome.code, JSON)
            body = to_json({"error": outcome.message or "Cancelled."})
        if context.version != "":
            headers = (*headers, _version_header(context.version))
        if is_v1 and self._cors:
            headers = (*headers, *self._cors)
        if outcome.request_id:
            headers = (*headers, (REQUEST_ID, outcome.request_id.encode()))
        return status, headers, body

    def route(self, exchange: Exchange) -> Endpoint | InferenceEndpoint:
        method = "GET" if exchange.method == "HEAD" else exchange.method  # its body is dropped
        path = exchange.path
        find = self._cached_route if len(path) < _MAX_CACHED_PATH else self._fast_route
        if endpoint := find(method, path):
            return endpoint
        handler = partial(self._application.answer, exchange, method)
        return Endpoint(handler, Access.OPEN if self._needs_no_key(method, path) else Access.USER)

    def _needs_no_key(self, method: str, path: bytes) -> bool:
        if method == "OPTIONS":
            return tf_serving.owns(path)  # a CORS preflight
        is_metrics = path.decode() == self.service.metrics.monitoring_path
        return method == "GET" and not is_metrics and bool(_PAGE_FILES.fullmatch(path))

    def _fast_route(self, method: str, path: bytes) -> Endpoint | InferenceEndpoint | None:
        if path.decode() == self.service.metrics.monitoring_path:
            return None
        if method == "GET" and path in PROBES:
            return PROBES[path]
        if tf_serving.owns(path):
            return tf_serving.route(method, path)
        return open_inference.route(method, path)


class _HttpCall:
    __slots__ = ("_dispatcher", "_exchange")

    def __init__(self, dispatcher: HttpDispatcher, exchange: Exchange) -> None:
        self._dispatcher, self._exchange = dispatcher, exchange

    def route(self) -> Endpoint | InferenceEndpoint:
        return self._dispatcher.route(self._exchange)

    def is_local(self) -> bool:
        return self._exchange.is_local()

    async def read(self, context: RequestContext) -> bytes:
        body = await read_body(self._exchange, self._dispatcher.service, context)
        if (milliseconds := context.settings.rest_api_timeout_in_ms) > 0:
            context.deadline = monotonic() + milliseconds / 1000
        return body

    def address(self) -> Address:
        exchange = self._exchange
        return Address(
            exchange.method.encode(), exchange.path + b"?" + exchange.query, exchange.headers
        )


@lru_cache(_CACHED_ROUTES)
def _version_header(version: int) -> tuple[bytes, bytes]:
    return b"x-model-version", b"%d" % version


def _cors_headers(settings: Settings) -> Headers:
    keys = b", Authorization, X-API-Key" if settings.api_keys_file else b""
    return (
        (b"access-control-allow-origin", b"*"),
        (b"access-control-allow-methods", b"POST, GET"),
        (b"access-control-allow-headers", b"Content-Type, X-Routing-Key" + keys),
        (b"access-control-expose-headers", b"X-Model-Version"),
    )
