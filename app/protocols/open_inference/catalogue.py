"""What the protocol says about the server and its models. REST and gRPC share the fields."""

from collections.abc import Mapping
from typing import Any

from app import about
from app.context import Target, version_number
from app.protocols.open_inference.tensors import datatype
from engine import Model, TensorSpec
from engine.serving.lifecycle import Manager, State
from engine.serving.routing import Router, Servable

PLATFORM = "tensorflow_savedmodel"
_EXTENSIONS = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]
_STATES = {
    State.LOADING: "LOADING",
    State.AVAILABLE: "READY",
    State.UNLOADING: "UNLOADING",
    State.END: "UNAVAILABLE",
}


def target_of(name: str, version: str) -> Target:
    """The protocol's versions are strings, so whatever is no number is a label."""
    if version and not (version.isascii() and version.isdigit()):
        return Target(name, label=version)
    return Target(name, version_number(version))


def signature_name(model: Model, given: str) -> str:
    """Clients of this protocol know no signatures, so a model's only one is its default."""
    return given or (next(iter(model.signatures)) if len(model.signatures) == 1 else "")


def server_metadata() -> dict[str, Any]:
    return {"name": about.NAME, "version": about.version(), "extensions": _EXTENSIONS}


def is_ready(router: Router, target: Target) -> bool:
    routes = router.routes(target.name)
    if target.label is not None:
        return routes.labels.get(target.label) in routes.available
    if target.version is None:
        return routes.default is not None  # a shadow alone answers no such request
    return target.version in routes.available


def model_metadata(router: Router, servable: Servable, signature: str = "") -> dict[str, Any]:
    name, model = servable.name, servable.model
    chosen = model.signature(signature_name(model, signature))
    return {
        "name": name,
        "versions": list(map(str, router.routes(name).available)),
        "platform": PLATFORM,
        "inputs": _tensors(chosen.inputs),
        "outputs": _tensors(chosen.outputs),
    }


def _tensors(specs: Mapping[str, TensorSpec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": datatype(spec.dtype), "shape": sizes(spec)}
        for name, spec in specs.items()
    ]


def sizes(spec: TensorSpec) -> list[int]:
    """The protocol cannot say "any rank"."""
    return [-1] if spec.shape is None else [-1 if n is None else n for n in spec.shape]


def index(manager: Manager, only_ready: bool, is_admin: bool) -> list[dict[str, str]]:
    entries = []
    for name in manager.router.names():
        statuses = manager.statuses(name)
        if not statuses:
            entries.append({"name": name, "state": "UNAVAILABLE", "reason": "no version found"})
        for version, status in statuses.items():
            reason = status.message(is_admin) or ("unloaded" if status.state is State.END else "")
            state = _STATES[status.state]
            entries.append(
                {"name": name, "version": str(version), "state": state, "reason": reason}
            )
    return [entry for entry in entries if entry["state"] == "READY" or not only_ready]
