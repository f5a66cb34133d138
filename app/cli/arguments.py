"""What the commands share: the model's directory, the settings that load it, and exit codes."""

import argparse
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from app.cli.terminal import note
from app.config.settings import Settings, SettingsError
from app.config.settings.declared import DECLARED
from app.config.settings.values import parse_value
from app.server.loading import engine_options
from engine import EngineError, Options, library
from engine.serving.sources.storage import is_remote

_SETTINGS = (
    "saved_model_tags",
    "runtime",
    "device",
    "precision",
    "precision_tolerance",
    "calibration_file",
    "threads",
)
_SWITCHES = ("prefer_tflite_model", "zeros_for_bad_ids")


def plain_parser(command: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"savedserve {command}", description=description, allow_abbrev=False
    )


def new_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = plain_parser(command, description)
    parser.add_argument(
        "directory",
        metavar="DIR",
        type=version_directory,
        help="A version's folder, or a model's base path for its latest version.",
    )
    add_settings(parser)
    return parser


def add_settings(parser: argparse.ArgumentParser) -> None:
    settings = parser.add_argument_group("settings, as for `savedserve serve`")
    for name in _SETTINGS:
        settings.add_argument(
            f"--{name}",
            type=partial(_setting, name),
            default=argparse.SUPPRESS,
            help=f"{DECLARED[name].metadata['help']} (default: {DECLARED[name].default})",
        )
    for name in _SWITCHES:
        settings.add_argument(
            f"--{name}", action="store_true", help=DECLARED[name].metadata["help"]
        )


def options_of(arguments: argparse.Namespace) -> Options:
    given = {k: v for k, v in vars(arguments).items() if k in _SETTINGS + _SWITCHES}
    return engine_options(Settings(**given))


def not_negative(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number that is 0 or more, not {text!r}")


def exit_code(command: Callable[[argparse.Namespace], bool], arguments: argparse.Namespace) -> int:
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    try:
        return 0 if command(arguments) else 1
    except (EngineError, OSError) as error:
        note("\n".join([str(error), *getattr(error, "__notes__", [])]))
        return 1
    except KeyboardInterrupt:
        return 130


def _setting(name: str, text: str) -> Any:
    try:
        return parse_value(DECLARED[name], text, "invalid value")
    except SettingsError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def version_directory(text: str) -> Path:
    if is_remote(text):
        raise argparse.ArgumentTypeError(f"{text} is in a bucket. Download it first")
    try:
        return library.version_directory(text)
    except EngineError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
