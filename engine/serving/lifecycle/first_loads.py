"""Waits for models' first versions, at the start and after a reload call."""

import asyncio
import math
from collections.abc import Collection

from engine.serving.lifecycle.managed import ManagedModel
from engine.serving.lifecycle.manager import Manager
from engine.serving.lifecycle.status import State, VersionStatus, faulty
from engine.serving.sources.storage import is_remote

_START_RECHECK_SECONDS = 0.05
_RECHECK_SECONDS, _STALLED_RECHECK_SECONDS, _REMOTE_RECHECK_SECONDS = 0.1, 0.5, 2.0


async def start(manager: Manager) -> dict[str, VersionStatus]:
    """Wait until each model serves or is stalled, and return those that have failed for good.

    The others are looked for until they serve, even if polling is off.
    """
    loads = {}
    for model in manager.models.values():
        model.is_awaited = not model.routes.available
        loads[model] = asyncio.create_task(_first_load(manager, model, wait_for_files=True))
    manager.tasks.update(loads.values())
    while pending := [t for model, t in loads.items() if not (t.done() or _is_stalled(model))]:
        await asyncio.wait(pending, timeout=_START_RECHECK_SECONDS)
    return {m.name: cause for m, task in loads.items() if task.done() and (cause := task.result())}


async def first_loads(manager: Manager, names: Collection[str]) -> dict[str, VersionStatus]:
    """Wait until each model serves or has failed, and return the causes of failure."""
    loads = [_first_load(manager, manager.models[name], wait_for_files=False) for name in names]
    causes = await asyncio.gather(*loads)
    return {name: cause for name, cause in zip(names, causes, strict=True) if cause}


async def fresh_load(manager: Manager, name: str) -> VersionStatus | None:
    """Try all wanted versions now, and wait until they are in memory. Returns why one is not."""
    model = manager.models[name]
    source, model.retries_all = model.source, True
    cause = await _first_load(manager, model, wait_for_files=False)
    while not (cause or source.fault) and source.candidates.keys() - source.stalled():
        await asyncio.sleep(_RECHECK_SECONDS)
        await manager.reconcile(model)
    if not cause:
        await manager.wake_all(model)
    failed = (model.statuses[v] for v, each in source.candidates.items() if each.attempts)
    return cause or next((status for status in failed if status.error_message), None)


async def _first_load(
    manager: Manager, model: ManagedModel, *, wait_for_files: bool
) -> VersionStatus | None:
    source = model.source
    while True:
        await manager.reconcile(model)
        if model.routes.available or model.config is None:
            return None
        if source.candidates and not source.fault:
            if not any(each.may_yet_load(source.polling) for each in source.candidates.values()):
                return model.statuses[max(source.candidates)]
        elif not wait_for_files:
            cause = source.fault or source.absence
            return faulty(State.END, "NOT_FOUND", cause, model.config.base_path)
        local = _STALLED_RECHECK_SECONDS if _is_stalled(model) else _RECHECK_SECONDS
        remote = min(source.polling.remote_seconds, _REMOTE_RECHECK_SECONDS)
        await asyncio.sleep(remote if is_remote(source.base_path) else local)


def _is_stalled(model: ManagedModel) -> bool:
    """Whether its first version is not about to serve, and so is not worth waiting for."""
    source, candidates = model.source, model.source.candidates.values()
    if source.absence or source.is_unreadable():
        return True
    return (
        not model.turn.locked()
        and any(each.load_at < math.inf for each in candidates)  # else it is about to fail
        and all(each.is_stalled() and not each.is_arriving(source.polling) for each in candidates)
    )
