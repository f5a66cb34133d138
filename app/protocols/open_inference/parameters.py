"""What an inference request's parameters mean, on either transport."""

from collections.abc import Iterable
from typing import Any

from app.context import RequestContext
from app.protocols.codecs.json_reading import member
from app.protocols.open_inference.catalogue import signature_name
from engine import Model, Signature
from engine.errors import Unimplemented

# Ignoring these would give an answer that the client misreads.
_UNSUPPORTED = ("classification", "shared_memory_region", "sequence_id")
_MAX_TIMEOUT_MICROS = 1 << 50


def apply_parameters(
    context: RequestContext, model: Model, parameters: dict[str, Any]
) -> Signature:
    """Sets the deadline, and returns the signature."""
    if 0 < (micros := member(parameters, "timeout", int, 0)) < _MAX_TIMEOUT_MICROS:
        context.deadline = min(context.deadline, context.started + micros / 1e6)
    refuse_unsupported(parameters)
    return model.signature(signature_name(model, member(parameters, "signature_name", str, "")))


def refuse_unsupported(parameters: Iterable[str]) -> None:
    for name in parameters:
        if name in _UNSUPPORTED:
            raise Unimplemented(f"The parameter {name!r} is not supported.")
