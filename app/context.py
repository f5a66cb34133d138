"""What is known of one request, on any protocol."""

import math
import random
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from app.config.settings import Settings
from engine.errors import InvalidInput
from engine.serving.batching import Timeline
from engine.serving.routing import Servable


class Target(NamedTuple):
    """The model that a request names."""

    name: str
    version: int | None = None
    label: str | None = None


class RequestContext:
    """Filled in as the request goes; the metrics and the log read it at the end."""

    # Defaults stand on the class, which spares each request most assignments.
    api = ""  # as metrics name it; empty unless a model is run
    is_counted = False  # by the metrics
    deadline = math.inf
    model = ""  # as the client gave it
    version: int | str = ""  # these two only once they are known to exist
    signature = ""
    lease: Servable | None = None
    held = 0  # bytes that count against max_buffered_bytes
    json_bytes = 0  # that parsing its body may take
    examples = 0  # in a MultiInference
    is_admin = False  # the client gave a key from admin_keys_file
    key = b""  # for routing, once it has been asked for
    timeline: Timeline | None = None  # only if requests are traced or logged
    trace_id = ""  # only if they are traced

    def __init__(
        self, protocol: str, settings: Settings, header: Callable[[bytes], bytes | None]
    ) -> None:
        self.protocol, self.settings, self.header = protocol, settings, header
        self.started = monotonic()

    def routing_key(self) -> bytes:
        """The caller's, or else a random one, which a process that takes over must keep."""
        self.key = self.key or self.header(b"x-routing-key") or b""
        if not self.key and self.api:
            self.key = random.randbytes(8)
        return self.key


def version_number(text: str) -> int | None:
    """None if no version is named."""
    if not text:
        return None
    digits = text.lstrip("0") or "0"
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and int(digits) < 1 << 63):
        raise InvalidInput(f"A version must be a 64-bit number, not {text!r}.")
    return int(digits)
