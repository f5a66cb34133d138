"""Makes the manager's configs of the list of models, the settings and callers' unloads."""

import asyncio
from collections.abc import Callable, Container, Mapping, Set
from dataclasses import replace
from typing import Any, NamedTuple

from app.config.files import LogConfig, ModelList
from app.config.model_list import read_models
from app.config.settings import Settings
from app.config.settings.declared import LIVE, Tables, live_values
from engine.errors import EngineError, InvalidInput, LoadError, NotFound
from engine.serving.lifecycle import Manager, ModelConfig
from engine.serving.lifecycle.first_loads import fresh_load
from engine.serving.lifecycle.status import without_paths


class Copying(NamedTuple):
    """Whose requests each process keeps."""

    logging: dict[str, LogConfig]
    guarded: Set[str]
    tried: Set[str]  # those, and the models with a shadow


class ModelControl:
    def __init__(
        self, settings: Settings, manager: Manager, announce: Callable[[Copying], None]
    ) -> None:
        self._settings, self._manager, self._announce = settings, manager, announce
        self.listed, self.tables = ModelList([], {}), live_values(settings.models)
        self._unloaded: Set[str] = set()

    def configure(self, models: ModelList) -> list[str]:
        """Replace the list of models, and return the new names. A refusal changes nothing."""
        return self._apply(models, self.tables, self._unloaded, labels_stand=())

    def reload(self, models: ModelList) -> list[str]:
        """As a caller asks. That brings back the models which one has unloaded."""
        return self._apply(models, self.tables, set(), labels_stand=self._unloaded)

    def set_tables(self, tables: Tables) -> None:
        self._amend(self.listed, tables, self._unloaded)

    def _amend(self, models: ModelList, tables: Tables, unloaded: Set[str]) -> None:
        """A label that has lost its version since it was listed must not block a rollback."""
        self._apply(models, tables, unloaded, {model.name for model in self.listed.models})

    def _apply(
        self, models: ModelList, tables: Tables, unloaded: Set[str], labels_stand: Container[str]
    ) -> list[str]:
        configs = [
            _with_settings(model, self._settings, tables.get(model.name, {}))
            for model in models.models
            if model.name not in unloaded
        ]
        added = self._manager.configure(configs, labels_stand)
        self.listed, self.tables, self._unloaded = models, tables, unloaded
        guarded = {config.name for config in configs if config.is_guarded}
        shadowed = {config.name for config in configs if config.shadow is not None}
        self._announce(Copying(models.logging, guarded, guarded | shadowed))
        return added

    async def load(self, name: str) -> None:
        """Look for its versions now, and return once they serve."""
        if all(model.name != name for model in self.listed.models):
            await self._list_too(name)
        self._amend(self.listed, self.tables, self._unloaded - {name})
        if cause := await fresh_load(self._manager, name):
            raise LoadError(f"{name!r} did not load: {cause.public_message}", cause.error_code)
        await self._manager.replicas.follow_routes()

    async def _list_too(self, name: str) -> None:
        try:
            found = await asyncio.to_thread(read_models, self._settings)
        except EngineError as error:
            raise InvalidInput(without_paths(str(error), "")) from error
        listed = self.listed
        if not (added := [model for model in found.models if model.name == name]):
            raise NotFound(f"There is no model {name!r}.")
        logging_too = {name: found.logging[name]} if name in found.logging else {}
        others = [model for model in listed.models if model.name != name]
        models = ModelList([*others, *added], listed.logging | logging_too)
        self._amend(models, self.tables, self._unloaded)

    async def unload(self, name: str) -> None:
        """It stays out, whatever the polls find."""
        self._manager.router.routes(name)
        self._amend(self.listed, self.tables, self._unloaded | {name})
        await self._manager.reconcile(self._manager.models[name])
        await self._manager.replicas.follow_routes()


def _with_settings(model: ModelConfig, settings: Settings, live: Mapping[str, Any]) -> ModelConfig:
    def value(name: str) -> Any:
        table = live if name in LIVE else settings.models.get(model.name, {})
        return table.get(name, getattr(settings, name))

    return replace(
        model,
        traffic=value("traffic"),
        shadow=value("shadow"),
        is_guarded=value("rollout") == "guarded",
        on_demand=value("load_on_demand"),
        is_pinned=value("pinned"),
    )
