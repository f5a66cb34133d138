"""Claims ports."""

import socket

from engine.errors import Unavailable


def bound_socket(host: str, port: int, protocol: str, is_shared: bool = False) -> socket.socket:
    """Not listening yet: a taken port is reported at once, but clients are refused until ready."""
    is_ipv6 = ":" in host if host else socket.has_dualstack_ipv6()
    try:
        bound = socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, is_shared)
        if is_ipv6:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        bound.bind((host, port))
    except OSError as error:
        raise _taken(host, port, protocol, error) from error
    return bound


def claim(host: str, port: int, protocol: str) -> socket.socket:
    """Hold it until listening on a shared port, which another server would join unnoticed."""
    token = socket.socket(socket.AF_UNIX)
    try:
        token.bind(f"\0savedserve:{port}:{host[:64]}")
    except OSError as error:
        raise _taken(host, port, protocol, error) from error
    bound_socket(host, port, protocol).close()
    return token


def _taken(host: str, port: int, protocol: str, error: OSError) -> Unavailable:
    setting = "rest_api_port" if protocol == "REST" else "port"
    return Unavailable(
        f"Cannot listen for {protocol} on {host or 'every interface'}, port {port}: "
        f"{error.strerror}. Change host or {setting}."
    )
