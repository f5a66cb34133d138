"""The form of an HTTP reply."""

from collections.abc import Sequence

Headers = Sequence[tuple[bytes, bytes]]
JSON: Headers = ((b"content-type", b"application/json"),)
Reply = tuple[int, Headers, bytes]
