"""Owns every loaded version, and brings them in line with the configs and the sources."""

import asyncio
import logging
import math
import random
from collections import Counter
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from engine.errors import EngineError, FailedPrecondition, InvalidInput
from engine.serving.lifecycle.budget import Room
from engine.serving.lifecycle.config import ModelConfig
from engine.serving.lifecycle.managed import ManagedModel
from engine.serving.lifecycle.on_demand import Waker
from engine.serving.lifecycle.policy import next_action
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.lifecycle.status import State, VersionEvent, VersionStatus, faulty
from engine.serving.lifecycle.transitions import MAX_THREADS, Loader, Transitions
from engine.serving.routing import Router
from engine.serving.routing.routes import Wishes
from engine.serving.routing.servable import Dormant
from engine.serving.sources.candidates import Polling
from engine.serving.sources.downloads import Downloads
from engine.serving.sources.source import VersionSource
from engine.system.threads import ElasticExecutor

log = logging.getLogger(__name__)
_DORMANT_POLLS_A_SECOND = 25  # about, for all dormant models together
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
        room: Room = Room(),  # noqa: B008 (frozen)
    ) -> None:
        self._polling, self.router = polling, router
        self.models: dict[str, ManagedModel] = {}  # all that have ever been configured
        self.observers: list[Callable[[VersionEvent], None]] = []
        self.tasks: set[asyncio.Task[object]] = set()  # the loop itself keeps none alive
        self.replicas = replicas or Replicas()
        self.rerouted: set[str] = set()  # the models whose routes the replicas have yet to learn
        self.transitions = Transitions(load, load_threads, self.replicas, room)
        self.budget = self.transitions.budget
        self._waker = Waker(self.transitions, self.reconcile)
        self._storage_threads = ElasticExecutor(MAX_THREADS, "storage", patience=0.005)
        self._downloads = Downloads(polling.cache_directory)
        self._labels_may_wait = labels_may_wait

    def configure(
        self, configs: Sequence[ModelConfig], labels_stand: Container[str] = ()
    ) -> list[str]:
        """Replace the list of models, and return the new names. A refusal changes nothing.

        The labels of the models in `labels_stand` need no available version.
        """
        if repeated := [n for n, count in Counter(c.name for c in configs).items() if count > 1]:
            raise InvalidInput(f"Model {repeated[0]!r} is configured more than once.")
        for config in configs:
            _check_rollout(config)
            if config.name not in labels_stand:
                self._check_labels(config)
        wanted = {config.name: config for config in configs}
        added = [name for name in wanted if name not in self.models or not self.models[name].config]
        for name in added:
            if name not in self.models:
                source = VersionSource(name, self._polling, self._storage_threads, self._downloads)
                self.models[name] = ManagedModel(
                    name, source, self.router.add(name), self._announce, self.rerouted.add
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
        return any(m.routes.default for m in models) or not any(m.config for m in models)

    async def wake(self, dormant: Dormant) -> None:
        """Returns once a new lease would find another servable, or raises why it did not load."""
        await self._waker.wake(self.models[dormant.name], dormant)

    async def wake_all(self, model: ManagedModel) -> None:
        for servable in model.routes.available.values():
            if isinstance(servable, Dormant):
                await self.wake(servable)

    async def reconcile(self, model: ManagedModel) -> None:
        """Load and unload all that is due."""
        try:
            async with model.turn:
                while action := await self._next_action(model):
                    kind, version = action
                    await getattr(self.transitions, kind)(model, version)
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
            if version in config.named():
                continue  # that loads it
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
        followed = None
        while True:
            model.look_again.clear()
            config = model.config
            await self.reconcile(model)
            if config is not followed and config and config.loads_at_once:
                with suppress(EngineError):  # its status says why
                    await self.wake_all(model)
            followed = config
            wait = model.source.seconds_to_next_scan(self._least_poll_seconds(model))
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait == math.inf else max(wait, 0.01)):
                    await model.look_again.wait()

    def _least_poll_seconds(self, model: ManagedModel) -> float:
        if model.config is None:
            return math.inf
        spread = random.uniform(0.5, 1)
        return spread * len(self.models) / _DORMANT_POLLS_A_SECOND if model.is_dormant else 0

    async def _next_action(self, model: ManagedModel) -> tuple[str, int] | None:
        if due := model.awaiting_guard():
            return "promote", max(due)
        source, before = model.source, set(model.source.candidates)
        config = model.config
        if (wanted := await _wanted(model)) is None:
            return None  # what is loaded stays
        for version in before - source.candidates.keys():
            model.set_candidate_status(version, replace(model.statuses[version], state=State.END))
        for version, candidate in source.candidates.items():
            if not candidate.attempts:
                model.set_candidate_status(version, VersionStatus(State.LOADING))
        settled = model.routes.available.keys() - source.candidates.keys()
        in_memory = {v for v, each in model.routes.available.items() if not each.is_dormant}
        for version in await source.overwritten(wanted & settled & in_memory):
            if not model.statuses[version].error_message:
                model.set_status(version, faulty(State.AVAILABLE, "OK", _OVERWRITTEN, ""))
                log.warning("Version %d of %r: %s", version, model.name, _OVERWRITTEN)
        if config is not model.config:  # what it would unload may have been given traffic meanwhile
            wanted |= settled
        held_back = {v for v, each in source.candidates.items() if not each.is_due()}
        wishes = model.config.wishes(settled) if model.config else Wishes()
        return next_action(wanted, settled, held_back, wishes.weights, wishes.shadow)


def _check_rollout(config: ModelConfig) -> None:
    config.named()
    if config.shadow is not None and config.traffic.get(config.shadow):
        raise InvalidInput(
            f"Model {config.name!r} gives traffic to its shadow, {config.shadow!r}, which must "
            "never answer. Remove one or the other."
        )


async def _wanted(model: ManagedModel) -> set[int] | None:
    source, routes = model.source, model.routes
    if (config := model.config) is None:
        source.forget_candidates()
        return set()
    if model.retries_all:
        model.retries_all = False
        source.forget_candidates()
    stalled = None if routes.available.keys() - {config.shadow_version} else source.stalled()
    wanted = await source.scan(config.base_path, partial(config.wanted, stalled=stalled))
    model.scanned_for = config
    if wanted is None:
        return None
    left_behind = {v for label, v in routes.labels.items() if v != config.labels.get(label)}
    in_force = routes.shares.keys() & source.stored
    if routes.default and model.held_back():
        in_force.add(routes.default.version)
    return wanted | in_force | (left_behind & routes.available.keys())
