"""From a model's name, and a version or label, to the version that answers."""

from collections.abc import Callable

from engine.errors import InvalidInput, NotFound
from engine.serving.routing.routes import Routes
from engine.serving.routing.servable import Servable
from engine.serving.routing.split import choose


class Router:
    """Knows every model that has ever been configured."""

    def __init__(self) -> None:
        self._models: dict[str, Routes] = {}

    def add(self, name: str) -> Routes:
        if name not in self._models:
            self._models[name] = Routes()
        return self._models[name]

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

    def lease(
        self,
        name: str,
        version: int | None = None,
        label: str | None = None,
        routing_key: Callable[[], bytes] = bytes,
    ) -> Servable:
        """The version stays loaded until the caller releases it.

        Under a split, the key chooses the version. Without one, that of the largest share answers.
        """
        if label is not None:
            version = self._labelled(name, label)
        routes = self.routes(name)
        if routes.shares and version is None and (key := routing_key()):
            version = choose(routes.shares, b"%s:%s" % (name.encode(), key))
        if servable := routes.default if version is None else routes.available.get(version):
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
