"""One HTTP request on its way in."""

import asyncio
from collections.abc import Callable
from typing import Any

import httptools

from app.security.locality import is_forwarded, is_from_web_page, is_loopback
from app.transports.addresses import host_of


class Exchange:
    __slots__ = (
        "arrived",
        "chunks",
        "complete",
        "headers",
        "invite",
        "keep_alive",
        "method",
        "path",
        "peer",
        "query",
    )

    def __init__(
        self,
        method: bytes,
        url: bytes,
        headers: dict[bytes, bytes],
        keep_alive: bool,
        peer: str = "",
    ) -> None:
        if not url.isascii():
            raise ValueError("the target is not ASCII")
        if url[:1] == b"/":
            self.path, _, self.query = url.partition(b"?")
        else:  # as it is sent to a proxy
            parsed = httptools.parse_url(url)
            self.path, self.query = parsed.path or b"/", parsed.query or b""
        self.method, self.headers, self.keep_alive = method.decode(), headers, keep_alive
        self.peer = peer  # the client's IP address, if it is known
        self.chunks: list[bytes] | None = []  # None once it is answered: the rest is dropped
        self.complete = False
        self.invite: Callable[[], Any] | None = None  # tells a waiting client to send its body
        self.arrived: asyncio.Future[None] | None = None

    def is_local(self) -> bool:
        """A Host of another name was meant for a proxy, or for a site that now resolves to us."""
        headers = self.headers
        host = host_of(headers.get(b"host", b"").decode("latin-1")).lower()
        return (
            is_loopback(self.peer)
            and (host == "localhost" or is_loopback(host))
            and not is_forwarded(name.decode("latin-1") for name in headers)
            and not is_from_web_page(headers.get)
        )

    async def wait_for_more(self) -> None:
        if self.invite:
            self.invite()
            self.invite = None
        self.arrived = asyncio.get_running_loop().create_future()
        await self.arrived

    def wake(self) -> None:
        if self.arrived and not self.arrived.done():
            self.arrived.set_result(None)
