"""The ASGI application. FastAPI is imported only when a request needs it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from importlib import import_module
from time import monotonic
from typing import Any

from app.call import Call
from app.codecs.json_writing import to_json
from app.errors import describe, http_status
from app.open_inference import rest as open_inference
from app.rest.body import Receive, read_body
from app.rest.routes import JSON, Headers, Reply, Route
from app.service import Service
from app.tfserving import rest as tf_serving

Scope = dict[str, Any]
Send = Callable[[Any], Awaitable[None]]

_CACHED_ROUTES = 1024
_MAX_CACHED_PATH = 512
_CORS: Headers = (
    (b"access-control-allow-origin", b"*"),
    (b"access-control-allow-methods", b"POST, GET"),
    (b"access-control-allow-headers", b"Content-Type"),
)
_RETRY_SOON: Headers = (*JSON, (b"retry-after", b"1"))


class Front:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._timeout = service.settings.rest_api_timeout_in_ms / 1000
        self._cached_route = lru_cache(_CACHED_ROUTES)(self._route)
        self._fastapi: Any = None

    def _route(self, method: str, path: bytes) -> Route | None:
        if path.decode() == self._service.monitoring_path:
            return None
        if method in ("GET", "HEAD") and path in _PROBES:
            return _PROBES[path]
        if _is_v1(path):
            return tf_serving.route(method, path)
        return open_inference.route(method, path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, connection = scope["raw_path"], scope["state"]["connection"]
        call, code = Call("rest"), "OK"
        connection.task = asyncio.current_task()
        try:
            find = self._cached_route if len(path) < _MAX_CACHED_PATH else self._route
            if route := find(scope["method"], path):
                call.api, call.model = route.api, route.model
            given = dict(scope["headers"])
            body = await read_body(receive, given, self._settings)
            if route is None:
                connection.task = None
                await self._pass_on(scope, body, send)
                return
            if self._timeout > 0:
                call.deadline = monotonic() + self._timeout
            status, headers, body = await route.handler(self._service, call, route, given, body)
        except (asyncio.CancelledError, ConnectionResetError):
            code, status, headers, body = "CANCELLED", 499, JSON, b'{"error":"Cancelled."}'
        except Exception as error:
            code, (status, headers, body) = error_reply(error)
        connection.task = None
        if call.api or _is_v1(path):
            self._service.metrics.finish(call, code)
        headers = [*headers, (b"content-length", b"%d" % len(body))]
        if self._settings.rest_api_enable_cors_support and _is_v1(path):
            headers += _CORS
        connection.hold()
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        connection.flush()

    async def _pass_on(self, scope: Scope, body: bytes, send: Send) -> None:
        if self._fastapi is None:
            module = await asyncio.to_thread(import_module, "app.rest.api")
            self._fastapi = self._fastapi or module.make_app(self._service)

        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        await self._fastapi(scope, receive, send)


def error_reply(error: Exception) -> tuple[str, Reply]:
    code, message = describe(error)
    headers = _RETRY_SOON if code == "UNAVAILABLE" else JSON
    return code, (http_status(error, code), headers, to_json({"error": message}))


def _is_v1(path: bytes) -> bool:
    return path.startswith((b"/v1/", b"/V1/"))


async def _live(*_: object) -> Reply:
    return 200, JSON, b'{"live":true}'


async def _alive(*_: object) -> Reply:
    return 200, JSON, b'{"status":"alive"}'


async def _ready(service: Service, *_: object) -> Reply:
    return 200 if service.ready else 503, JSON, to_json({"ready": service.ready})


_PROBES = {
    b"/": Route(_alive),  # where KServe's v1 client looks
    b"/health/live": Route(_live),
    b"/health/ready": Route(_ready),
    b"/v2/health/live": Route(_live),
    b"/v2/health/ready": Route(_ready),
}
