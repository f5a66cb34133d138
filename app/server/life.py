"""The server's life: load, listen, drain."""

import asyncio
import logging
import signal
from importlib import import_module
from time import monotonic
from typing import Protocol

from app.config.files import read_metrics_path
from app.config.settings import Settings
from app.pipeline import Pipeline
from app.server.loading import VersionLoader
from app.server.model_list import configure, follow_models, log_misplaced_models, read_models
from app.server.startup_banner import log_startup_banner
from app.service import Service
from app.telemetry.metrics import Metrics
from engine import EngineError, LoadError, limits
from engine.serving.lifecycle import Manager, first_loads
from engine.serving.routing import Router
from engine.serving.sources.candidates import Polling
from engine.system.memory import reuse_freed_blocks

log = logging.getLogger(__name__)
_SWEEP_SECONDS = 0.5


class Listener(Protocol):
    async def start(self) -> None: ...

    def end_slow_transfers(self, now: float) -> None: ...

    async def announce_shutdown(self) -> None:
        """Tell clients to go elsewhere, but keep answering."""

    async def stop(self, grace_seconds: float) -> None:
        """Take no more requests, and answer those that were accepted."""


async def run(settings: Settings) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit status."""
    limits.max_tensor_bytes = settings.max_tensor_bytes
    reuse_freed_blocks()
    try:
        service = _assemble(settings)
        models = read_models(settings)
        names = configure(service, models)
        listeners = await _listeners(service)
        await _first_loads(service, names)
        for listener in listeners:
            await listener.start()
    except EngineError as error:
        log.error("%s", error)
        return 1

    stopping = asyncio.Event()
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, stopping.set)
    following = asyncio.create_task(follow_models(service, models))
    chores = [asyncio.create_task(_end_slow_transfers(listeners))]
    if service.keys:
        chores.append(asyncio.create_task(service.keys.follow()))
    if settings.tls_cert_file or settings.ssl_config_file:
        chores.append(asyncio.create_task(service.certificates.follow()))
    log_startup_banner(service)
    await stopping.wait()

    log.info("Shutting down")
    service.draining = True
    following.cancel()
    await asyncio.gather(*(listener.announce_shutdown() for listener in listeners))
    await asyncio.sleep(settings.shutdown_delay_seconds)
    await asyncio.gather(*(each.stop(settings.shutdown_grace_seconds) for each in listeners))
    service.request_log.close()
    log.info("Stopped")
    return 0


def _assemble(settings: Settings) -> Service:
    router, monitoring = Router(), settings.monitoring_config_file
    metrics = Metrics(
        monitoring_path=read_metrics_path(monitoring) if monitoring else None,
        max_unknown_models=settings.max_unknown_model_labels,
        is_model=router.__contains__,
    )
    polling = Polling(
        seconds=settings.file_system_poll_wait_seconds,
        remote_seconds=settings.remote_poll_wait_seconds,
        cache_directory=settings.storage_cache_dir,
        retries=settings.max_num_load_retries,
        retry_seconds=settings.load_retry_interval_micros / 1e6,
    )
    manager = Manager(
        VersionLoader(settings, metrics).load,
        router,
        polling,
        load_threads=settings.num_load_threads,
        labels_may_wait=settings.allow_version_labels_for_unavailable_models,
    )
    manager.observers.append(metrics.version_changed)
    return Service(settings, metrics, manager)


async def _listeners(service: Service) -> list[Listener]:
    """Imported while the models load. gRPC is first, so that a REST probe speaks for both."""
    settings = service.settings
    wanted = {
        "app.transports.grpc.server": settings.port or settings.grpc_socket_path,
        "app.transports.http.server": settings.rest_api_port,
    }
    modules = [await asyncio.to_thread(import_module, name) for name in wanted if wanted[name]]
    pipeline = Pipeline(service)
    return [module.Server(pipeline) for module in modules]


async def _end_slow_transfers(listeners: list[Listener]) -> None:
    """One sweep costs requests less than a timer for each."""
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        for listener in listeners:
            listener.end_slow_transfers(monotonic())


async def _first_loads(service: Service, names: list[str]) -> None:
    failures = await first_loads.start(service.manager)
    if failures and len(failures) == len(names):
        causes = " ".join(f"{name!r}: {cause.error_message}" for name, cause in failures.items())
        raise LoadError(f"No model could be loaded. {causes}")
    if missing := service.manager.missing():
        effect = "" if service.ready else " Readiness fails meanwhile."
        log.error("Starting without %s.%s", ", ".join(map(repr, missing)), effect)
    if not names:
        log.warning("There is no model to serve yet")
    log_misplaced_models(service.settings)
    if absent := sorted(service.settings.models.keys() - set(names)):
        log.warning("The settings file has options for %s, which are not being served", absent)
