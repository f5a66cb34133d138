"""Owns every loaded version, and brings them in line with the configs and the sources."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from engine.errors import FailedPrecondition, InvalidInput
from engine.serving.lifecycle.config import ModelConfig
from engine.serving.lifecycle.managed import ManagedModel
from engine.serving.lifecycle.policy import next_action
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.lifecycle.status import State, VersionEvent, VersionStatus, faulty
from engine.serving.lifecycle.transitions import MAX_THREADS, Loader, Transitions
from engine.serving.routing import Router
from engine.serving.sources.candidates import Polling
from engine.serving.sources.downloads import Downloads
from engine.serving.sources.source import VersionSource

log = logging.getLogger(__name__)
_OVERWRITTEN = (
    "Its files were overwritten after it was loaded, and the old ones still answer. Copy a new "
    "model to a new version number."
)


class Manager:
    """Used from one event loop, so requests read the router without a lock."""

    def __init__(
        self,
        load: Loader,
        router: Router,
        polling: Polling,
        *,
        replicas: Replicas | None = None,
        load_threads: int = 0,
        labels_may_wait: bool = False,
    ) -> None:
        self._polling, self.router = polling, router
        self.models: dict[str, ManagedModel] = {}  # all that have ever been configured
        self.observers: list[Callable[[VersionEvent], None]] = []
        self.tasks: set[asyncio.Task[object]] = set()  # the loop itself keeps none alive
        self.replicas = replicas or Replicas()
        self._transitions = Transitions(load, load_threads, self.replicas)
        self._storage_threads = ThreadPoolExecutor(MAX_THREADS, "storage")
        self._downloads = Downloads(polling.cache_directory)
        self._labels_may_wait = labels_may_wait

    def configure(self, configs: Sequence[ModelConfig]) -> list[str]:
        """Replace the list of models, and return the new names. A refusal changes nothing."""
        if repeated := [n for n, count in Counter(c.name for c in configs).items() if count > 1]:
            raise InvalidInput(f"Model {repeated[0]!r} is configured more than once.")
        for config in configs:
            self._check_labels(config)
        wanted = {config.name: config for config in configs}
        added = [name for name in wanted if name not in self.models or not self.models[name].config]
        for name in added:
            if name not in self.models:
                source = VersionSource(name, self._polling, self._storage_threads, self._downloads)
                self.models[name] = ManagedModel(
                    name, source, self.router.add(name), self._announce
                )
                self.tasks.add(asyncio.create_task(self._follow(self.models[name])))
        for name, model in self.models.items():
            model.configure(wanted.get(name))
        return added

    def statuses(
        self, name: str, version: int | None = None, label: str | None = None
    ) -> dict[int, VersionStatus]:
        """Of every version seen so far, highest first, or of the one named. May be empty."""
        labels, seen = self.router.routes(name).labels, self.models[name].statuses
        if label is not None:  # TensorFlow Serving lists every version for a label that it lacks
            version = labels.get(label)
        return {v: seen[v] for v in sorted(seen, reverse=True) if version in (None, v)}

    def missing(self) -> list[str]:
        """The models that were wanted at the start, and have never had a version since."""
        return sorted(name for name, model in self.models.items() if model.is_awaited)

    def is_serving(self) -> bool:
        """Whether some model has a version, if any is wanted."""
        models = self.models.values()
        return any(m.routes.available for m in models) or not any(m.config for m in models)

    async def reconcile(self, model: ManagedModel) -> None:
        """Load and unload all that is due."""
        try:
            async with model.turn:
                while action := await self._next_action(model):
                    kind, version = action
                    change = self._transitions.load if kind == "load" else self._transitions.unload
                    await change(model, version)
        except Exception as error:
            if (fault := f"The versions cannot be updated: {error!r}.") != model.source.fault:
                log.exception("The versions of %r could not be updated", model.name)
            model.source.fault = fault

    def _announce(self, event: VersionEvent) -> None:
        for observer in self.observers:
            observer(event)

    def _check_labels(self, config: ModelConfig) -> None:
        model = self.models.get(config.name)
        current = model.config if model else None
        for label, version in config.labels.items():
            if model and current and version in model.routes.available:
                continue
            moved = current is not None and current.labels.get(label, version) != version
            if current and moved and config.policy.may_add(version, current.policy):
                continue  # the label keeps its old version until then
            if moved or not self._labels_may_wait:
                remedy = "" if moved else ", or set allow_version_labels_for_unavailable_models"
                raise FailedPrecondition(
                    f"Label {label!r} points at version {version} of {config.name!r}, which is "
                    f"not available. Load that version first{remedy}."
                )

    async def _follow(self, model: ManagedModel) -> None:
        while True:
            model.reconfigured.clear()
            await self.reconcile(model)
            wait = model.source.seconds_to_next_scan(is_polled=model.config is not None)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait == math.inf else max(wait, 0.01)):
                    await model.reconfigured.wait()

    async def _next_action(self, model: ManagedModel) -> tuple[str, int] | None:
        source, before = model.source, set(model.source.candidates)
        if (wanted := await _wanted(model)) is None:
            return None  # what is loaded stays
        for version in before - source.candidates.keys():
            model.set_candidate_status(version, replace(model.statuses[version], state=State.END))
        for version, candidate in source.candidates.items():
            if not candidate.attempts:
                model.set_candidate_status(version, VersionStatus(State.LOADING))
        settled = model.routes.available.keys() - source.candidates.keys()
        for version in await source.overwritten(wanted & settled):
            if not model.statuses[version].error_message:
                model.set_status(version, faulty(State.AVAILABLE, "OK", _OVERWRITTEN, ""))
                log.warning("Version %d of %r: %s", version, model.name, _OVERWRITTEN)
        held_back = {v for v, each in source.candidates.items() if not each.is_due()}
        return next_action(wanted, settled, held_back)


async def _wanted(model: ManagedModel) -> set[int] | None:
    source, routes = model.source, model.routes
    if (config := model.config) is None:
        source.forget_candidates()
        return set()
    at_first = partial(config.policy.wanted_at_first, stalled=source.stalled())
    wanted = await source.scan(
        config.base_path, config.policy.wanted if routes.available else at_first
    )
    left_behind = {v for label, v in routes.labels.items() if v != config.labels.get(label)}
    return None if wanted is None else wanted | (left_behind & routes.available.keys())
