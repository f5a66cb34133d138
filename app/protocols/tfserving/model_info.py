"""Model specs, status and metadata."""

from functools import lru_cache
from typing import Any

from app.context import Target
from app.protos import serving
from engine.errors import NotFound
from engine.protos import POOL, Message
from engine.serving.lifecycle import Manager
from engine.serving.routing import Servable

_ModelSpec = serving("ModelSpec")


def model_spec(name: str, version: int | None, label: str | None = None) -> Message:
    number = None if version is None else {"value": version}
    return _ModelSpec(name=name, version=number, version_label=label)


@lru_cache(1024)
def resolved_spec(name: str, version: int, signature_name: str) -> Message:
    """Shared between calls: copy it, never change it."""
    spec = model_spec(name, version)
    spec.signature_name = signature_name
    return spec


def target_of(spec: Message) -> Target:
    choice = spec.WhichOneof("version_choice")
    if choice == "version":
        return Target(spec.name, spec.version.value)
    return Target(spec.name, None, spec.version_label if choice else None)


def status(manager: Manager, target: Target, is_admin: bool) -> dict[str, Any]:
    """The fields of a GetModelStatusResponse, as its JSON spells them."""
    name, version, label = target
    statuses = manager.statuses(name, version, label)
    if not statuses:
        which = "version" if version is None and label is None else "such version"
        raise NotFound(f"No {which} of {name!r} has been found.")
    return {
        "model_version_status": [
            {
                "version": str(number),
                "state": each.state.name,
                "status": {"error_code": each.error_code, "error_message": each.message(is_admin)},
            }
            for number, each in statuses.items()
        ]
    }


def signature_defs(servable: Servable) -> Message:
    definitions = serving("SignatureDefMap")()
    for name, stored in servable.model.signature_defs.items():
        definitions.signature_def[name].MergeFromString(stored)
    return definitions


def metadata_json(servable: Servable) -> dict[str, Any]:
    from google.protobuf import json_format

    definitions = json_format.MessageToDict(
        signature_defs(servable),
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
        descriptor_pool=POOL,
    )
    spec = {"name": servable.name, "signature_name": "", "version": str(servable.version)}
    return {"model_spec": spec, "metadata": {"signature_def": definitions}}
