"""Where a gRPC call comes from, and what its connection has received."""

import os
import socket
import struct
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from time import monotonic

from app.security.locality import is_forwarded, is_loopback
from app.transports.addresses import host_of

_SEARCH_SHARE = 0.05  # of the time, at most: a search visits every open file
_BYTES_RECEIVED = struct.Struct("128xQ")  # in Linux's tcp_info


def is_local(peer: str, metadata_names: Iterable[str]) -> bool:
    if is_forwarded(metadata_names):
        return False
    kind, _, address = peer.partition(":")
    if kind not in ("ipv4", "ipv6"):
        return kind in ("unix", "unix-abstract")
    return is_loopback(host_of(address))


class Meters:
    """The core owns the sockets and reports nothing of them, so this asks the kernel."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int | None] = {}
        self._next_search = 0.0

    def received(self, peers: Set[str]) -> dict[str, int]:
        """Bytes so far, for those peers that are on TCP and still there."""
        if not peers <= self._descriptors.keys() and (now := monotonic()) >= self._next_search:
            self._descriptors = {**dict.fromkeys(peers), **dict(_connections())}
            self._next_search = now + (monotonic() - now) / _SEARCH_SHARE
        counts = {}
        for peer in peers & self._descriptors.keys():
            with suppress(OSError, struct.error), _borrowed(self._descriptors[peer]) as connection:
                if _name(connection) != peer:  # the peer came back, on another descriptor
                    del self._descriptors[peer]
                    continue
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
                (counts[peer],) = _BYTES_RECEIVED.unpack_from(info)
        return counts


def _connections() -> Iterator[tuple[str, int]]:
    with suppress(OSError):  # not Linux
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError), _borrowed(descriptor) as connection:
                yield _name(connection), descriptor


@contextmanager
def _borrowed(descriptor: int | None) -> Iterator[socket.socket]:
    if descriptor is None:
        raise OSError("there is no such connection")
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()


def _name(connection: socket.socket) -> str:
    """As the core spells it."""
    if connection.family not in (socket.AF_INET, socket.AF_INET6):
        return ""
    host, port, *_ = connection.getpeername()
    host = host.removeprefix("::ffff:") if "." in host else host
    return f"ipv6:[{host}]:{port}" if ":" in host else f"ipv4:{host}:{port}"
