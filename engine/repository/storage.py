"""Finds models and versions on disk, and says what any storage must offer."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from engine.errors import InvalidInput
from engine.repository.copies import Fingerprint, fingerprint, is_start_of, refuse_unfinished_assets

_VERSION_NAME = re.compile("0*[0-9]{1,19}")
_BUCKET_URI = re.compile(r"(s3|gs)://[\w.-]+(/(?!\.\.?(/|$))[^/\x00-\x1f\x7f]+)*")


class Storage(Protocol):
    """One model's base path. Every method blocks, and may raise OSError."""

    def versions(self) -> dict[int, str]:
        """The name of each version's folder."""

    def fingerprint(self, folder: str) -> Fingerprint: ...

    def is_cut_short(self, name: str, folder: str, whole_folder: str) -> bool:
        """Whether a version's file is only the start of another version's."""

    def fetch(self, folder: str) -> Path:
        """A local directory with the version's files, which stays until it is discarded."""

    def discard(self, folder: str) -> None: ...


class LocalStorage:
    def __init__(self, base_path: str) -> None:
        self._base = Path(base_path)

    def versions(self) -> dict[int, str]:
        return numbered(os.listdir(self._base))

    def fingerprint(self, folder: str) -> Fingerprint:
        return fingerprint(self._base / folder)

    def is_cut_short(self, name: str, folder: str, whole_folder: str) -> bool:
        return is_start_of(self._base / folder / name, self._base / whole_folder / name)

    def fetch(self, folder: str) -> Path:
        refuse_unfinished_assets(self._base / folder)
        return self._base / folder

    def discard(self, folder: str) -> None:
        """The files are the user's."""


def is_remote(base_path: str) -> bool:
    return base_path.startswith(("s3://", "gs://"))


def checked_base_path(name: str, base_path: str) -> str:
    base_path = base_path.removeprefix("file://")
    if not base_path or "\0" in base_path:
        raise InvalidInput(f"Model {name!r} needs a base_path.")
    if not re.match(r"\w+://", base_path):
        return os.path.abspath(base_path)
    if not _BUCKET_URI.fullmatch(uri := base_path.rstrip("/")):
        raise InvalidInput(
            f"The base path of {name!r} must be a local folder, s3://BUCKET/FOLDER or "
            f"gs://BUCKET/FOLDER, not {base_path!r}."
        )
    if find_spec("obstore") is None:
        raise InvalidInput(f"To read {uri}, install savedserve with its `storage` extra.")
    return uri


def numbered(names: Iterable[str]) -> dict[int, str]:
    """Of two spellings of one number, the last in byte order wins."""
    return {
        int(name): name
        for name in sorted(names)
        if _VERSION_NAME.fullmatch(name) and int(name) < 1 << 63
    }


def list_models(folder: str) -> dict[str, str]:
    """The base path of each child that holds a version. Raises OSError."""
    models = {}
    for child in sorted(Path(folder).absolute().iterdir()):
        with suppress(OSError):
            if not child.name.startswith(".") and numbered(os.listdir(child)):
                models[child.name] = str(child)
    return models
