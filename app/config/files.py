"""TensorFlow Serving's config files, which are protobuf text."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from google.protobuf import text_format

from app.protos import serving
from engine.errors import EngineError, InvalidInput
from engine.protos import Message
from engine.serving.batching import BatchingParameters
from engine.serving.lifecycle import ModelConfig, VersionPolicy
from engine.serving.sources.storage import checked_base_path

T = TypeVar("T")
_TENSORFLOW_MODEL_TYPE = 1
_DEFAULT_METRICS_PATH = "/monitoring/prometheus/metrics"


class LogConfig(NamedTuple):
    filename_prefix: str
    sampling_rate: float


@dataclass(frozen=True)
class ModelList:
    models: list[ModelConfig]
    logging: dict[str, LogConfig]


@dataclass(frozen=True)
class Batching:
    parameters: BatchingParameters
    threads: int = 0


def read_model_config(path: str) -> ModelList:
    return _read(path, "ModelServerConfig", model_list)


def read_batching(path: str | Path) -> Batching:
    return _read(path, "BatchingParameters", _batching)


def read_metrics_path(path: str) -> str | None:
    """Where TensorFlow Serving's metrics are to be served, if at all."""
    return _read(path, "MonitoringConfig", _metrics_path)


def read_ssl_config(path: str) -> Message:
    return _read(path, "SSLConfig", _checked_ssl, secret=True)


def _read(
    path: str | Path, kind: str, convert: Callable[[Message], T], *, secret: bool = False
) -> T:
    try:
        return convert(text_format.Parse(Path(path).read_text("utf-8-sig"), serving(kind)()))
    except text_format.ParseError as error:
        # The parser quotes the line, which may hold a private key.
        cause = "it cannot be parsed" if secret else str(error).partition(" : ")[2] or error
        raise InvalidInput(f"{path}, line {error.GetLine()}: {cause}") from None
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from error
    except (UnicodeError, RecursionError) as error:
        raise InvalidInput(f"{path} is not protobuf text in UTF-8.") from error
    except InvalidInput as error:
        raise located(path, error) from error


def located(path: str | Path, error: EngineError) -> EngineError:
    """Parsed messages keep no positions, so the line is that of the first thing the error names."""
    lines: list[str] = []
    with suppress(OSError, UnicodeError):
        lines = [line.partition("#")[0] for line in Path(path).read_text("utf-8-sig").split("\n")]
    for value, field in re.findall(r"'([^']+)'|(\w+_\w+)", str(error)):
        mention = re.compile(f"[\"']{re.escape(value)}[\"']" if value else rf"\b{field}\b")
        for number, line in enumerate(lines, 1):
            if mention.search(line):
                return type(error)(f"{path}, line {number}: {error}")
    return type(error)(f"{path}: {error}")


def model_list(config: Message) -> ModelList:
    if not config.HasField("model_config_list"):
        raise InvalidInput("The config has no model_config_list.")
    entries = config.model_config_list.config
    models = [_model(entry) for entry in entries]
    logged = [entry for entry in entries if entry.HasField("logging_config")]
    return ModelList(models, {entry.name: _logging(entry, models) for entry in logged})


def _model(entry: Message) -> ModelConfig:
    if not entry.name:
        raise InvalidInput(f"The model at {entry.base_path!r} has no name.")
    by_type = not entry.model_platform and entry.model_type == _TENSORFLOW_MODEL_TYPE
    if entry.model_platform != "tensorflow" and not by_type:
        raise InvalidInput(
            f'Model {entry.name!r} needs model_platform: "tensorflow", '
            f"not {entry.model_platform!r}."
        )
    base_path = checked_base_path(entry.name, entry.base_path)
    policy = _policy(entry.model_version_policy)
    return ModelConfig(entry.name, base_path, policy, dict(entry.version_labels))


def _policy(policy: Message) -> VersionPolicy:
    if policy.HasField("specific"):
        return VersionPolicy(specific=frozenset(policy.specific.versions))
    return VersionPolicy(latest=None if policy.HasField("all") else policy.latest.num_versions or 1)


def log_config(entry: Message) -> LogConfig:
    asked = entry.logging_config
    return LogConfig(
        asked.log_collector_config.filename_prefix, asked.sampling_config.sampling_rate
    )


def _logging(entry: Message, models: list[ModelConfig]) -> LogConfig:
    prefix, rate = config = log_config(entry)
    if not 0 <= rate <= 1 or (rate and not prefix) or "\0" in prefix:
        raise InvalidInput(
            f"Model {entry.name!r} has a logging_config, which needs a filename_prefix, "
            "and a sampling_rate from 0 to 1."
        )
    folder = Path(os.path.realpath(os.path.dirname(prefix)))
    if rate and any(folder.is_relative_to(os.path.realpath(m.base_path)) for m in models):
        raise InvalidInput(f"The filename_prefix {prefix!r} is inside the base path of a model.")
    return config


def _batching(message: Message) -> Batching:
    given = {f.name: value.value for f, value in message.ListFields() if f.message_type}
    given.pop("thread_pool_name", None)
    threads = given.pop("num_batch_threads", 0)
    if threads < 0:
        raise InvalidInput("num_batch_threads must not be negative.")
    sizes = tuple(message.allowed_batch_sizes)
    return Batching(BatchingParameters(**given, allowed_batch_sizes=sizes), threads)


def _metrics_path(message: Message) -> str | None:
    path = message.prometheus_config.path or _DEFAULT_METRICS_PATH
    if not path.startswith("/"):
        raise InvalidInput(f"The path must start with a slash, unlike {path!r}.")
    return path if message.prometheus_config.enable else None


def _checked_ssl(message: Message) -> Message:
    for name in ("server_key", "server_cert", *["custom_ca"] * message.client_verify):
        if "-----BEGIN" not in getattr(message, name):
            raise InvalidInput(f"{name} must hold PEM text, not a path.")
    return message
