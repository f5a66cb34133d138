"""Finds models and versions on disk, and says what any storage must offer."""

import os
import re
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from engine.errors import InvalidInput
from engine.serving.sources.copies import Fingerprint, fingerprint, is_start_of

GRAPH_FILES = frozenset({"saved_model.pb", "saved_model.pbtxt", "model.tflite"})
PUBLISHING = ".publishing-"  # starts the name of what marks a version as unfinished
_VERSION_NAME = re.compile(r" *\+?0*[0-9]{1,19} *")
_SHOWN_NAMES = 5
_BUCKET_URI = re.compile(r"(s3|gs|az)://[\w.-]+(/(?!\.\.?(/|$))[^/\x00-\x1f\x7f]+)*")


class Storage(Protocol):
    """One model's base path. Every method blocks, and may raise OSError."""

    def names(self) -> list[str]:
        """Of the folders and files right under it."""

    def fingerprint(self, folder: str) -> Fingerprint: ...

    def is_cut_short(self, name: str, folder: str, whole_folder: str) -> bool:
        """Whether a version's file is only the start of another version's."""

    def fetch(self, folder: str) -> Path:
        """A local directory with the version's files, which stays until it is discarded."""

    def discard(self, folder: str) -> None: ...


class LocalStorage:
    def __init__(self, base_path: str) -> None:
        self._base = Path(base_path)

    def names(self) -> list[str]:
        return os.listdir(self._base)

    def fingerprint(self, folder: str) -> Fingerprint:
        return fingerprint(self._base / folder)

    def is_cut_short(self, name: str, folder: str, whole_folder: str) -> bool:
        return is_start_of(self._base / folder / name, self._base / whole_folder / name)

    def fetch(self, folder: str) -> Path:
        return self._base / folder

    def discard(self, folder: str) -> None:
        """The files are the user's."""


def is_remote(base_path: str) -> bool:
    return base_path.startswith(("s3://", "gs://", "az://"))


def checked_base_path(name: str, base_path: str) -> str:
    base_path = base_path.removeprefix("file://")
    if not base_path or "\0" in base_path:
        raise InvalidInput(f"Model {name!r} needs a base_path.")
    if not re.match(r"\w+://", base_path):
        return os.path.abspath(base_path)
    if not _BUCKET_URI.fullmatch(uri := base_path.rstrip("/")):
        raise InvalidInput(
            f"The base path of {name!r} must be a local folder, s3://BUCKET/FOLDER, "
            f"gs://BUCKET/FOLDER or az://CONTAINER/FOLDER, not {base_path!r}."
        )
    if find_spec("obstore") is None:
        raise InvalidInput(f"To use {uri}, install savedserve with its `storage` extra.")
    return uri


def numbered(names: Iterable[str]) -> dict[int, str]:
    """Of two spellings of one number, the last in byte order wins."""
    return {
        int(name): name
        for name in sorted(names)
        if _VERSION_NAME.fullmatch(name) and int(name) < 1 << 63
    }


def why_no_version(base_path: str, names: Collection[str]) -> str:
    """For a base path that holds these names, of which none is wanted."""
    example = os.path.join(base_path, "1")
    if versions := sorted(numbered(names)):
        return f"{base_path} has no wanted version, only {versions[-_SHOWN_NAMES:]}."
    if graphs := sorted(GRAPH_FILES.intersection(names)):
        return (
            f"{base_path} holds {graphs[0]} itself. A base path holds numbered versions: move the "
            f"model's files to {example}, or name the folder above if this one is a version."
        )
    if others := sorted(name for name in names if not name.startswith("."))[:_SHOWN_NAMES]:
        return (
            f"{base_path} has no version, only {others}. A version's folder is named with a whole "
            f"number, such as {example}."
        )
    return f"{base_path} has no version: a numbered folder such as {example}."


def list_models(folder: str, known: Container[str] = ()) -> dict[str, str]:
    """The base path of each child that holds a version. Raises OSError.

    A `known` one stays for as long as it is there: a read of it may fail only for a moment.
    """
    models = {}
    for child in sorted(Path(folder).absolute().iterdir()):
        with suppress(OSError):
            if child.name in known or (child.name[0] != "." and numbered(os.listdir(child))):
                models[child.name] = str(child)
    return models


def why_not_models(folder: str) -> list[str]:
    """A hint for each thing in a folder of models that looks like a misplaced one."""
    hints, names = [], os.listdir(folder)
    for name in sorted(names):
        with suppress(OSError):
            inside = os.listdir(child := os.path.join(folder, name))
            if numbered([name]) and GRAPH_FILES.intersection(inside):
                return [f"{folder} holds one model's versions. Pass it as model_base_path."]
            if name[0] != "." and name != "__pycache__" and inside and not numbered(inside):
                hints.append(why_no_version(child, inside))
    return [why_no_version(folder, names)] if GRAPH_FILES.intersection(names) else hints
