"""Reads settings. Flags win over environment variables, and those over the settings file."""

import argparse
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from app.config.settings.declared import DECLARED, IGNORED_FLAGS, REDUNDANT_FLAGS, Settings
from app.config.settings.traffic import PARSERS
from app.config.settings.values import SettingsError, parse_value

log = logging.getLogger(__name__)
ENVIRONMENT_PREFIX = "SAVEDSERVE_"
_OUR_VARIABLE = re.compile("SAVED_?SERVER?[_-]*(.+)", re.IGNORECASE)
# What Kubernetes sets for each Service whose name starts like ours.
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_")
_NEAR = 0.78  # of difflib's ratio
_THREAD_ADVICE = (
    " --threads sets the threads of one call, and the process's CPU limit or affinity sets how "
    "many calls run at once."
)


def read_settings(arguments: Sequence[str], environment: Mapping[str, str]) -> Settings:
    given = _from_environment(environment) | _from_flags(arguments)
    stored = read_file(given["settings_file"]) if given.get("settings_file") else {}
    settings = Settings(**(stored | given))
    secures_grpc = settings.ssl_config_file or settings.use_alts_credentials
    if secures_grpc and not settings.tls_cert_file and "rest_api_port" not in stored | given:
        settings = replace(settings, rest_api_port=0)  # it would be a way in without TLS
    _check_together(settings)
    return settings


def _from_flags(arguments: Sequence[str]) -> dict[str, Any]:
    parsed, unknown = _parser().parse_known_args(arguments)
    flags = vars(parsed)
    for argument in unknown:
        given = argument.partition("=")[0]
        is_flag = given != argument or given.startswith("-")
        if is_flag and (meant := _near_miss(given.lstrip("-"))):
            raise SettingsError(f"There is no flag {given!r}. Did you mean --{meant}?")
        advice = _suggestion(given.lstrip("-"), [*IGNORED_FLAGS, *REDUNDANT_FLAGS], "--")
        log.warning("Ignoring the unknown argument %r.%s", given, advice)
    if ignored := [name for name in flags if name in IGNORED_FLAGS]:
        names = " ".join(f"--{name}" for name in ignored)
        advice = _THREAD_ADVICE if any(name.endswith("_parallelism") for name in ignored) else ""
        log.warning("These flags tune TensorFlow, and have no effect here: %s.%s", names, advice)
    if (mixed := flags.get("mixed_precision")) == "bfloat16":
        flags.setdefault("precision", mixed)
    elif mixed:  # TensorFlow Serving starts, too
        log.warning("Ignoring --mixed_precision=%r: it can only be bfloat16.", mixed)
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
    for variable, text in environment.items():
        is_link = text.startswith("tcp://") or _SERVICE_LINK.search(variable)
        if text and not is_link and (ours := _OUR_VARIABLE.fullmatch(variable)):
            meant = ENVIRONMENT_PREFIX + _near_miss(ours[1]).upper()
            if meant not in (variable, ENVIRONMENT_PREFIX):
                raise SettingsError(f"There is no variable {variable}. Did you mean {meant}?")
    return values


def read_file(path: str) -> dict[str, Any]:
    import tomllib

    try:
        text = Path(path).read_text("utf-8-sig")
        document = tomllib.loads(text + "\n")  # so that a fault in the last line has its number
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError(f"{path} cannot be read: {error}") from error
    models = document.pop("models", {})
    if not isinstance(models, dict) or not all(isinstance(t, dict) for t in models.values()):
        raise SettingsError(f"{path}: per-model settings go in tables named [models.NAME].")

    def read_table(table: dict[str, Any], model: str | None) -> dict[str, Any]:
        values = {}
        for name, value in table.items():
            try:
                values[name] = _read_value(name, value, model is not None, "")
            except SettingsError as error:
                raise SettingsError(f"{path}, line {_line_of(text, model, name)}{error}") from None
        return values

    per_model = {model: read_table(table, model) for model, table in models.items()}
    return read_table(document, None) | {"models": per_model}


def _read_value(name: str, value: object, is_per_model: bool, source: str) -> Any:
    if name in PARSERS:
        if not is_per_model:
            raise SettingsError(f"{source}: {name} goes in a table named [models.NAME].")
        return PARSERS[name](value, source)
    if name not in DECLARED:
        advice = _suggestion(name, [*DECLARED, *PARSERS])
        raise SettingsError(f"{source}: there is no setting {name!r}.{advice}")
    if is_per_model and not DECLARED[name].metadata["per_model"]:
        raise SettingsError(f"{source}: {name} is for the whole server, not one model.")
    return parse_value(DECLARED[name], value, source)


def _line_of(text: str, model: str | None, name: str) -> int:
    """tomllib keeps no positions: this is the key's first mention, after its model's."""
    lines = [line.partition("#")[0] for line in text.split("\n")]
    start = next((i for i, line in enumerate(lines) if model and f".{model}" in line), 0)
    keys = [line.partition("=")[0].rpartition(".")[2].strip(" \t\"'") for line in lines]
    return 1 + next((i for i in range(start, len(keys)) if keys[i] == name), start)


def _near_miss(given: str) -> str:
    """The setting that was likely meant. Going on without it could leave the server open."""
    from difflib import get_close_matches

    name = given.lower().replace("-", "_")
    known = [*DECLARED, *IGNORED_FLAGS, *REDUNDANT_FLAGS]
    close = get_close_matches(name, known, 1, _NEAR)
    close += [each for each in DECLARED if sorted(each) == sorted(name)]
    longer = [each for each in DECLARED if "_" in name and each.startswith(name)]
    return next((each for each in (*close, *longer)[:1] if each in DECLARED), "")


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
