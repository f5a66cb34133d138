"""What a protocol gives the front: a handler for a path."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from app.call import Call
from app.service import Service

Headers = Sequence[tuple[bytes, bytes]]
JSON: Headers = ((b"content-type", b"application/json"),)
Reply = tuple[int, Headers, bytes]
# Its last two arguments are the request's headers and its body, inflated.
Handler = Callable[[Service, Call, "Route", dict[bytes, bytes], bytes], Awaitable[Reply]]


@dataclass(frozen=True, slots=True)
class Route:
    handler: Handler
    api: str = ""  # as metrics name it; empty unless a model is run
    model: str = ""
    version: int | None = None
    label: str | None = None
    is_open: bool = False  # it needs no key, and is not logged
