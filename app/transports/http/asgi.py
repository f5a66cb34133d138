"""Calls the FastAPI application, which is imported only when a request needs it."""

import asyncio
from importlib import import_module
from typing import Any

from app.context import RequestContext
from app.protocols.http import Reply
from app.service import Service
from app.transports.http.exchange import Exchange


class LazyApplication:
    def __init__(self) -> None:
        self._application: Any = None

    async def answer(
        self,
        exchange: Exchange,
        method: str,
        service: Service,
        context: RequestContext,
        body: bytes,
    ) -> Reply:
        """Its errors are raised, and so are answered like all others."""
        if self._application is None:
            module = await asyncio.to_thread(import_module, "app.api.application")
            self._application = self._application or module.make_application(service)
        scope = {
            "type": "http",
            "method": method,
            "state": {"service": service, "context": context},
            "path": exchange.path.decode(),  # still quoted, for a model's name may hold a slash
            "query_string": exchange.query,
            "headers": list(exchange.headers.items()),
        }
        sent: list[Any] = []

        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        async def send(message: Any) -> None:
            sent.append(message)

        await self._application(scope, receive, send)
        start, *parts = sent
        headers = [pair for pair in start["headers"] if pair[0] != b"content-length"]
        return start["status"], headers, b"".join(part["body"] for part in parts)
