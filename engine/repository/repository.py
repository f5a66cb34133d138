"""All the models of one server."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from engine.cpus import give_way_to_requests
from engine.errors import FailedPrecondition, InvalidInput, NotFound
from engine.repository.config import ModelConfig, Polling
from engine.repository.downloads import Downloads
from engine.repository.memory import Releaser
from engine.repository.versions import Servable, VersionStatus
from engine.repository.watcher import Facilities, Loader, Watcher

# Threads start on demand. There are enough that a slow load or a hung mount stalls no other model.
_MAX_THREADS = 256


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
            if moved or not self._labels_may_wait:
                remedy = "" if moved else ", or set allow_version_labels_for_unavailable_models"
                raise FailedPrecondition(
                    f"Label {label!r} points at version {version} of {config.name!r}, which is "
                    f"not available. Load that version first{remedy}."
                )

    async def first_loads(self, names: Iterable[str], *, wait_for_files: bool) -> dict[str, str]:
        """Wait until each model serves or has failed, and return the causes of failure."""
        loads = {n: self._watchers[n].first_load(wait_for_files=wait_for_files) for n in names}
        causes = await asyncio.gather(*loads.values())
        return {name: cause for name, cause in zip(loads, causes, strict=True) if cause}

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
        if label is not None:
            version = self._labelled(name, label)
        return {v: seen[v] for v in sorted(seen, reverse=True) if version in (None, v)}

    def _config(self, name: str) -> ModelConfig | None:
        return self._watchers[name].config if name in self._watchers else None

    def _labelled(self, name: str, label: str) -> int:
        config = self._config(name)
        labels = config.labels if config else {}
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
