"""Gauges of what the first process knows: versions, their traffic and memory, and bad edits."""

from collections.abc import Iterable

from app.telemetry.metrics.recorder import Metrics
from app.telemetry.metrics.series import VERSION, Gauge
from engine.serving.routing import Router

_EDITED_FILES = ("model_config_file", "settings_file")


def state_metrics(metrics: Metrics, router: Router, refused_files: Iterable[str]) -> list[Gauge]:
    available = Gauge(
        "savedserve_model_available", "1 for each version that answers, in memory or not.", *VERSION
    )
    memory = Gauge(
        "savedserve_model_bytes",
        "What each version in memory holds, as the budget counts it.",
        *VERSION,
    )
    shares = Gauge(
        "savedserve_traffic_share", "What a version gets of requests that name none.", *VERSION
    )
    for name in router.names():
        routes = router.routes(name)
        for version, servable in routes.available.items():
            available[name, version] = 1
            if not servable.is_dormant:
                memory[name, version] = servable.model.artifact.nbytes
        for version, share in routes.shares.items():
            shares[name, version] = share
    budget = Gauge("savedserve_memory_budget_bytes", "max_model_memory_bytes, if it is set.")
    if metrics.memory_budget:
        budget[()] = metrics.memory_budget
    refused = Gauge("savedserve_config_refused", "1 while a file's last edit is refused.", "file")
    refused.update({(file,): 0 for file in _EDITED_FILES})
    refused.update({(file,): 1 for file in refused_files})
    return [available, memory, shares, budget, refused]
