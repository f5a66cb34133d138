"""Applies edits of the list of models and of the settings file while the server runs."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from app.config.files import ModelList, located
from app.config.model_list import read_models
from app.config.settings import SettingsError
from app.config.settings.declared import LIVE, Tables, live_values
from app.config.settings.sources import read_file
from app.service import Service
from engine.errors import EngineError

log = logging.getLogger(__name__)
_SETTINGS_POLL_SECONDS = 0.5


def configure(service: Service, models: ModelList) -> list[str]:
    try:
        return service.models.configure(models)
    except EngineError as error:
        settings = service.settings
        raise located(settings.model_config_file or settings.settings_file, error) from error


async def follow_models(service: Service, current: ModelList) -> None:
    settings = service.settings
    if settings.model_config_file:
        source, interval = "model_config_file", settings.model_config_file_poll_wait_seconds
    else:
        source = "model_repository"
        interval = 0 if settings.model_base_path else settings.file_system_poll_wait_seconds
    while interval > 0:
        await asyncio.sleep(interval)
        try:
            known = {model.name for model in current.models}
            models = await asyncio.to_thread(read_models, settings, known)
            # A config file overrules a reload call even if it has not changed; a folder does not.
            if settings.model_config_file or models != current:
                configure(service, models)
                await service.manager.replicas.follow_routes()
            current = models
            service.note_refusal(source, "")
        except Exception as error:
            detail = None if isinstance(error, EngineError) else error
            service.note_refusal(source, f"The list of models stays as it is. {error}", detail)


async def follow_settings(service: Service) -> None:
    """A file counts once two reads agree: one that is half written can be valid too."""
    path = service.settings.settings_file
    interval = service.settings.file_system_poll_wait_seconds
    interval = interval if 0 < interval < _SETTINGS_POLL_SECONDS else _SETTINGS_POLL_SECONDS
    last: object = None
    at_start, noted = None, None
    while path:
        try:
            stored: Any = await asyncio.to_thread(read_file, path)
        except SettingsError as error:
            stored = str(error)
        if at_start is None and isinstance(stored, dict):
            at_start = noted = _fixed(stored)
        if stored == last:
            refusal = stored if isinstance(stored, str) else await _apply(service, stored["models"])
            if refusal:
                service.note_refusal("settings_file", f"The settings stay as they are. {refusal}")
            else:
                service.note_refusal("settings_file", " ".join(_unmet(service)))
                if (fixed := _fixed(stored)) not in (at_start, noted):
                    changed = sorted({name for name, _ in fixed ^ (at_start or set())})
                    log.warning("%s: a change of %s needs a restart", path, ", ".join(changed))
                noted = fixed
        last = stored
        await asyncio.sleep(interval)


async def _apply(service: Service, tables: Tables) -> str:
    """Returns why they are refused."""
    if (live := live_values(tables)) != service.models.tables:
        try:
            service.models.set_tables(live)
        except EngineError as error:
            return str(located(service.settings.settings_file, error))
        await service.manager.replicas.follow_routes()
        log.info("Applied the changes to %s", service.settings.settings_file)
        log_idle_tables(service, live)
    return ""


def log_idle_tables(service: Service, tables: Tables) -> None:
    if absent := sorted(tables.keys() - {model.name for model in service.models.listed.models}):
        log.warning("The settings file has options for %s, which are not being served", absent)


def _fixed(stored: Mapping[str, Any]) -> set[tuple[str, Any]]:
    """The values that only a start reads."""
    return {(name, stored[name]) for name in stored if name != "models"} | {
        (f"models.{model}.{name}", value)
        for model, table in stored["models"].items()
        for name, value in table.items()
        if name not in LIVE
    }


def _unmet(service: Service) -> list[str]:
    faults = []
    for name in sorted(service.models.tables.keys() & service.manager.models.keys()):
        model = service.manager.models[name]
        faults += model.unmet_wishes()
        if shadow := model.routes.shadow:
            sides = shadow, model.routes.default or shadow
            signatures = [each for side in sides for each in side.model.signatures.values()]
            if stateful := sorted({each.name for each in signatures if each.stateful}):
                faults.append(
                    f"The shadow of {name!r} is refused for the stateful signatures {stateful}."
                )
    return faults
