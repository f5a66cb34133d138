"""How to reach a server: its address, TLS, and the channel's settings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import grpc

Pem: TypeAlias = bytes | str | os.PathLike[str]  # the contents, or a file's path

_OPTIONS = {
    "grpc.max_receive_message_length": -1,  # the default is 4 MiB
    # gRPC waits one to 120 seconds between attempts to connect, and fails all calls meanwhile.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
}


@dataclass(frozen=True, kw_only=True)
class TLS:
    """Each of the first three is a PEM file's path, or its contents as bytes."""

    ca: Pem | None = None  # who signed the server's certificate, if no public authority did
    cert: Pem | None = None  # with `key`, for a server that demands a client certificate
    key: Pem | None = field(default=None, repr=False)
    server_name: str | None = None  # in the server's certificate, if the address has another

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("A client certificate needs both `cert` and `key`.")


class Connection:
    def __init__(self, address: str, tls: TLS | bool, options: Mapping[str, Any]) -> None:
        if address.startswith(("http://", "https://", "grpc://", "grpcs://")):
            raise ValueError(
                f"The address must be the gRPC port's, as in 'localhost:8500', not {address!r}. "
                "For TLS, pass tls=True."
            )
        self._address, self._credentials, defaults = address, None, dict[str, Any](_OPTIONS)
        if tls:
            tls = TLS() if tls is True else tls
            pems = [_contents(name, getattr(tls, name)) for name in ("ca", "key", "cert")]
            self._credentials = grpc.ssl_channel_credentials(*pems)
            if tls.server_name:
                defaults["grpc.ssl_target_name_override"] = tls.server_name
        self._options = list({**defaults, **options}.items())

    def open(self, api: Any) -> Any:
        """A channel of `grpc` or of `grpc.aio`."""
        if self._credentials:
            return api.secure_channel(self._address, self._credentials, self._options)
        return api.insecure_channel(self._address, self._options)


def _contents(name: str, pem: Pem | None) -> bytes | None:
    if pem is None:
        return None
    if isinstance(pem, str) and "-----BEGIN" in pem:  # as a path, an error would quote the key
        return pem.encode()
    contents = pem if isinstance(pem, bytes) else Path(pem).read_bytes()
    if b"-----BEGIN" not in contents:
        raise ValueError(f"The `{name}` for TLS is not in PEM format.")
    return contents
