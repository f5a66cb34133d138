"""Puts together what one process needs to answer requests."""

from typing import TypeVar

from app.config.files import read_metrics_path
from app.config.settings import Settings
from app.server.loading import VersionLoader
from app.service import Service
from app.telemetry.metrics import Metrics
from app.transports.open_files import versions_in_memory
from engine import limits
from engine.compile.isolation import Nursery
from engine.serving.lifecycle import Manager
from engine.serving.lifecycle.budget import Room
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.routing import Router
from engine.serving.sources.candidates import Polling
from engine.system.memory import reuse_freed_blocks

_Service = TypeVar("_Service", bound=Service)


def assemble(
    kind: type[_Service], settings: Settings, nursery: Nursery, replicas: Replicas
) -> tuple[_Service, VersionLoader]:
    limits.max_tensor_bytes = settings.max_tensor_bytes
    reuse_freed_blocks()
    router, monitoring = Router(), settings.monitoring_config_file
    metrics = Metrics(
        monitoring_path=read_metrics_path(monitoring) if monitoring else None,
        max_unknown_models=settings.max_unknown_model_labels // max(settings.processes, 1),
        is_model=router.__contains__,
        memory_budget=settings.max_model_memory_bytes,
    )
    polling = Polling(
        seconds=settings.file_system_poll_wait_seconds,
        remote_seconds=settings.remote_poll_wait_seconds,
        cache_directory=settings.storage_cache_dir,
        retries=settings.max_num_load_retries,
        retry_seconds=settings.load_retry_interval_micros / 1e6,
    )
    loader = VersionLoader(settings, metrics, nursery)
    may_evict = settings.load_on_demand or settings.max_model_memory_bytes
    manager = Manager(
        loader.load,
        router,
        polling,
        replicas=replicas,
        load_threads=settings.num_load_threads,
        labels_may_wait=settings.allow_version_labels_for_unavailable_models,
        room=Room(settings.max_model_memory_bytes, versions_in_memory() if may_evict else 0),
    )
    manager.observers.append(metrics.version_changed)
    return kind(settings, metrics, manager, loader.pool), loader
