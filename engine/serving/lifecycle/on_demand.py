"""Loads a dormant version for the requests that wait for it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from engine.errors import EngineError, LoadError, Unavailable
from engine.serving.lifecycle.budget import Claim
from engine.serving.lifecycle.managed import ManagedModel
from engine.serving.lifecycle.status import State, VersionStatus, faulty
from engine.serving.lifecycle.transitions import Transitions, Unwanted, report_failure
from engine.serving.routing import Servable
from engine.serving.routing.servable import Dormant
from engine.serving.sources.candidates import is_transient
from engine.serving.sources.storage import is_remote
from engine.system.cgroups import available_cpus

log = logging.getLogger(__name__)
_HOLD_SECONDS = 0.01  # for those that waited to take their leases


class Waker:
    def __init__(
        self, transitions: Transitions, reconcile: Callable[[ManagedModel], Awaitable[None]]
    ) -> None:
        self._transitions, self._reconcile = transitions, reconcile
        self._wakes: dict[Dormant, asyncio.Task[VersionStatus | None]] = {}
        # A version's size is known only once it has loaded, so few may be on their way.
        self._turns = asyncio.Semaphore(max(available_cpus(), 4))

    async def wake(self, model: ManagedModel, dormant: Dormant) -> None:
        """Returns once a new lease would find another servable. All callers share one load."""
        if dormant not in self._wakes:
            self._wakes[dormant] = asyncio.create_task(self._wake(model, dormant))
            self._wakes[dormant].add_done_callback(lambda _: self._wakes.pop(dormant))
        if cause := await asyncio.shield(self._wakes[dormant]):
            message = f"Model {model.name!r} did not load: {cause.public_message}"
            if model.routes.default is None or dormant in model.routes.available.values():
                raise LoadError(message, cause.error_code)

    async def _wake(self, model: ManagedModel, dormant: Dormant) -> VersionStatus | None:
        version, budget = dormant.version, self._transitions.budget
        async with model.turn, self._turns:
            if model.routes.available.get(version) is not dormant:
                return None
            started, claim = time.monotonic(), Claim(model, version, is_awaited=True)
            try:
                servable = await self._load(model, dormant, claim)
            except Exception as error:
                budget.give_back(claim)
                cause = await self._fail(model, dormant, error)
            else:
                await self._transitions.route(model, servable, claim, started)
                asyncio.get_running_loop().call_later(
                    _HOLD_SECONDS, setattr, claim, "is_awaited", False
                )
                model.look_again.set()  # dormant models are polled less often
                return None
        await self._reconcile(model)  # another version may stand in
        return cause

    async def _load(self, model: ManagedModel, dormant: Dormant, claim: Claim) -> Servable:
        source, version, budget = model.source, dormant.version, self._transitions.budget
        is_downloaded = dormant.directory is not None and is_remote(source.base_path)
        if not is_downloaded and await source.await_stillness(version):
            dormant.nbytes = 0
        await budget.take(claim, dormant.nbytes)
        while True:
            origin = source.origin(version)
            dormant.directory = directory = dormant.directory or await source.fetch(origin)
            servable = await self._transitions.read(model, version, origin, directory)
            if is_downloaded or not await source.await_stillness(version):
                break
            await _forget_files(model, dormant)
        dormant.nbytes = servable.model.artifact.nbytes
        await budget.take(claim, dormant.nbytes)
        return servable

    async def _fail(
        self, model: ManagedModel, dormant: Dormant, error: Exception
    ) -> VersionStatus | None:
        version, source, directory = dormant.version, model.source, dormant.directory
        if not (dormant.nbytes and is_transient(error)):  # else they are known to be whole
            await _forget_files(model, dormant)
        if isinstance(error, Unwanted):
            error = Unavailable("Its folder has gone.")
        if is_transient(error):  # the next request tries again
            code = error.code if isinstance(error, EngineError) else Unavailable.code
            status = faulty(State.AVAILABLE, code, str(error), source.base_path)
            if status != model.statuses[version]:
                log.error("Version %d of %r failed to load: %s", version, model.name, error)
            model.set_status(version, status)
            return status
        model.publish({v: each for v, each in model.routes.available.items() if v != version})
        source.disown(version)
        report_failure(model, version, directory, error)
        await self._transitions.replicas.follow_routes()
        await self._transitions.drain(dormant)
        return model.statuses[version]


async def _forget_files(model: ManagedModel, dormant: Dormant) -> None:
    dormant.directory = None
    await model.source.discard(model.source.origin(dormant.version))
