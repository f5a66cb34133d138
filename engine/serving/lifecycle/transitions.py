"""Loads or unloads one version."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from pathlib import Path

from engine import limits
from engine.errors import EngineError
from engine.serving.lifecycle.managed import ManagedModel
from engine.serving.lifecycle.memory import Releaser
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.lifecycle.status import State, VersionStatus, faulty
from engine.serving.routing import Servable
from engine.serving.sources.candidates import is_transient
from engine.serving.sources.copies import refuse_unfinished_assets
from engine.serving.sources.writers import StillOpen
from engine.system.priority import give_way_to_requests

log = logging.getLogger(__name__)
# Loads, proves and warms a version of a model, on a thread of its own.
Loader = Callable[[str, int, Path], Servable]
# Threads start on demand. There are enough that a slow load or a hung mount stalls no other model.
MAX_THREADS = 256
_DRAIN_SECONDS = 60.0
_LEAST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 1.0, 60.0


class _Unwanted(Exception):
    """The version's folder has gone, or its model has left the list."""


class Transitions:
    def __init__(self, load: Loader, threads: int, replicas: Replicas) -> None:
        self._loader, self._releaser = load, Releaser()
        self._replicas = replicas
        self._threads = ThreadPoolExecutor(threads or MAX_THREADS, "load", give_way_to_requests)

    async def load(self, model: ManagedModel, version: int) -> None:
        started, source = time.monotonic(), model.source
        candidate, directory, servable = source.candidates[version], None, None
        try:
            if await source.is_unchanged(version):
                directory = await source.fetch(candidate)
                loaded = await self._load_while_wanted(model, version, directory)
                _refuse_lost_signatures(model, loaded)
                servable = loaded if await source.is_unchanged(version) else None
        except StillOpen as error:
            source.postpone(version)
            status = faulty(State.LOADING, error.code, str(error), source.base_path)
            model.set_candidate_status(version, status)
            if not candidate.attempts:
                log.warning("Version %d of %r must wait: %s", version, model.name, error)
            return
        except _Unwanted:
            log.info("Stopped loading version %d of %r, which has gone", version, model.name)
        except Exception as error:
            _report_failure(model, version, directory, error)
        unused = source.loaded(version) if servable else candidate
        if servable:
            await self._replicas.prepare(servable)
            replaced = model.routes.available.get(version)
            model.publish({**model.routes.available, version: servable})
            await self._replicas.follow_routes()
            _announce(model, servable, time.monotonic() - started)
            if replaced:
                await self._drain(replaced)
        if unused:
            await source.discard(unused)
        self._releaser.release_soon()

    async def unload(self, model: ManagedModel, version: int) -> None:
        others = dict(model.routes.available)
        servable, origin = others.pop(version), model.source.unloaded(version)
        model.publish(others)
        await self._replicas.follow_routes()
        model.set_status(version, VersionStatus(State.UNLOADING))
        await self._drain(servable)
        await model.source.discard(origin)
        model.set_status(version, VersionStatus(State.END))
        log.info("Unloaded %r version %d", model.name, version)

    async def _drain(self, servable: Servable) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._replicas.release(servable)
                await servable.drain()
        self._releaser.release_soon(servable)

    async def _load_while_wanted(
        self, model: ManagedModel, version: int, directory: Path
    ) -> Servable:
        """One that hangs would hold up the model's later versions."""
        source, cancellation, context = model.source, limits.Cancellation(), Context()
        context.run(limits.cancellation.set, cancellation)
        load = asyncio.get_running_loop().run_in_executor(
            self._threads, context.run, self._load_whole, model, version, directory
        )
        while True:
            seconds = min(max(source.poll_seconds(), _LEAST_LOOK_SECONDS), _LONGEST_LOOK_SECONDS)
            if (await asyncio.wait([load], timeout=seconds))[0]:
                return load.result()
            if model.config is None or await source.is_gone(source.candidates[version]):
                cancellation.request()
                load.cancel()
                raise _Unwanted

    def _load_whole(self, model: ManagedModel, version: int, directory: Path) -> Servable:
        newest = model.routes.newest
        refuse_unfinished_assets(directory, newest.model.directory if newest else None)
        return self._loader(model.name, version, directory)


def _refuse_lost_signatures(model: ManagedModel, loaded: Servable) -> None:
    """Calls that the serving version answers must not begin to fail."""
    if (serving := model.routes.newest) and model.config:
        is_added_below = loaded.version < serving.version and model.config.policy.latest != 1
        for name, error in () if is_added_below else loaded.model.disabled.items():
            if name in serving.model.signatures:
                raise error


def _announce(model: ManagedModel, servable: Servable, seconds: float) -> None:
    version = servable.version
    model.set_status(version, VersionStatus(State.AVAILABLE))
    log.info("Serving %r version %d (loaded in %.2f s)", model.name, version, seconds)
    newer = sorted(other for other in model.source.stalled() if other > version)
    if newer and len(model.routes.available) == 1:
        log.error(
            "Model %r is served at the OLDER version %d, because %s cannot be loaded",
            *(model.name, version, newer),
        )


def _report_failure(
    model: ManagedModel, version: int, directory: Path | None, error: Exception
) -> None:
    source = model.source
    retries = source.failed(version, error)
    code = error.code if isinstance(error, EngineError) else "UNKNOWN"
    message = str(error) if isinstance(error, EngineError | OSError) else repr(error)
    if directory:  # the operator knows a download by its address
        address = os.path.join(source.base_path, source.candidates[version].folder)
        message = message.replace(str(directory), address)
    status = faulty(State.LOADING if retries else State.END, code, message, source.base_path)
    model.set_candidate_status(version, status)
    log.error(
        "Version %d of %r failed to load, and will be tried again %s: %s",
        *(version, model.name),
        f"in {source.polling.retry_seconds:g} s" if retries else "when its files change",
        status.error_message,
        exc_info=None if is_transient(error) or isinstance(error, EngineError) else error,
    )
