"""Base paths in S3, Google Cloud Storage and Azure. Needs the `storage` extra."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TypeVar

from engine.errors import LoadError
from engine.serving.sources.copies import FileState, Fingerprint
from engine.serving.sources.downloads import Downloads
from engine.serving.sources.manifest import MANIFEST
from engine.serving.sources.storage import PUBLISHING, numbered
from engine.serving.sources.stores import Store, as_os_error, may_be_public, open_store

log = logging.getLogger(__name__)
T = TypeVar("T")


class Prefix:
    """The objects under one address, as folders and files."""

    def __init__(self, uri: str, store: Store) -> None:
        self.uri, self.store = uri, store
        self._path = uri.partition("://")[2].partition("/")[2]

    def key(self, name: str) -> str:
        return f"{self._path}/{name}".removeprefix("/")

    def names(self) -> list[str]:
        with as_os_error():
            listing = self.store.list_with_delimiter(self._path or None)
        files = [each["path"].rpartition("/")[2] for each in listing["objects"]]
        folders = [prefix.rpartition("/")[2] for prefix in listing["common_prefixes"]]
        # Some tools mark a folder with an empty object of its name. That alone is no version.
        return folders + [f"{name}/" if numbered([name]) else name for name in files]

    def objects(self, folder: str) -> dict[str, FileState]:
        prefix = self.key(f"{folder}/")
        with as_os_error():
            objects = self.store.list(prefix).collect()
        return {
            each["path"].removeprefix(prefix): FileState(
                each["size"], int(each["last_modified"].timestamp() * 1e9), each["e_tag"]
            )
            for each in objects
            if each["path"].startswith(prefix)
        }

    def download(self, folder: str, directory: Path) -> None:
        files = self.objects(folder)
        parents = {str(parent) for name in files for parent in PurePosixPath(name).parents}
        for name in files.keys() - parents:
            path = confined(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file, as_os_error():
                if files[name].size:
                    file.writelines(self.store.get(self.key(f"{folder}/{name}")).stream(1 << 20))


class ObjectStorage:
    def __init__(self, uri: str, downloads: Downloads) -> None:
        self._uri, self._downloads = uri, downloads
        self._prefix: Prefix | None = None
        self._is_unsigned = may_be_public(uri)
        self._fetched: dict[str, Path] = {}
        self._shown: set[str] = set()
        self._drafts: set[str] = set()

    def names(self) -> list[str]:
        # A bucket has no empty folders, so this is a missing base path: what is loaded stays.
        if not (names := self._read(Prefix.names)):
            raise OSError("there is nothing under that prefix")
        # A publisher that has lost a race claims the winner's number for a moment.
        claimed = {name.removeprefix(PUBLISHING) for name in names if name.startswith(PUBLISHING)}
        drafts = claimed - self._shown
        for draft in sorted(drafts - self._drafts):
            log.info("%s/%s stays hidden while %s is there", self._uri, draft, PUBLISHING + draft)
        self._drafts, self._shown = drafts, set(names) - drafts
        return [name for name in names if name not in drafts]

    def fingerprint(self, folder: str) -> Fingerprint:
        files = self._read(lambda prefix: prefix.objects(folder))
        # Objects appear whole, so nothing is gained by waiting once the load can check them.
        return Fingerprint(files, is_recorded=MANIFEST in files, is_complete=MANIFEST in files)

    def is_cut_short(self, name: str, folder: str, whole_folder: str) -> bool:
        return False  # objects appear whole

    def fetch(self, folder: str) -> Path:
        directory = self._fetched[folder] = self._downloads.new_folder()

        def download(prefix: Prefix) -> None:
            shutil.rmtree(directory)  # what a try that was refused has left
            directory.mkdir(0o700)
            prefix.download(folder, directory)

        self._read(download)
        return directory

    def discard(self, folder: str) -> None:
        if directory := self._fetched.pop(folder, None):
            shutil.rmtree(directory, ignore_errors=True)

    def _read(self, read: Callable[[Prefix], T]) -> T:
        """What may be public is tried unsigned first: off the cloud, no instance would answer."""
        self._prefix = self._prefix or self._open(self._is_unsigned)
        try:
            return read(self._prefix)
        except PermissionError as refusal:
            if not self._is_unsigned or refusal.errno:  # with a number, it is the local disk's
                raise
        try:
            result = read(signed := self._open(unsigned=False))
        except OSError as error:
            raise OSError(
                "it is not public, GOOGLE_APPLICATION_CREDENTIALS is not set, and the instance's "
                f"credentials failed: {error}"
            ) from error
        self._prefix, self._is_unsigned = signed, False
        return result

    def _open(self, unsigned: bool) -> Prefix:
        with as_os_error():
            return Prefix(self._uri, open_store(self._uri, unsigned=unsigned))


def confined(directory: Path, name: str) -> Path:
    """Whoever writes to the bucket chooses `name`."""
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise LoadError(f"The object {name!r} cannot be a file inside its version's folder.")
    return directory / name
