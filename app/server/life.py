"""The server's life: load, listen, drain."""

import asyncio
import logging

from app.config.model_list import log_misplaced_models, read_models
from app.config.settings import Settings
from app.pipeline import Pipeline
from app.server.assembly import assemble
from app.server.following import configure, follow_models, follow_settings, log_idle_tables
from app.server.gpu_loss import follow_gpus
from app.server.listening import Ports
from app.server.sizing import sized
from app.server.startup_banner import log_startup_banner
from app.server.workers import Workers
from app.service import Service
from app.telemetry.tracing import start_tracing
from engine import EngineError, LoadError
from engine.compile.isolation import Nursery
from engine.serving.lifecycle import first_loads
from engine.system.cgroups import available_cpus

log = logging.getLogger(__name__)


async def run(settings: Settings, nursery: Nursery) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit status."""
    try:
        settings, workers = sized(settings), Workers()
        service, loader = assemble(Service, settings, nursery, workers)
        service.tracer = start_tracing(is_first_process=True)
        models, ports = read_models(settings), Ports(Pipeline(service))
        workers.start(ports)
        names = configure(service, models)
        await ports.prepare()
        await _first_loads(service, names)
        nursery.rest()
        await workers.wait_until_prepared()
        await ports.open()
    except EngineError as error:
        log.error("%s", error)
        return 1
    await workers.listen()
    following = [
        asyncio.create_task(follow_models(service, models)),
        asyncio.create_task(follow_settings(service)),
        asyncio.create_task(follow_gpus(service, workers)),
    ]
    log.info(
        "Processes: %d. Each has %d worker threads, and gives one call up to %d threads",
        *(settings.processes, loader.pool.workers, settings.threads or available_cpus()),
    )
    log_startup_banner(service)
    await ports.stopping.wait()

    log.info("Shutting down")
    for task in following:
        task.cancel()
    await asyncio.gather(ports.drain(), workers.drain())
    service.close()
    log.info("Stopped")
    return 0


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
    log_idle_tables(service, service.settings.models)
