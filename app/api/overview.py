"""What the status page shows of every model. It wakes no version, and may run on any thread."""

import os
from collections.abc import Iterator
from typing import Any

from app.service import Service
from engine import Model
from engine.serving.lifecycle import State, VersionStatus
from engine.serving.lifecycle.managed import ManagedModel
from engine.serving.lifecycle.status import without_paths
from engine.serving.routing.routes import Routes

_UNLOADED_SHOWN = 3  # of a model's; they pile up with every rollout


def listed_models(service: Service) -> list[ManagedModel]:
    """The manager also remembers those that were dropped."""
    models = service.manager.models.copy()
    return [model for _, model in sorted(models.items()) if model.config or model.routes.available]


def shares_of(routes: Routes) -> dict[int, float]:
    """Of the requests that name no version."""
    return dict(routes.shares) or ({routes.default.version: 1.0} if routes.default else {})


def overview(service: Service, is_admin: bool) -> dict[str, Any]:
    refusals = []
    for source, message in service.refusals.copy().items():
        if not is_admin:
            path = str(getattr(service.settings, source, "") or "")
            message = without_paths(message.replace(path, os.path.basename(path)), "/")
        refusals.append({"source": source, "message": message})
    return {
        "ready": service.ready,
        "memory_budget": service.settings.max_model_memory_bytes,
        "refusals": refusals,
        "models": [_model(model, is_admin) for model in listed_models(service)],
    }


def _model(model: ManagedModel, is_admin: bool) -> dict[str, Any]:
    fault = model.source.fault or model.source.absence
    if fault and not is_admin:
        fault = without_paths(fault, config.base_path if (config := model.config) else "/")
    return {"name": model.name, "fault": fault, "versions": list(_versions(model, is_admin))}


def _versions(model: ManagedModel, is_admin: bool) -> Iterator[dict[str, Any]]:
    routes, unloaded = model.routes, 0
    shares, shadow = shares_of(routes), routes.shadow
    for number, status in sorted(model.statuses.copy().items(), reverse=True):
        servable = routes.available.get(number)
        state = "dormant" if servable and servable.is_dormant else _state(status)
        labels = sorted(label for label, version in routes.labels.items() if version == number)
        unloaded += state == "unloaded"
        if state == "unloaded" and unloaded > _UNLOADED_SHOWN and not labels:
            continue
        in_memory = servable.model if servable and not servable.is_dormant else None
        yield {
            "version": str(number),
            "state": state,
            "message": status.message(is_admin),
            "labels": labels,
            "share": shares.get(number, 0),
            "is_shadow": shadow is not None and shadow.version == number,
            "bytes": in_memory.artifact.nbytes if in_memory else None,
            "placement": _placement(in_memory) if in_memory else "",
        }


def _state(status: VersionStatus) -> str:
    if status.state is not State.END:
        return status.state.name.lower()
    if status.error_code == "FAILED_PRECONDITION":
        return "held back"
    return "failed" if status.error_message else "unloaded"


def _placement(model: Model) -> str:
    places: set[str] = set()
    for signature in model.signatures.values():
        places.update(signature.placement.gpus() or ["CPU" if signature.plan else "TensorFlow"])
    return ", ".join(sorted(places))
