"""Loads a model from a path as people name one. The server loads a version's folder alone."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from engine.compile import loading
from engine.errors import LoadError
from engine.runtime.model import Model
from engine.runtime.options import Options
from engine.runtime.precision import LOWER_PRECISIONS
from engine.serving.sources.storage import numbered

_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt", "model.tflite")


def load(directory: str | os.PathLike[str], options: Options | None = None) -> Model:
    """Load a version's folder, or the latest version under a base path.

    Raises LoadError if there is no model, or it is unfit.
    """
    options = options or Options()
    has_requests = len(options.calibration_requests) or options.read_requests
    if options.precision in LOWER_PRECISIONS and not has_requests:
        # Files of requests are in the protocols' formats, which nothing else here needs.
        reader = import_module("app.protocols.tfserving.recorded").calibration_requests
        options = replace(options, read_requests=reader)
    return loading.load(version_directory(directory), options)


def version_directory(given: str | os.PathLike[str]) -> Path:
    """From a version's folder, its model file, or a base path. Raises LoadError for any other."""
    path = Path(given).absolute()
    try:
        if path.name in _MODEL_FILES and path.is_file():
            return path.parent
        if any((path / name).exists() for name in _MODEL_FILES):
            return path
        versions = numbered(os.listdir(path))
    except OSError as error:
        raise LoadError(f"{given} cannot be read: {error.strerror}.", "NOT_FOUND") from error
    if not versions:
        raise LoadError(
            f"{given} holds no saved_model.pb, model.tflite or numbered folders of versions.",
            "NOT_FOUND",
        )
    return path / versions[max(versions)]
