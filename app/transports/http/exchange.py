"""One HTTP request on its way in."""

import asyncio
from collections.abc import Callable
from typing import Any

import httptools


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
        "query",
    )

    def __init__(
        self, method: bytes, url: bytes, headers: dict[bytes, bytes], keep_alive: bool
    ) -> None:
        if not url.isascii():
            raise ValueError("the target is not ASCII")
        if url[:1] == b"/":
            self.path, _, self.query = url.partition(b"?")
        else:  # as it is sent to a proxy
            parsed = httptools.parse_url(url)
            self.path, self.query = parsed.path or b"/", parsed.query or b""
        self.method, self.headers, self.keep_alive = method.decode(), headers, keep_alive
        self.chunks: list[bytes] | None = []  # None once it is answered: the rest is dropped
        self.complete = False
        self.invite: Callable[[], Any] | None = None  # tells a waiting client to send its body
        self.arrived: asyncio.Future[None] | None = None

    async def wait_for_more(self) -> None:
        if self.invite:
            self.invite()
            self.invite = None
        self.arrived = asyncio.get_running_loop().create_future()
        await self.arrived

    def wake(self) -> None:
        if self.arrived and not self.arrived.done():
            self.arrived.set_result(None)
