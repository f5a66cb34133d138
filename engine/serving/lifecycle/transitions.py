"""Loads or unloads one version."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from pathlib import Path

from engine import limits
from engine.errors import EngineError
from engine.serving.lifecycle.budget import Claim, MemoryBudget, Room
from engine.serving.lifecycle.managed import ManagedModel
from engine.serving.lifecycle.memory import Releaser
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.lifecycle.status import HeldBack, State, VersionEvent, VersionStatus, faulty
from engine.serving.routing import Servable
from engine.serving.routing.servable import Dormant
from engine.serving.sources.candidates import Candidate, is_transient
from engine.serving.sources.copies import refuse_unfinished_assets
from engine.serving.sources.writers import StillOpen
from engine.system.priority import give_way_to_requests
from engine.system.threads import ElasticExecutor

log = logging.getLogger(__name__)
# Loads, proves and warms a version of a model, on a thread of its own.
Loader = Callable[[str, int, Path], Servable]
# Raises HeldBack if a version that has loaded must not take traffic.
Guard = Callable[[Servable], Awaitable[None]]
# Threads start on demand. There are enough that a slow load or a hung mount stalls no other model.
MAX_THREADS = 256
_DRAIN_SECONDS = 60.0
_LEAST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 1.0, 60.0


class Unwanted(Exception):
    """The version's folder has gone, or its model has left the list."""


async def _admit(_: Servable) -> None:
    pass


class Transitions:
    def __init__(self, load: Loader, threads: int, replicas: Replicas, room: Room) -> None:
        self._loader, self._releaser = load, Releaser()
        self.replicas, self.budget = replicas, MemoryBudget(room, replicas, self._evict)
        self.guard: Guard = _admit
        self._threads = ElasticExecutor(threads or MAX_THREADS, "load", give_way_to_requests)

    async def load(self, model: ManagedModel, version: int) -> None:
        started, source, claim = time.monotonic(), model.source, Claim(model, version)
        candidate, directory = source.candidates[version], None
        servable: Servable | None = None
        try:
            is_unchanged = await source.is_unchanged(version)
            if is_unchanged and model.may_defer_loads():
                servable = Dormant(model.name, version)
            elif is_unchanged:
                directory = await source.fetch(candidate)
                loaded = await self.read(model, version, candidate, directory)
                await self._check(model, loaded)
                await self.budget.take(claim, loaded.model.artifact.nbytes)
                servable = loaded if await source.is_unchanged(version) else None
        except StillOpen as error:
            source.postpone(version)
            status = faulty(State.LOADING, error.code, str(error), source.base_path)
            model.set_candidate_status(version, status)
            if not candidate.attempts:
                log.warning("Version %d of %r must wait: %s", version, model.name, error)
            return
        except Unwanted:
            log.info("Stopped loading version %d of %r, which has gone", version, model.name)
        except Exception as error:
            report_failure(model, version, directory, error)
        unused = source.loaded(version) if servable else candidate
        if servable:
            model.verdicts[version] = True
            await self.route(model, servable, claim, started)
        else:
            self.budget.give_back(claim)
            self._releaser.release_soon()
        if unused:
            await source.discard(unused)

    async def promote(self, model: ManagedModel, version: int) -> None:
        """Give traffic to a version that has stood by, unless the guard holds it back."""
        servable, source, verdicts = model.routes.available[version], model.source, model.verdicts
        try:
            if isinstance(dormant := servable, Dormant):
                origin = source.origin(version)
                dormant.directory = dormant.directory or await source.fetch(origin)
                servable = await self.read(model, version, origin, dormant.directory)
                self._releaser.release_soon()
            await self.guard(servable)
        except Exception as error:
            verdicts[version] = False
            if verdicts is model.verdicts:  # else the config has changed meanwhile
                status = _status_of(error, State.AVAILABLE, source.base_path)
                model.set_status(version, status)
                log.error("Version %d of %r: %s", version, model.name, status.error_message)
        else:
            verdicts[version] = True
            model.publish(model.routes.available)
            await self.replicas.follow_routes()

    async def route(
        self, model: ManagedModel, servable: Servable, claim: Claim, started: float
    ) -> None:
        await self.replicas.prepare(servable)
        replaced = model.routes.available.get(servable.version)
        model.publish({**model.routes.available, servable.version: servable})
        if not servable.is_dormant:
            claim.servable, model.has_loaded = servable, True
            self._releaser.release_soon()
        await self.replicas.follow_routes()
        _announce(model, servable, time.monotonic() - started)
        if replaced:
            await self.drain(replaced)

    async def unload(self, model: ManagedModel, version: int) -> None:
        others = dict(model.routes.available)
        servable, origin = others.pop(version), model.source.unloaded(version)
        model.publish(others)
        await self.replicas.follow_routes()
        model.set_status(version, VersionStatus(State.UNLOADING))
        await self.drain(servable)
        await model.source.discard(origin)
        model.set_status(version, VersionStatus(State.END))
        log.info("Unloaded %r version %d", model.name, version)

    async def _evict(self, model: ManagedModel, servable: Servable) -> None:
        version, held = servable.version, servable.model
        if model.routes.available.get(version) is servable:
            dormant = Dormant(model.name, version, held.directory, held.artifact.nbytes)
            model.publish({**model.routes.available, version: dormant})
            await self.replicas.follow_routes()
            await self.drain(servable)
            model.announce(VersionEvent(model.name, version, model.statuses[version], True))
            log.info("Evicted %r version %d", model.name, version)

    async def drain(self, servable: Servable) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self.replicas.release(servable)
                await servable.drain()
        if not servable.is_dormant:
            self.budget.release(servable)
            self._releaser.release_soon(servable)

    async def read(
        self, model: ManagedModel, version: int, candidate: Candidate, directory: Path
    ) -> Servable:
        """Gives up once the version is unwanted: a load that hangs would hold up later ones."""
        source, cancellation, context = model.source, limits.Cancellation(), Context()
        context.run(limits.cancellation.set, cancellation)
        load = asyncio.get_running_loop().run_in_executor(
            self._threads, context.run, self._load_whole, model, version, directory
        )
        while True:
            seconds = min(max(source.poll_seconds(), _LEAST_LOOK_SECONDS), _LONGEST_LOOK_SECONDS)
            if (await asyncio.wait([load], timeout=seconds))[0]:
                return load.result()
            if model.config is None or await source.is_gone(candidate):
                cancellation.request()
                load.cancel()
                raise Unwanted

    def _load_whole(self, model: ManagedModel, version: int, directory: Path) -> Servable:
        serving = model.routes.default
        served = serving.model.directory if serving and not serving.is_dormant else None
        refuse_unfinished_assets(directory, served)
        return self._loader(model.name, version, directory)

    async def _check(self, model: ManagedModel, loaded: Servable) -> None:
        _refuse_lost_signatures(model, loaded)
        serving, config = model.routes.default, model.config
        # Nothing may stand in the way of a rollback.
        if serving and config and config.is_guarded and loaded.version >= serving.version:
            await self.guard(loaded)


