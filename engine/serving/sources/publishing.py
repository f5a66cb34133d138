"""Adds a model to a base path as its next version, whole or not at all."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Protocol

from engine.errors import InvalidInput, LoadError
from engine.serving.sources.copies import fingerprint
from engine.serving.sources.manifest import (
    MANIFEST,
    MAX_FILES,
    Entry,
    Manifest,
    chunks,
    encode,
    is_file_name,
)
from engine.serving.sources.storage import GRAPH_FILES, PUBLISHING, is_remote, numbered

Progress = Callable[[int], None]  # takes the bytes done since its last call, and may raise to stop
_ABANDONED_SECONDS = 24 * 3600.0


class Draft(Protocol):
    """A version that no server can see yet."""

    def write(self, name: str, size: int, data: Iterable[bytes]) -> None: ...

    def commit(self) -> int:
        """Makes it visible, and returns its number."""


class Destination(Protocol):
    """A base path. Every method may raise OSError."""

    def newest_assets(self) -> AbstractContextManager[Path | None]:
        """A local directory that has the `assets` of the highest version, if there is one."""

    def draft(self) -> AbstractContextManager[Draft]:
        """Removes all that was written, if an exception ends it."""


def destination(base_path: str, source: Path) -> Destination:
    if is_remote(base_path):
        return import_module("engine.serving.sources.uploads").Bucket(base_path)
    if Path(os.path.realpath(base_path)).is_relative_to(os.path.realpath(source)):
        raise InvalidInput(f"The base path {base_path} must lie outside the model, {source}.")
    return Disk(Path(base_path))


def list_files(source: Path) -> dict[str, int]:
    """The size of each file to publish, by name. A link within the model becomes a copy."""
    root, sizes, paths = os.path.realpath(source), {}, sorted(source.iterdir())
    for path in paths:
        name, real = path.relative_to(source).as_posix(), Path(os.path.realpath(path))
        if not is_file_name(name):
            raise LoadError(f"The name {name!r:.200} in {source} is too long, or is no plain text.")
        if not real.is_relative_to(root):  # a model is untrusted, and could link to a secret
            raise LoadError(
                f"{path} is a link that leads out of the model. If that is meant, publish a copy "
                "that `cp -rL` has made."
            )
        if path.is_dir() and not path.parent.resolve().is_relative_to(real):
            paths += sorted(path.iterdir())
        elif not path.is_file():
            raise LoadError(f"{path} is a pipe, a device, or a link that is broken or circular.")
        elif name != MANIFEST:
            sizes[name] = path.stat().st_size
        if len(paths) > MAX_FILES:
            raise LoadError(f"{source} holds more than the limit of {MAX_FILES} files and folders.")
    return sizes


def publish(source: Path, manifest: Manifest, target: Destination, progress: Progress) -> int:
    """Returns the new version's number."""
    encoded = encode(manifest)
    with target.draft() as draft:
        # First the manifest and last the graph. TensorFlow Serving knows no drafts in a bucket, and
        # `cp` tends to copy files in the order in which they were made.
        draft.write(MANIFEST, len(encoded), [encoded])
        for name in sorted(manifest, key=lambda name: name in GRAPH_FILES):
            entry = manifest[name]
            draft.write(name, entry.size, _as_recorded(source / name, entry, progress))
        progress(0)
        return draft.commit()


def _as_recorded(path: Path, entry: Entry, progress: Progress) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks(path):
        digest.update(chunk)
        yield chunk
        progress(len(chunk))
    if digest.hexdigest() != entry.sha256:
        raise LoadError(f"{path} changed after it was checked. Publish it once it is finished.")


def next_version(base_path: str, names: Collection[str]) -> int:
    if graphs := sorted(GRAPH_FILES.intersection(names)):
        raise InvalidInput(
            f"{base_path} holds {graphs[0]} itself. Name a base path: the folder of the versions."
        )
    version = max(numbered(names), default=0) + 1
    if not numbered([str(version)]):
        raise InvalidInput(f"{base_path} has the highest possible version already.")
    return version


class Disk:
    def __init__(self, base: Path) -> None:
        self._base = base

    @contextmanager
    def newest_assets(self) -> Iterator[Path | None]:
        versions = numbered(os.listdir(self._base)) if self._base.is_dir() else {}
        yield self._base / versions[max(versions)] if versions else None

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        folder = self._base / f"{PUBLISHING}{secrets.token_hex(8)}"
        with ExitStack() as undo:
            for parent in reversed(folder.parents):
                if not parent.exists():
                    undo.callback(_remove_if_empty, parent)
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            folder.mkdir(parents=True)  # not with `mkdtemp`, whose mode shuts a server's user out
            next_version(str(self._base), os.listdir(self._base))  # fails before the copy
            self._clear_abandoned()
            yield _Folder(folder)
            undo.pop_all()

    def _clear_abandoned(self) -> None:
        """Judged by age: a lock would not tell of a publisher on another machine."""
        for folder in self._base.glob(f"{PUBLISHING}{'[0-9a-f]' * 16}"):
            files = fingerprint(folder)
            if MANIFEST in files.files and files.age_seconds() > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path, self._folders = path, {path}

    def write(self, name: str, size: int, data: Iterable[bytes]) -> None:
        # One level at a time, so that a draft that somebody deleted does not come back in part.
        for parent in reversed(Path(name).parents[:-1]):
            (self._path / parent).mkdir(exist_ok=True)
            self._folders.add(self._path / parent)
        with (self._path / name).open("xb") as file:
            file.writelines(data)
            file.flush()
            os.fsync(file.fileno())

    def commit(self) -> int:
        base = self._path.parent
        for folder in self._folders:
            _sync(folder)
        while True:
            target = base / str(next_version(str(base), os.listdir(base)))
            try:
                self._path.rename(target)
            except OSError:
                if not (target.exists() and self._path.exists()):
                    raise
            else:  # or else another publisher was faster
                _sync(base)
                return int(target.name)


def _sync(folder: Path) -> None:
    with suppress(OSError):  # some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
