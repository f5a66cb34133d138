"""The server's life: load, listen, drain."""

import asyncio
import logging
import signal
from importlib import import_module
from time import monotonic
from typing import Protocol

from app.model_sources import configure, follow_models, log_misplaced_models, read_models
from app.service import Service
from app.settings import Settings
from app.welcome import log_welcome
from engine import EngineError, LoadError, limits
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
        service = Service(settings)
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
    log_welcome(service)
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


async def _listeners(service: Service) -> list[Listener]:
    """Imported while the models load. gRPC is first, so that a REST probe speaks for both."""
    settings = service.settings
    wanted = {
        "app.rpc.server": settings.port or settings.grpc_socket_path,
        "app.rest.server": settings.rest_api_port,
    }
    modules = [await asyncio.to_thread(import_module, name) for name in wanted if wanted[name]]
    return [module.Server(service) for module in modules]


async def _end_slow_transfers(listeners: list[Listener]) -> None:
    """One sweep costs requests less than a timer for each."""
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        for listener in listeners:
            listener.end_slow_transfers(monotonic())


async def _first_loads(service: Service, names: list[str]) -> None:
    failures = await service.repository.start()
    if failures and len(failures) == len(names):
        causes = " ".join(f"{name!r}: {cause.error_message}" for name, cause in failures.items())
        raise LoadError(f"No model could be loaded. {causes}")
    if missing := service.repository.missing():
        effect = "" if service.ready else " Readiness fails meanwhile."
        log.error("Starting without %s.%s", ", ".join(map(repr, missing)), effect)
    if not names:
        log.warning("There is no model to serve yet")
    log_misplaced_models(service.settings)
    if absent := sorted(service.settings.models.keys() - set(names)):
        log.warning("The settings file has options for %s, which are not being served", absent)