def _refuse_lost_signatures(model: ManagedModel, loaded: Servable) -> None:
    """Calls that the serving version answers must not begin to fail."""
    if (serving := model.routes.default) and model.config:
        is_added_below = loaded.version < serving.version and model.config.policy.latest != 1
        for name, error in () if is_added_below else loaded.model.disabled.items():
            if name in serving.model.signatures:
                raise error


def _announce(model: ManagedModel, servable: Servable, seconds: float) -> None:
    version = servable.version
    model.set_status(version, VersionStatus(State.AVAILABLE))
    if not servable.is_dormant:
        log.info("Serving %r version %d (loaded in %.2f s)", model.name, version, seconds)
    newer = sorted(other for other in model.source.stalled() if other > version)
    if newer and len(model.routes.available) == 1 and not model.routes.shares:
        log.error(
            "Model %r is served at the OLDER version %d, because %s cannot be loaded",
            *(model.name, version, newer),
        )


def _status_of(
    error: Exception, state: State, base_path: str, directory: Path | None = None, address: str = ""
) -> VersionStatus:
    code = error.code if isinstance(error, EngineError) else "UNKNOWN"
    message = str(error) if isinstance(error, EngineError | OSError) else repr(error)
    if directory:
        message = message.replace(str(directory), address)
    status = faulty(state, code, message, base_path)
    if isinstance(error, HeldBack):
        return replace(status, public_message=error.public_message)
    return status


def report_failure(
    model: ManagedModel, version: int, directory: Path | None, error: Exception
) -> None:
    source = model.source
    retries = source.failed(version, error)
    # The operator knows a download by its address.
    address = os.path.join(source.base_path, source.candidates[version].folder)
    state = State.LOADING if retries else State.END
    status = _status_of(error, state, source.base_path, directory, address)
    model.set_candidate_status(version, status)
    log.error(
        "Version %d of %r failed to load, and will be tried again %s: %s",
        *(version, model.name),
        f"in {source.polling.retry_seconds:g} s" if retries else "when its files change",
        status.error_message,
        exc_info=None if is_transient(error) or isinstance(error, EngineError) else error,
    )
