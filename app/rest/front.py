"""Answers an HTTP request. FastAPI is imported only when a request needs it."""

import asyncio
from functools import lru_cache
from importlib import import_module
from time import monotonic
from typing import Any
from urllib.parse import unquote

from app.access_log import log_request
from app.call import Call
from app.codecs.json_writing import to_json
from app.errors import describe, http_status
from app.logs import request_id
from app.open_inference import rest as open_inference
from app.rest.body import read_body
from app.rest.exchange import Exchange
from app.rest.routes import JSON, Headers, Reply, Route
from app.service import Service
from app.tfserving import rest as tf_serving

_CACHED_ROUTES = 1024
_MAX_CACHED_PATH = 512
_ERROR_HEADERS: dict[str, Headers] = {
    "UNAVAILABLE": (*JSON, (b"retry-after", b"1")),
    "UNAUTHENTICATED": (*JSON, (b"www-authenticate", b"Bearer")),
}
_REQUEST_ID = b"x-request-id"


class Front:
    def __init__(self, service: Service) -> None:
        settings = service.settings
        self._service, self._keys, self._log_requests = service, service.keys, settings.log_requests
        self._timeout = settings.rest_api_timeout_in_ms / 1000
        self._cors = _cors_headers(service) if settings.rest_api_enable_cors_support else ()
        self._cached_route = lru_cache(_CACHED_ROUTES)(self._route)
        self._fastapi: Any = None

    def _route(self, method: str, path: bytes) -> Route | None:
        if path.decode() == self._service.monitoring_path:
            return None
        if method == "GET" and path in _PROBES:
            return _PROBES[path]
        if _is_v1(path):
            return tf_serving.route(method, path)
        return open_inference.route(method, path)

    async def answer(self, exchange: Exchange) -> Reply:
        service, path, given = self._service, exchange.path, exchange.headers
        call, route = Call("rest"), None
        code, message = "OK", ""
        method = "GET" if exchange.method == "HEAD" else exchange.method  # its body is dropped
        try:
            find = self._cached_route if len(path) < _MAX_CACHED_PATH else self._route
            if route := find(method, path):
                call.api, call.model = route.api, route.model
            if self._keys and not (route and route.is_open):
                sent = given.get(b"authorization", b""), given.get(b"x-api-key", b"")
                call.is_admin = self._keys.check(*sent)
            body = await read_body(exchange, service, call)
            if self._timeout > 0:
                call.deadline = monotonic() + self._timeout
            if route:
                status, headers, body = await route.handler(service, call, route, given, body)
            else:
                status, headers, body = await self._pass_on(exchange, method, call, body)
        except asyncio.CancelledError:
            code, status, headers, body = "CANCELLED", 499, JSON, b'{"error":"Cancelled."}'
        except Exception as error:
            code, message = describe(error)
            status, body = http_status(error, code), to_json({"error": message})
            headers = _ERROR_HEADERS.get(code, JSON)
        if call.held:
            service.buffers.release(call)
        if call.api or _is_v1(path):
            service.metrics.finish(call, code)
        if self._cors and _is_v1(path):
            headers = (*headers, *self._cors)
        if message or self._log_requests or _REQUEST_ID in given:
            identity = request_id(given.get(_REQUEST_ID, b"").decode("latin-1"))
            headers = (*headers, (_REQUEST_ID, identity.encode()))
            if code == "INTERNAL" or (self._log_requests and not (route and route.is_open)):
                log_request(call, identity, f"{exchange.method} {path.decode()}", code, message)
        return status, headers, body

    async def _pass_on(self, exchange: Exchange, method: str, call: Call, body: bytes) -> Reply:
        """FastAPI's answer. Its errors are raised, and so are answered like all others."""
        if self._fastapi is None:
            module = await asyncio.to_thread(import_module, "app.rest.api")
            self._fastapi = self._fastapi or module.make_app(self._service)
        scope = {
            "type": "http",
            "method": method,
            "state": {"is_admin": call.is_admin},
            "path": unquote(exchange.path.decode()),
            "query_string": exchange.query,
            "headers": list(exchange.headers.items()),
        }
        sent: list[Any] = []

        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        async def send(message: Any) -> None:
            sent.append(message)

        await self._fastapi(scope, receive, send)
        start, *parts = sent
        headers = [pair for pair in start["headers"] if pair[0] != b"content-length"]
        return start["status"], headers, b"".join(part["body"] for part in parts)


def _cors_headers(service: Service) -> Headers:
    keys = b", Authorization, X-API-Key" if service.settings.api_keys_file else b""
    return (
        (b"access-control-allow-origin", b"*"),
        (b"access-control-allow-methods", b"POST, GET"),
        (b"access-control-allow-headers", b"Content-Type" + keys),
    )


def _is_v1(path: bytes) -> bool:
    return path.startswith((b"/v1/", b"/V1/"))


async def _live(*_: object) -> Reply:
    return 200, JSON, b'{"live":true}'


async def _alive(*_: object) -> Reply:
    return 200, JSON, b'{"status":"alive"}'


async def _ready(service: Service, *_: object) -> Reply:
    is_ready = service.ready
    return 200 if is_ready else 503, JSON, to_json({"ready": is_ready})


_PROBES = {
    b"/": Route(_alive, is_open=True),  # where KServe's v1 client looks
    b"/health/live": Route(_live, is_open=True),
    b"/health/ready": Route(_ready, is_open=True),
    b"/v2/health/live": Route(_live, is_open=True),
    b"/v2/health/ready": Route(_ready, is_open=True),
}
