"""Reads settings. Flags win over environment variables, and those over the settings file."""

import argparse
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from app.settings.declared import DECLARED, IGNORED_FLAGS, REDUNDANT_FLAGS, Settings
from app.settings.values import SettingsError, parse_value

log = logging.getLogger(__name__)
ENVIRONMENT_PREFIX = "SAVEDSERVE_"


def read_settings(arguments: Sequence[str], environment: Mapping[str, str]) -> Settings:
    given = _from_environment(environment) | _from_flags(arguments)
    stored = _from_file(given["settings_file"]) if given.get("settings_file") else {}
    settings = Settings(**(stored | given))
    _check_together(settings)
    return settings


def _from_flags(arguments: Sequence[str]) -> dict[str, Any]:
    parsed, unknown = _parser().parse_known_args(arguments)
    flags = vars(parsed)
    for argument in unknown:
        name = argument.lstrip("-").partition("=")[0]
        advice = _suggestion(name, [*DECLARED, *IGNORED_FLAGS, *REDUNDANT_FLAGS], "--")
        log.warning("Ignoring the unknown argument %r.%s", argument.partition("=")[0], advice)
    if ignored := [f"--{name}" for name in flags if name in IGNORED_FLAGS]:
        log.warning("These flags tune TensorFlow, and have no effect here: %s", " ".join(ignored))
    return {n: parse_value(DECLARED[n], flags[n], f"--{n}") for n in flags if n in DECLARED}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="savedserve serve",
        usage="%(prog)s [--SETTING=VALUE ...]",
        description="Serve SavedModels over REST and gRPC. With no flags: those under ./models.",
        epilog=f"Each setting is also an environment variable, such as {ENVIRONMENT_PREFIX}PORT.",
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    bare: dict[str, Any] = {"nargs": "?", "const": "true"}
    for name, declared in DECLARED.items():
        default = declared.default
        shown = str(default).lower() if isinstance(default, bool) else default
        parser.add_argument(
            f"--{name}",
            metavar=type(default).__name__.upper(),
            help=declared.metadata["help"] + (f" (default: {shown})" if default != "" else ""),
            **(bare if isinstance(default, bool) else {}),
        )
    for name in (*IGNORED_FLAGS, *REDUNDANT_FLAGS):
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS, **bare)
    return parser


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for name, declared in DECLARED.items():
        variable = ENVIRONMENT_PREFIX + name.upper()
        text = environment.get(variable)
        # Beside a Service named savedserve, Kubernetes sets SAVEDSERVE_PORT to tcp://ITS_ADDRESS.
        if text and not text.startswith("tcp://"):
            values[name] = parse_value(declared, text, variable)
    return values


def _from_file(path: str) -> dict[str, Any]:
    import tomllib

    try:
        text = Path(path).read_text("utf-8-sig")
        document = tomllib.loads(text + "\n")  # so that a fault in the last line has its number
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path} cannot be read: {error}") from error
    models = document.pop("models", {})
    if not isinstance(models, dict) or not all(isinstance(t, dict) for t in models.values()):
        raise SettingsError(f"{path}: per-model settings go in tables named [models.NAME].")

    def read_table(table: dict[str, Any], model: str | None) -> dict[str, Any]:
        values = {}
        for name, value in table.items():
            source = f"{path}, line {_line_of(text, model, name)}"
            if name not in DECLARED:
                advice = _suggestion(name, DECLARED)
                raise SettingsError(f"{source}: there is no setting {name!r}.{advice}")
            if model is not None and not DECLARED[name].metadata["per_model"]:
                raise SettingsError(f"{source}: {name} is for the whole server, not one model.")
            values[name] = parse_value(DECLARED[name], value, source)
        return values

    per_model = {model: read_table(table, model) for model, table in models.items()}
    return read_table(document, None) | {"models": per_model}


def _line_of(text: str, model: str | None, name: str) -> int:
    """tomllib keeps no positions: this is the key's first mention, after its model's."""
    lines = [line.partition("#")[0] for line in text.split("\n")]
    start = next((i for i, line in enumerate(lines) if model and f".{model}" in line), 0)
    keys = [line.partition("=")[0].rpartition(".")[2].strip(" \t\"'") for line in lines]
    return 1 + next((i for i in range(start, len(keys)) if keys[i] == name), start)


def _suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean {prefix}{n}?" for n in get_close_matches(name, list(known), 1))


def _check_together(settings: Settings) -> None:
    if not (settings.port or settings.grpc_socket_path or settings.rest_api_port):
        raise SettingsError("One of port, grpc_socket_path and rest_api_port must be set.")
    if settings.port and settings.port == settings.rest_api_port:
        raise SettingsError(f"port and rest_api_port must differ, but both are {settings.port}.")
    everywhere = [settings, *map(settings.for_model, settings.models)]
    if settings.batching_parameters_file and not any(s.enable_batching for s in everywhere):
        raise SettingsError("batching_parameters_file needs enable_batching.")
    if settings.use_alts_credentials and settings.ssl_config_file:
        raise SettingsError("use_alts_credentials and ssl_config_file exclude each other.")
    if bool(settings.tls_cert_file) != bool(settings.tls_key_file):
        raise SettingsError("tls_cert_file and tls_key_file need each other.")
    if settings.tls_client_ca_file and not settings.tls_cert_file:
        raise SettingsError("tls_client_ca_file needs tls_cert_file and tls_key_file.")
