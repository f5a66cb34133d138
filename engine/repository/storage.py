"""Finds models and versions on disk, and tells when their files change."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engine.errors import InvalidInput

_VERSION_NAME = re.compile("[0-9]+")


@dataclass(frozen=True)
class Fingerprint:
    files: frozenset[tuple[str, int, int, int]]  # path, size, modified, changed

    def age_seconds(self) -> float:
        newest = max((changed for *_, changed in self.files), default=0)
        return abs(time.time() - newest / 1e9)  # a file server's clock may be ahead


def checked_base_path(name: str, base_path: str) -> str:
    base_path = base_path.removeprefix("file://")
    if not base_path or "\0" in base_path:
        raise InvalidInput(f"Model {name!r} needs a base_path.")
    if re.match(r"\w+://", base_path):
        raise InvalidInput(f"The base path of {name!r} must be a local folder, not {base_path!r}.")
    return os.path.abspath(base_path)


def list_versions(base_path: str) -> dict[int, Path]:
    """Of two spellings of one number, the last in byte order wins. Raises OSError."""
    return {
        int(name): Path(base_path, name)
        for name in sorted(os.listdir(base_path))
        if _VERSION_NAME.fullmatch(name) and int(name) < 1 << 63
    }


def list_models(folder: str) -> dict[str, str]:
    """The base path of each child that holds a version. Raises OSError."""
    models = {}
    for child in sorted(Path(folder).absolute().iterdir()):
        with suppress(OSError):
            if not child.name.startswith(".") and list_versions(str(child)):
                models[child.name] = str(child)
    return models


def fingerprint(directory: Path) -> Fingerprint:
    files = set()
    for folder, _, names in os.walk(directory, followlinks=True):
        for path in (folder, *(os.path.join(folder, name) for name in names)):
            with suppress(OSError):  # a copying tool has just renamed it
                found = os.stat(path)
                files.add((path, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return Fingerprint(frozenset(files))
