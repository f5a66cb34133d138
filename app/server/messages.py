"""What the first process and its workers tell each other."""

from typing import Any, NamedTuple

from app.endpoints import Address
from app.model_control import Copying
from engine.serving.routing.routes import Choices


class ModelRoutes(NamedTuple):
    versions: dict[int, int]  # each with its Servable's key
    choices: Choices


class RoutingTable(NamedTuple):
    models: dict[str, ModelRoutes]  # those that have changed
    copying: Copying
    is_ready: bool
    is_live: bool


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
    "key",
    "model",
    "signature",
    "timeline",
    "version",
)
