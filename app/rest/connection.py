"""What ASGI cannot do: notice a disconnect cheaply, answer in one packet, and bound a sender."""

import asyncio
import math
from time import monotonic
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.codecs.json_writing import to_json
from app.settings import Settings

_LINGER_SECONDS = 0.5  # a client that is about to reuse its connection gets one last answer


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
    """The callbacks that every request makes name their base class: `super()` is slower."""

    def __init__(self, settings: Settings, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._max_seconds, self._max_head = settings.max_transfer_seconds, settings.max_header_bytes
        # What may still come before the next byte of a body, that byte included.
        self._room = self._max_head + 1
        self._whole: Any = None  # the scope of the last request that arrived in full
        self._receiving_since, self._sending_since = monotonic(), math.inf
        self._upgrading = False

    def connection_made(self, transport: Any) -> None:
        connection: Any = Connection(transport)
        self._connection, self.app_state = connection, {"connection": connection}
        super().connection_made(connection)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # after a reset, the timer would keep all this alive
        if task := self._connection.task:
            task.cancel()

    def data_received(self, data: Any) -> None:
        if len(data) > self._room:
            self._feed_in_pieces(memoryview(data))
            return
        self._room -= len(data)
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except HttpParserError:
            self._refuse(400, "The request is not valid HTTP/1.1.")
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        if self._whole is not self.scope and self._receiving_since == math.inf:
            self._receiving_since = monotonic()

    def _feed_in_pieces(self, data: memoryview) -> None:
        while len(data) and not self.transport.is_closing():
            if not self._room:
                self._refuse(431, f"The headers exceed max_header_bytes ({self._max_head}).")
                return
            piece, data = data[: self._room], data[self._room :]
            self.data_received(piece)

    def on_body(self, body: bytes) -> None:
        self._room = self._max_head + 1
        HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        self._room, self._whole, self._receiving_since = self._max_head + 1, self.scope, math.inf
        HttpToolsProtocol.on_message_complete(self)
        if self.flow.read_paused and not self.pipeline:
            self.flow.resume_reading()  # or a disconnect after a large body would go unnoticed

    def _should_upgrade(self) -> bool:
        return True  # so that uvicorn starts nothing, and leaves the request to _decline_upgrade

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2, and the parser then skips their body."""
        headers = [b"%b: %b\r\n" % pair for pair in self.headers if pair[0] != b"upgrade"]
        if len(headers) == len(self.headers):
            self._refuse(400, "This is not a proxy.")
            return
        line = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        again = b"".join([line, *headers, b"\r\n", rest])
        if self._upgrading:
            self._refuse(400, "Requests that offer an upgrade cannot be pipelined.")
            return
        self._upgrading = True
        self.data_received(again)
        self._upgrading = False

    def pause_writing(self) -> None:
        super().pause_writing()
        self._sending_since = monotonic()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._sending_since = math.inf

    def end_if_slow(self, now: float) -> None:
        if now - self._sending_since > self._max_seconds:
            self._connection.abort()
        elif self.pipeline:  # it is we who are not reading
            self._receiving_since = max(self._receiving_since, now)
        elif now - self._receiving_since > self._max_seconds:
            limit = f"max_transfer_seconds ({self._max_seconds:g})"
            self._refuse(408, f"The request did not arrive within {limit}.")

    def _refuse(self, status: int, message: str) -> None:
        cycle, body = self.cycle, to_json({"error": message})
        answered = (
            cycle and cycle.scope is self.scope and cycle.response_started and cycle.more_body
        )
        if self.scope and not answered and not self.transport.is_closing():
            head = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d"
            self.transport.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], head % len(body), body))
        self.transport.close()

    def shutdown(self) -> None:
        """Every answer now says "Connection: close", so only idle connections are left to end."""
        self.loop.call_later(_LINGER_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.transport.is_closing():
            return
        if self._whole is self.scope and (self.cycle is None or self.cycle.response_complete):
            self.transport.close()
        else:
            self.shutdown()
