"""From a model's name, and a version or label, to the version that answers."""

from collections.abc import Mapping

from engine.errors import InvalidInput, NotFound
from engine.serving.routing.servable import Servable


class Routes:
    """One model's. Each mapping is replaced whole, so a scrape can read it on another thread."""

    def __init__(self) -> None:
        self.available: Mapping[int, Servable] = {}
        self.newest: Servable | None = None
        self.labels: Mapping[str, int] = {}
        # Of the requests that name no version; they add up to 1. Empty: the newest takes all.
        self.shares: Mapping[int, float] = {}
        self.shadow: Servable | None = None

    def update(self, available: Mapping[int, Servable], labels: Mapping[str, int]) -> None:
        """A label that is moved keeps its old version until the new one is available."""
        self.available = dict(sorted(available.items()))
        self.newest = available[max(available)] if available else None
        kept = {label: old for label, old in self.labels.items() if old in available}
        self.labels = {
            label: new if new in available else kept.get(label, new)
            for label, new in labels.items()
        }


class Router:
    """Knows every model that has ever been configured."""

    def __init__(self) -> None:
        self._models: dict[str, Routes] = {}

    def add(self, name: str) -> Routes:
        return self._models.setdefault(name, Routes())

    def __contains__(self, name: str) -> bool:
        return name in self._models

    def names(self) -> list[str]:
        return sorted(self._models)

    def routes(self, name: str) -> Routes:
        if name in self._models:
            return self._models[name]
        if not name:
            raise InvalidInput("The request names no model.")
        raise NotFound(f"There is no model {name!r}.")

    def servables(self) -> list[Servable]:
        return [each for name in self.names() for each in self._models[name].available.values()]

    def lease(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        """The version stays loaded until the caller releases it."""
        if label is not None:
            version = self._labelled(name, label)
        routes = self.routes(name)
        if servable := routes.newest if version is None else routes.available.get(version):
            servable.leases += 1
            return servable
        if version is None:
            raise NotFound(f"Model {name!r} has no available version; its status says why.")
        raise NotFound(
            f"Version {version} of {name!r} is not available, only {list(routes.available)}."
        )

    def _labelled(self, name: str, label: str) -> int:
        try:
            labels = self.routes(name).labels
        except NotFound as error:  # TensorFlow Serving looks the label up first
            raise InvalidInput(str(error)) from None
        if label not in labels:
            raise InvalidInput(f"Model {name!r} has no label {label!r}, only {sorted(labels)}.")
        return labels[label]
