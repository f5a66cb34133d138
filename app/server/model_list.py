"""Where the list of models comes from: a config file, one base path, or a folder of models."""

import asyncio
import logging
from collections.abc import Container
from contextlib import suppress

from app.config.files import ModelList, located, read_model_config
from app.config.settings import Settings
from app.service import Service
from engine.errors import EngineError, InvalidInput
from engine.serving.lifecycle import ModelConfig
from engine.serving.sources.storage import checked_base_path, list_models, why_not_models

log = logging.getLogger(__name__)


def read_models(settings: Settings, known: Container[str] = ()) -> ModelList:
    if settings.model_config_file:
        return read_model_config(settings.model_config_file)
    if settings.model_base_path:
        name = settings.model_name
        return ModelList([ModelConfig(name, checked_base_path(name, settings.model_base_path))], {})
    try:
        found = list_models(settings.model_repository, known)
    except OSError as error:
        raise InvalidInput(
            f"The folder of models {settings.model_repository!r} cannot be listed: "
            f"{error.strerror}. Set model_repository, model_base_path or model_config_file."
        ) from error
    return ModelList([ModelConfig(name, base_path) for name, base_path in found.items()], {})


def log_misplaced_models(settings: Settings) -> None:
    if not (settings.model_config_file or settings.model_base_path):
        with suppress(OSError):
            for hint in why_not_models(settings.model_repository):
                log.warning("%s", hint)


def configure(service: Service, models: ModelList) -> list[str]:
    try:
        return service.configure(models)
    except EngineError as error:  # only a config file can be refused
        raise located(service.settings.model_config_file, error) from error


async def follow_models(service: Service, current: ModelList) -> None:
    settings = service.settings
    if settings.model_config_file:
        interval = settings.model_config_file_poll_wait_seconds
    else:
        interval = 0 if settings.model_base_path else settings.file_system_poll_wait_seconds
    last_fault = ""
    while interval > 0:
        await asyncio.sleep(interval)
        try:
            known = {model.name for model in current.models}
            models = await asyncio.to_thread(read_models, settings, known)
            # A config file overrules a reload call even if it has not changed; a folder does not.
            if settings.model_config_file or models != current:
                configure(service, models)
                await service.manager.replicas.follow_routes()
            current, last_fault = models, ""
        except Exception as error:
            if str(error) != last_fault:
                detail = None if isinstance(error, EngineError) else error
                log.error("The list of models stays as it is. %s", error, exc_info=detail)
            last_fault = str(error)
