"""Asks for a restart once a GPU that the settings demand is beyond use."""

import asyncio
import logging
from time import monotonic

from app.server.workers import Workers
from app.service import Service
from engine.compile.devices import has_lost_a_demanded_gpu

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25


async def follow_gpus(service: Service, workers: Workers) -> None:
    """Readiness fails at once, and liveness when the accepted requests have been answered."""
    settings = service.settings
    every = (settings, *map(settings.for_model, settings.models))
    if not any(each.device.startswith("cuda") for each in every):
        return
    while not has_lost_a_demanded_gpu():
        await asyncio.sleep(_POLL_SECONDS)
    service.has_lost_gpu = True
    await workers.follow_routes()
    give_up = monotonic() + settings.shutdown_grace_seconds
    while monotonic() < give_up and any(each.leases for each in service.router.servables()):
        await asyncio.sleep(_POLL_SECONDS)
    log.error("Liveness fails from now on: only a restart brings the lost GPU back")
    service.live = False
    await workers.follow_routes()
