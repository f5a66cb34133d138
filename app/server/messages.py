"""What the first process and its workers tell each other."""

from typing import Any, NamedTuple

from app.config.files import LogConfig
from app.endpoints import Address


class ModelRoutes(NamedTuple):
    versions: dict[int, int]  # each with its Servable's key
    labels: dict[str, int]


class RoutingTable(NamedTuple):
    models: dict[str, ModelRoutes]
    logging: dict[str, LogConfig]
    is_ready: bool


class Forwarded(NamedTuple):
    """A request that only the first process can answer. It has been authorised."""

    protocol: str
    address: Address
    body: bytes
    facts: dict[str, Any]  # of its RequestContext


FACTS = (
    "api",
    "deadline",
    "examples",
    "is_admin",
    "json_bytes",
    "model",
    "signature",
    "timeline",
    "version",
)
