"""Spells network addresses."""

import re


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_of(address: str) -> str:
    """Without its port, if it has one, and without the brackets of IPv6."""
    return re.sub(r":[0-9]*\Z", "", address).strip("[]")
