"""One HTTP/1.1 connection, as a protocol class for uvicorn.

Its own takes longer over ASGI's messages than a small model does, and can neither bound a slow
sender nor report a disconnect cheaply.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from http import HTTPStatus
from socket import SO_ERROR, SOL_SOCKET
from time import monotonic
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from app.protocols.codecs.json_writing import to_json
from app.protocols.http import JSON, Headers, Reply
from app.service import Service
from app.transports.http.connection_limit import ConnectionLimit
from app.transports.http.exchange import Exchange

_LINGER_SECONDS = 0.5  # a client that is about to reuse its connection gets one last answer
_RESET_SECONDS = 0.005  # in which a client nearby that has gone says so
_STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}
_STATUS_LINES[499] = b"HTTP/1.1 499 Client Closed Request\r\n"
_VERSION = b"HTTP/1.1 "  # how every reply starts
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_CLOSE, _KEEP = b"connection: close\r\n", b"connection: keep-alive\r\n"
_JOINED_BYTES = 64 << 10  # a longer body is not worth copying behind its headers


class HttpProtocol(asyncio.Protocol):
    def __init__(
        self,
        service: Service,
        answer: Callable[[Exchange], Awaitable[Reply]],
        limit: ConnectionLimit,
        server_state: Any,
        **_: Any,
    ) -> None:
        self._service, self._answer, self._server = service, answer, server_state
        self._max_seconds = service.settings.max_transfer_seconds
        self._limit, self._keep_alive_seconds = limit, service.settings.rest_keep_alive_seconds
        self._max_head = service.settings.max_header_bytes
        self._loop, self._parser = asyncio.get_running_loop(), HttpRequestParser(self)
        # What follows a request that asks to close must not cost it its answer.
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self._url, self._headers = b"", dict[bytes, bytes]()
        self._reading: Exchange | None = None  # the one whose body is arriving
        self._waiting: deque[Exchange] = deque()
        self._task: asyncio.Task[None] | None = None
        # What may still come before the next byte of a body, that byte included.
        self._room = self._max_head + 1
        self._receiving_since = self._idle_since = monotonic()
        self._sending_since = math.inf
        self._between_requests = self._paused = self._upgrading = False
        self._has_ended = False  # the client will send no more
        self._sent_ahead = 0  # bytes of the next reply
        self._discarding_since = math.inf

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._peer, *_ = transport.get_extra_info("peername") or [""]  # none if it has gone
        self._server.connections.add(self)
        if not self._limit.admit(self):
            message = f"Others fill max_connections ({self._limit.size}). Try again shortly."
            self._reply(503, JSON, to_json({"error": message}), _CLOSE)
            transport.close()

    def give_way(self) -> bool:
        if self._task or self._waiting or self._transport.get_write_buffer_size():
            return False
        self._transport.abort()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._limit.leave(self)
        self._waiting.clear()
        if self._task:
            self._task.cancel()
        self._parser = None  # type: ignore[assignment]  # it refers back to us

    def eof_received(self) -> bool:
        """A client may close its sending side, and still wait for the answer.

        One that has gone looks the same, until it is sent something: it then resets the connection.
        """
        if self._task is None or self._reading or self._transport.get_extra_info("sslcontext"):
            return False
        self._has_ended, self._sent_ahead = True, len(_VERSION)
        self._transport.write(_VERSION)
        self._loop.call_later(_RESET_SECONDS, self._end_if_reset)
        return True

    def _end_if_reset(self) -> None:
        if self._transport.is_closing():
            return
        if self._transport.get_extra_info("socket").getsockopt(SOL_SOCKET, SO_ERROR):
            self._transport.abort()

    def data_received(self, data: Any) -> None:
        if self._discarding_since < math.inf:
            return
        if len(data) > self._room:
            self._feed_in_pieces(memoryview(data))
            return
        self._room -= len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserError:
            self._refuse(400, "The request is not valid HTTP/1.1.")
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        if not self._between_requests and self._receiving_since == math.inf:
            self._receiving_since = monotonic()
        if self._waiting:
            self._start_next()

    def _feed_in_pieces(self, data: memoryview) -> None:
        while len(data) and not self._is_closing():
            if not self._room:
                self._refuse(431, f"The headers exceed max_header_bytes ({self._max_head}).")
                return
            piece, data = data[: self._room], data[self._room :]
            self.data_received(piece)

    def on_url(self, url: bytes) -> None:
        if self._between_requests:
            self._between_requests, self._url, self._headers = False, url, {}
        else:
            self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reading is None:  # else it is a trailer
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        if parser.should_upgrade():
            return
        method, keep_alive = parser.get_method(), parser.should_keep_alive()
        exchange = self._reading = Exchange(method, self._url, headers, keep_alive, self._peer)
        if b"expect" in headers and headers[b"expect"].lower() == b"100-continue":
            exchange.invite = partial(self._transport.write, _CONTINUE)
        self._waiting.append(exchange)

    def on_body(self, body: bytes) -> None:
        self._room = self._max_head + 1
        if (exchange := self._reading) and exchange.chunks is not None:
            exchange.chunks.append(body)
            if exchange.arrived:
                exchange.wake()

    def on_message_complete(self) -> None:
        self._room, self._receiving_since = self._max_head + 1, math.inf
        exchange, self._reading, self._between_requests = self._reading, None, True
        if exchange:
            exchange.complete = True
            if exchange.arrived:
                exchange.wake()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2, and the parser then skips their body."""
        if self._headers.pop(b"upgrade", None) is None:
            self._refuse(400, "This is not a proxy.")
        elif self._upgrading:
            self._refuse(400, "Requests that offer an upgrade cannot be pipelined.")
        else:
            line = b"%b %b HTTP/1.1\r\n" % (self._parser.get_method(), self._url)
            self._upgrading = True
            self.data_received(b"".join([line, *_lines(self._headers.items()), b"\r\n", rest]))
            self._upgrading = False

    def _start_next(self) -> None:
        """Pipelined requests take turns, and nothing more is read while one of them waits."""
        if self._is_closing():
            return
        if self._waiting and self._task is None and self._sending_since == math.inf:
            self._task = self._loop.create_task(self._serve(self._waiting.popleft()))
        if self._paused != bool(self._waiting):
            self._paused = not self._paused
            (self._transport.pause_reading if self._paused else self._transport.resume_reading)()

    async def _serve(self, exchange: Exchange) -> None:
        status, headers, body = await self._answer(exchange)
        self._task, self._idle_since, exchange.chunks = None, monotonic(), None
        # A client that was never invited to send its body may or may not send it.
        stays = exchange.keep_alive and (exchange.complete or not exchange.invite)
        stays = stays and not self._service.draining and not (self._has_ended and not self._waiting)
        # HTTP/1.0 closes unless it is told otherwise, and its clients are those that ask.
        keep = _KEEP if b"connection" in exchange.headers else b""
        self._reply(status, headers, body, keep if stays else _CLOSE, exchange.method)
        if stays:
            self._limit.used(self)
            if self._waiting:
                self._start_next()
        elif exchange.complete:
            self._transport.close()
        else:
            self._close_when_sent()

    def _reply(
        self, status: int, headers: Headers, body: bytes, connection: bytes, method: str = ""
    ) -> None:
        transport = self._transport
        if self._is_closing():
            return
        start = _start_of_head(status, *self._server.default_headers, *headers)
        head = b"%bcontent-length: %d\r\n%b\r\n" % (start, len(body), connection)
        if self._sent_ahead:
            head, self._sent_ahead = head[self._sent_ahead :], 0
        if method == "HEAD":
            transport.write(head)
        elif len(body) < _JOINED_BYTES:
            transport.write(head + body)
        else:
            transport.writelines((head, body))

    def _refuse(self, status: int, message: str) -> None:
        answered = self._reading and self._reading.chunks is None
        if not answered and (self._url or status == 400):
            self._reply(status, JSON, to_json({"error": message}), _CLOSE)
        if status == 408:
            self._transport.close()
        else:
            self._close_when_sent()

    def _close_when_sent(self) -> None:
        """Closing on unread bytes would reset the connection, and the client lose the reply."""
        if self._is_closing():
            return
        self._discarding_since = monotonic()
        self._waiting.clear()
        if self._task:
            self._task.cancel()
        if self._paused:
            self._transport.resume_reading()
        if self._transport.can_write_eof():
            self._transport.write_eof()

    def _is_closing(self) -> bool:
        return self._discarding_since < math.inf or self._transport.is_closing()

    def pause_writing(self) -> None:
        self._sending_since = monotonic()

    def resume_writing(self) -> None:
        self._sending_since = math.inf
        self._start_next()

    def end_if_slow(self, now: float) -> None:
        if now - min(self._sending_since, self._discarding_since) > self._max_seconds:
            self._transport.abort()
        elif self._has_ended:
            self._end_if_reset()
        elif self._is_closing():
            return
        elif self._paused:  # it is we who are not reading
            self._receiving_since = max(self._receiving_since, now)
        elif now - self._receiving_since > self._max_seconds:
            limit = f"max_transfer_seconds ({self._max_seconds:g})"
            self._refuse(408, f"The request did not arrive within {limit}.")
        elif now - self._idle_since > self._keep_alive_seconds and self._is_idle():
            self._transport.close()

    def _is_idle(self) -> bool:
        return not (self._task or self._waiting) and (self._between_requests or not self._url)

    def shutdown(self) -> None:
        """Every answer now says "Connection: close", so only idle connections are left to end."""
        self._loop.call_later(_LINGER_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self._is_idle() or self._discarding_since < math.inf:
            self._transport.close()
        elif not self._transport.is_closing():
            self.shutdown()


_lines = partial(map, b"%b: %b\r\n".__mod__)


@lru_cache(1024)
def _start_of_head(status: int, *headers: tuple[bytes, bytes]) -> bytes:
    return _STATUS_LINES[status] + b"".join(_lines(headers))
