"""What an inference request's parameters mean, on either transport."""

from collections.abc import Iterable
from typing import Any

from app.call import Call
from app.codecs.json_reading import member
from app.open_inference.catalogue import signature_name
from app.service import Service
from engine.errors import Unimplemented
from engine.serving.batching import Lane

# Ignoring these would give an answer that the client misreads.
_UNSUPPORTED = ("classification", "shared_memory_region", "sequence_id")
_MAX_TIMEOUT_MICROS = 1 << 50


def choose_lane(
    service: Service, call: Call, name: str, version: int | None, parameters: dict[str, Any]
) -> Lane:
    servable = service.resolve(call, name, version)
    if 0 < (micros := member(parameters, "timeout", int, 0)) < _MAX_TIMEOUT_MICROS:
        call.deadline = min(call.deadline, call.started + micros / 1e6)
    refuse_unsupported(parameters)
    given = member(parameters, "signature_name", str, "")
    return service.lane(call, servable, signature_name(servable.model, given))


def refuse_unsupported(parameters: Iterable[str]) -> None:
    for name in parameters:
        if name in _UNSUPPORTED:
            raise Unimplemented(f"The parameter {name!r} is not supported.")
