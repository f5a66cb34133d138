"""Reads a request's body, within the limits."""

import zlib
from collections.abc import Awaitable, Callable
from typing import Any

from app.errors import BodyTooLarge
from app.service import off_loop_if_large
from app.settings import Settings
from engine.errors import InvalidInput

Receive = Callable[[], Awaitable[Any]]
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_TYPICAL_RATIO = 16
_FEED_BYTES = 16 << 10  # zlib copies the rest of its input at the end of each member


async def read_body(receive: Receive, headers: dict[bytes, bytes], settings: Settings) -> bytes:
    limit = settings.max_request_bytes
    size = int(headers.get(b"content-length", b"").lstrip(b"0") or 0)
    chunks: list[bytes] = []
    received, more = 0, True
    while more:
        if size > limit:
            break
        message = await receive()
        if message["type"] != "http.request":
            raise ConnectionResetError
        chunks.append(message["body"])
        size = received = received + len(chunks[-1])
        more = message["more_body"]
    if size > limit:
        raise BodyTooLarge(f"The body is larger than max_request_bytes, which is {limit}.")
    body = b"".join(chunks)
    if (encoding := headers.get(b"content-encoding")) and body:
        encoding = encoding.lower()
        if b"gzip" in encoding or b"deflate" in encoding:
            limit = settings.max_inflated_bytes
            return await off_loop_if_large(size * _TYPICAL_RATIO, _inflate, body, limit)
    return body


def _inflate(data: bytes, limit: int) -> bytes:
    pieces, size = [], 0
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        for start in range(0, len(data), _FEED_BYTES):
            pending = data[start : start + _FEED_BYTES]
            while pending:
                if inflater.eof:  # gzip allows several members
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                pieces.append(inflater.decompress(pending, limit - size + 1))
                size += len(pieces[-1])
                if size > limit:
                    raise InvalidInput(f"The body inflates beyond max_inflated_bytes ({limit}).")
                pending = inflater.unused_data
    except zlib.error as error:
        raise InvalidInput(f"The compressed body is corrupt: {error}.") from None
    if not inflater.eof:
        raise InvalidInput("The compressed body is cut short.")
    return b"".join(pieces)
