"""Reads a request's body, within the limits."""

import zlib

from app.context import RequestContext
from app.errors import BodyTooLarge
from app.offload import offload
from app.security.buffers import SMALL_BYTES
from app.service import Service
from app.transports.http.exchange import Exchange
from engine.errors import InvalidInput

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_HIGH_RATIO = 64
# So that a few compressed bytes cannot claim all of max_json_bytes.
_MAX_GROWTH, _LEAST_JSON_BYTES = 256, 128 << 20
_FEED_BYTES = 16 << 10  # zlib copies the rest of its input at the end of each member


async def read_body(exchange: Exchange, service: Service, context: RequestContext) -> bytes:
    settings, buffers, headers = service.settings, service.buffers, exchange.headers
    limit, chunks = settings.max_request_bytes, exchange.chunks
    assert chunks is not None
    if not exchange.complete:
        declared = int(headers.get(b"content-length", b"").lstrip(b"0") or 0)
        if declared > limit:
            raise _too_large(limit)
        if declared >= SMALL_BYTES:
            buffers.check(context, declared)  # not taken yet: a header costs a sender nothing
    size = counted = 0
    while True:
        size, counted = size + sum(map(len, chunks[counted:])), len(chunks)
        if size > limit:
            raise _too_large(limit)
        if size >= SMALL_BYTES:
            buffers.take(context, size - context.held)
        if exchange.complete:
            break
        await exchange.wait_for_more()
    body = b"".join(chunks)
    chunks.clear()
    context.json_bytes = min(settings.max_json_bytes, max(size * _MAX_GROWTH, _LEAST_JSON_BYTES))
    if (encoding := headers.get(b"content-encoding")) and body:
        encoding = encoding.lower()
        if b"gzip" in encoding or b"deflate" in encoding:
            limit = settings.max_inflated_bytes
            body = await offload(size * _HIGH_RATIO, _inflate, body, limit)
            if len(body) >= SMALL_BYTES:
                buffers.take(context, len(body))
    return body


def _too_large(limit: int) -> BodyTooLarge:
    return BodyTooLarge(f"The body is larger than max_request_bytes, which is {limit}.")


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
