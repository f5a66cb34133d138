"""Whether a caller is a program on this host. Without key files, only those may administer."""

from collections.abc import Callable, Iterable
from ipaddress import ip_address

_FORWARDING = (
    "forwarded", "x-forwarded-", "x-original-", "x-real-ip", "x-client-ip", "true-client-ip",
    "cf-connecting-ip", "via", "x-envoy-", "l5d-",
)  # fmt: skip
_ISTIO_SIDECAR = ip_address("127.0.0.6")  # it can add no header to TLS that it only relays


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback and address != _ISTIO_SIDECAR


def is_forwarded(header_names: Iterable[str]) -> bool:
    """A proxy on this host is local too, but most say whom they speak for."""
    return any(name.startswith(_FORWARDING) for name in header_names)


def is_from_web_page(header: Callable[[bytes], bytes | None]) -> bool:
    """Any site can make a browser post to localhost, but cannot make it leave these out."""
    return header(b"origin") is not None or header(b"sec-fetch-site") is not None
