"""All the models of one server."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from engine.errors import FailedPrecondition, InvalidInput, NotFound
from engine.serving.lifecycle.config import ModelConfig, Polling
from engine.serving.lifecycle.memory import Releaser
from engine.serving.lifecycle.versions import Servable, VersionStatus
from engine.serving.lifecycle.watcher import Facilities, Loader, Watcher
from engine.serving.sources.downloads import Downloads
from engine.system.priority import give_way_to_requests

# Threads start on demand. There are enough that a slow load or a hung mount stalls no other model.
_MAX_THREADS = 256
_START_RECHECK_SECONDS = 0.05


class Repository:
    """Used from one event loop."""

    def __init__(
        self,
        loader: Loader,
        polling: Polling,
        *,
        load_threads: int = 0,
        labels_may_wait: bool = False,
    ) -> None:
        self._facilities = Facilities(
            loader,
            polling,
            ThreadPoolExecutor(_MAX_THREADS, "storage"),
            ThreadPoolExecutor(load_threads or _MAX_THREADS, "load", give_way_to_requests),
            Releaser(),
            Downloads(polling.cache_directory),
        )
        self._labels_may_wait = labels_may_wait
        self._watchers: dict[str, Watcher] = {}
        self._awaited: set[str] = set()
        self._first_loads: dict[str, asyncio.Task[VersionStatus | None]] = {}

    def configure(self, configs: Sequence[ModelConfig]) -> list[str]:
        """Replace the list of models, and return the new names. A refusal changes nothing."""
        if repeated := [n for n, count in Counter(c.name for c in configs).items() if count > 1]:
            raise InvalidInput(f"Model {repeated[0]!r} is configured more than once.")
        for config in configs:
            self._check_labels(config)
        wanted = {config.name: config for config in configs}
        added = [name for name in wanted if self._config(name) is None]
        for name, watcher in self._watchers.items():
            watcher.configure(wanted.get(name))
        self._awaited &= wanted.keys()
        for name in added:
            if name not in self._watchers:
                self._watchers[name] = Watcher(wanted[name], self._facilities)
        return added

    def _check_labels(self, config: ModelConfig) -> None:
        current = self._config(config.name)
        for label, version in config.labels.items():
            if current and version in self._watchers[config.name].available:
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

    async def start(self) -> dict[str, VersionStatus]:
        """Wait until each model serves or is stalled, and return those that have failed for good.

        The others are looked for until they serve, even if polling is off.
        """
        self._awaited = set(self._watchers)
        self._first_loads = {
            name: asyncio.create_task(watcher.first_load(wait_for_files=True))
            for name, watcher in self._watchers.items()
        }
        loads = self._first_loads.items()
        while pending := [t for n, t in loads if not (t.done() or self._watchers[n].is_stalled())]:
            await asyncio.wait(pending, timeout=_START_RECHECK_SECONDS)
        return {name: cause for name, task in loads if task.done() and (cause := task.result())}

    def missing(self) -> list[str]:
        """The models that were wanted at the start, and have never had a version since."""
        return sorted(name for name in self._awaited if not self._watchers[name].has_served)

    def is_serving(self) -> bool:
        """Whether some model has a version, if any is wanted."""
        watchers = self._watchers.values()
        return any(each.available for each in watchers) or not any(each.config for each in watchers)

    async def first_loads(self, names: Collection[str]) -> dict[str, VersionStatus]:
        """Wait until each model serves or has failed, and return the causes of failure."""
        loads = [self._watchers[name].first_load(wait_for_files=False) for name in names]
        causes = await asyncio.gather(*loads)
        return {name: cause for name, cause in zip(names, causes, strict=True) if cause}

    def __contains__(self, name: str) -> bool:
        """Whether the model has ever been configured."""
        return name in self._watchers

    def names(self) -> list[str]:
        return sorted(self._watchers)

    def available(self, name: str) -> list[Servable]:
        available = self._watcher(name).available
        return [available[version] for version in sorted(available)]

    def resolve(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        watcher = self._watcher(name, label)
        if label is not None:
            version = self._labelled(name, label)
        if servable := watcher.newest if version is None else watcher.available.get(version):
            return servable
        if version is None:
            raise NotFound(f"Model {name!r} has no available version; its status says why.")
        raise NotFound(
            f"Version {version} of {name!r} is not available, only {sorted(watcher.available)}."
        )

    def statuses(
        self, name: str, version: int | None = None, label: str | None = None
    ) -> dict[int, VersionStatus]:
        """Of every version seen so far, highest first, or of the one named. May be empty."""
        seen = self._watcher(name).statuses
        if label is not None:  # TensorFlow Serving lists every version, whatever the label
            version = self._watchers[name].labels.get(label)
        return {v: seen[v] for v in sorted(seen, reverse=True) if version in (None, v)}

    def _config(self, name: str) -> ModelConfig | None:
        return self._watchers[name].config if name in self._watchers else None

    def _labelled(self, name: str, label: str) -> int:
        labels = self._watchers[name].labels
        if label not in labels:
            raise InvalidInput(f"Model {name!r} has no label {label!r}, only {sorted(labels)}.")
        return labels[label]

    def _watcher(self, name: str, label: str | None = None) -> Watcher:
        try:
            return self._watchers[name]
        except KeyError:
            if not name:
                raise InvalidInput("The request names no model.") from None
            # TensorFlow Serving looks the label up first, and so calls this a bad label.
            error = NotFound if label is None else InvalidInput
            raise error(f"There is no model {name!r}.") from None
