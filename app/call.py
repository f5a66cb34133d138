"""One request, on any protocol."""

import math
from time import monotonic

from engine.errors import InvalidInput


class Call:
    """Filled in as the request goes; the metrics read it at the end."""

    __slots__ = (
        "api",
        "deadline",
        "held",
        "is_admin",
        "json_bytes",
        "model",
        "protocol",
        "signature",
        "started",
        "version",
    )

    def __init__(self, protocol: str, api: str = "") -> None:
        self.protocol, self.api = protocol, api
        self.started, self.deadline = monotonic(), math.inf
        self.model = ""  # as the client gave it
        self.version: int | str = ""  # these two only once they are known to exist
        self.signature = ""
        self.held = 0  # bytes that count against max_buffered_bytes
        self.json_bytes = 0  # that parsing its body may take
        self.is_admin = False  # the client gave a key from admin_keys_file


def version_number(text: str) -> int | None:
    """None if no version is named."""
    if not text:
        return None
    digits = text.lstrip("0") or "0"
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and int(digits) < 1 << 63):
        raise InvalidInput(f"A version must be a 64-bit number, not {text!r}.")
    return int(digits)
