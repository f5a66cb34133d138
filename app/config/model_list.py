"""Where the list of models comes from: a config file, one base path, or a folder of models."""

import logging
from collections.abc import Container
from contextlib import suppress

from app.config.files import ModelList, read_model_config
from app.config.settings import Settings
from engine.errors import InvalidInput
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
