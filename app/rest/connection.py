"""Two things that ASGI cannot do cheaply: notice a disconnect, and answer in one packet."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Connection:
    """Stands in for the transport. A request finds it as `scope["state"]["connection"]`."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.task: asyncio.Task[Any] | None = None  # cancelled if the client goes away
        self.is_closing = transport.is_closing
        self._transport = transport
        self._held: list[bytes] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def hold(self) -> None:
        self._held = []

    def flush(self) -> None:
        held, self._held = self._held, None
        if held and not self.is_closing():
            self._transport.writelines(held)

    def write(self, data: bytes) -> None:
        if self._held is None:
            self._transport.write(data)
        else:
            self._held.append(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()


class HttpProtocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        self._connection: Any = Connection(transport)
        self.app_state = {"connection": self._connection}
        super().connection_made(self._connection)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if task := self._connection.task:
            task.cancel()
