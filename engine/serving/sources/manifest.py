"""The record of a published version's files: each one's size and checksum.

docs/commands.md defines the format.
"""

import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from engine import limits
from engine.errors import LoadError

# It sorts before every graph's name, so a tool that copies in order brings it before the graph.
MANIFEST = "manifest.savedserve.json"
FORMAT_VERSION = 1
MAX_FILES, MAX_BYTES = 10_000, 4 << 20
_MAX_NAME_BYTES = 1024
_CHUNK_BYTES = 1 << 20
_TICK_SECONDS = 2.0
_SHA256 = re.compile("[0-9a-f]{64}")
_NO_TEXT = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class Entry(NamedTuple):
    size: int
    sha256: str


Manifest = Mapping[str, Entry]  # by path within the version


def encode(manifest: Manifest) -> bytes:
    files = {name: manifest[name]._asdict() for name in sorted(manifest)}
    document = {"format_version": FORMAT_VERSION, "files": files}
    data = f"{json.dumps(document, indent=2, ensure_ascii=False)}\n".encode()
    if len(data) > MAX_BYTES:
        raise LoadError(f"The names of the files do not fit in a manifest of {MAX_BYTES} bytes.")
    return data


def read_manifest(directory: Path) -> Manifest | None:
    """None if the version has none."""
    path = directory / MANIFEST
    if not os.path.lexists(path):
        return None
    if _regular_file(directory, MANIFEST).st_size > MAX_BYTES:
        raise LoadError(f"{path} is larger than the limit of {MAX_BYTES} bytes.")
    try:
        return _entries(json.loads(path.read_text("utf-8-sig")), path)
    except (ValueError, RecursionError) as error:
        raise LoadError(f"{path} is malformed or cut short: {error}.") from error


def _entries(document: Any, path: Path) -> Manifest:
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError('it needs a "format_version" that is a whole number, from 1')
    if version > FORMAT_VERSION:
        raise LoadError(
            f"{path} has format version {version!s:.20}, but this savedserve reads only up to "
            f"{FORMAT_VERSION}. Upgrade savedserve.",
            "UNIMPLEMENTED",
        )
    files = document.get("files")
    if not isinstance(files, dict) or not 0 < len(files) <= MAX_FILES:
        raise ValueError(f'"files" must be an object with 1 to {MAX_FILES} members')
    return {name: _entry(name, given) for name, given in files.items()}


def _entry(name: str, given: Any) -> Entry:
    if not is_file_name(name) or name == MANIFEST:
        raise ValueError(f"{name!r:.100} cannot be one of the files inside its version's folder")
    match given:
        case {"size": size, "sha256": str(sha256)} if (
            type(size) is int and 0 <= size < 1 << 63 and _SHA256.fullmatch(sha256)
        ):
            return Entry(size, sha256)
    raise ValueError(f'{name!r:.100} needs a "size" in bytes, and a "sha256" in lower-case hex')


def is_file_name(name: str) -> bool:
    """Whether it is a path in plain text that leads only downwards."""
    if _NO_TEXT.search(name) or len(name.encode()) > _MAX_NAME_BYTES:
        return False
    return {"", ".", ".."}.isdisjoint(name.split("/"))


def check_files(directory: Path, manifest: Manifest) -> None:
    """Raises LoadError for the first file that is not as recorded."""
    remedy = f"Copy it again. If the change is meant, publish a copy that has no {MANIFEST}."
    for name, entry in manifest.items():  # all sizes first: they cost nothing
        if (size := _regular_file(directory, name).st_size) != entry.size:
            raise LoadError(
                f"{directory / name} has {size} bytes, but was published with {entry.size}. "
                f"{remedy}"
            )
    for name, entry in manifest.items():
        if _checksum(directory / name) != entry.sha256:
            raise LoadError(
                f"{directory / name} does not have the checksum that it was published with. "
                f"{remedy}"
            )


def _checksum(path: Path) -> str:
    """A model that comes back after an eviction need not read unchanged files again."""
    found = path.stat()
    # A second write within one tick of the file system's clock would leave no trace.
    is_settled = time.time() - found.st_ctime > _TICK_SECONDS
    revision = found.st_ino, found.st_size, found.st_ctime_ns, found.st_mtime_ns
    return _remembered(path, revision) if is_settled else measure(path).sha256


@lru_cache(MAX_FILES)
def _remembered(path: Path, _revision: object) -> str:
    return measure(path).sha256


def measure(path: Path, progress: Callable[[int], None] = lambda _: None) -> Entry:
    digest, size = hashlib.sha256(), 0
    for chunk in chunks(path):
        digest.update(chunk)
        size += len(chunk)
        progress(len(chunk))
    return Entry(size, digest.hexdigest())


def chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            limits.check_deadline()
            yield chunk


def _regular_file(directory: Path, name: str) -> os.stat_result:
    """A pipe would block its reader, and a link could probe any file of the host."""
    path = directory / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory)):
        raise LoadError(f"{path} is a link that leads out of its version's folder.")
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise LoadError(f"{path} was published, but is missing.", "NOT_FOUND") from error
    if not stat.S_ISREG(found.st_mode):
        raise LoadError(f"{path} is not a regular file.")
    return found
