"""Keeps compiled versions on disk, so that one that was evicted comes back without compiling.

Each is an unnamed file in the temporary folder. Packages are pickles, so no other user may read or
replace one; nothing can delete one; and none outlives the server, or the build that wrote it.
"""

import hashlib
import logging
import os
import resource
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import google_crc32c

from engine.compile.package import Package
from engine.runtime.options import Options
from engine.runtime.precision import LOWER_PRECISIONS
from engine.system.memory_files import is_in_memory, memory_file

log = logging.getLogger(__name__)
_PIECE_BYTES = 1 << 20
_MOST_BYTES_IN_MEMORY = 64 << 20  # more would undo what evictions are for
_SHARE_OF_OPEN_FILES = 8  # connections may take four fifths
_COARSE_TICK_SECONDS = 2.0  # of file systems that keep no fractions


@dataclass(frozen=True)
class Key:
    directory: Path
    options: Options
    files: bytes  # a digest of which they are, and when each last changed


def key_of(directory: Path, options: Options) -> Key | None:
    """None if a change to the files could go unnoticed."""
    digest, now = hashlib.sha256(), time.time()
    try:
        for path in sorted([*_paths(directory), *_calibration_paths(options)]):
            found = os.stat(path) if os.path.exists(path) else os.lstat(path)
            if not found.st_ctime_ns % 10**9 and abs(now - found.st_ctime) < _COARSE_TICK_SECONDS:
                return None
            times = found.st_mtime_ns, found.st_ctime_ns
            digest.update(ascii((path, found.st_dev, found.st_ino, found.st_size, times)).encode())
    except OSError:
        return None
    return Key(directory, options, digest.digest())


def _paths(directory: Path) -> Iterator[str]:
    """Of the folders that a load reads, only that of the variables may be a link to elsewhere."""

    def fail(error: OSError) -> None:
        raise error

    variables = directory / "variables"
    for top in (directory, variables) if variables.is_symlink() else (directory,):
        for folder, folders, files in os.walk(top, onerror=fail):
            yield from (os.path.join(folder, name) for name in folders + files)


def _calibration_paths(options: Options) -> list[str]:
    path = options.calibration_file
    if not path or options.precision not in LOWER_PRECISIONS:
        return []
    return list(_paths(Path(path))) if os.path.isdir(path) else [path]


class _Entry:
    """A package's file on disk, with a copy of its file in memory added at the end."""

    def __init__(self, key: Key, package: Package) -> None:
        in_memory, on_disk = package.descriptors
        self.key, self._file = key, os.dup(on_disk)
        weakref.finalize(self, os.close, self._file)  # later than any read that is under way
        self._middle = os.fstat(on_disk).st_size
        self.nbytes = self._middle + os.fstat(in_memory).st_size
        try:
            self._checksums = (
                _checksum(on_disk, range(self._middle)),
                _checksum(in_memory, range(self.nbytes - self._middle), on_disk, self._middle),
            )
        except OSError:
            os.ftruncate(on_disk, self._middle)
            raise

    def package(self) -> Package:
        with memory_file() as in_memory:
            checksums = (
                _checksum(self._file, range(self._middle)),
                _checksum(self._file, range(self._middle, self.nbytes), in_memory.fileno()),
            )
            if checksums != self._checksums:
                raise OSError("it is damaged")
            return Package([os.dup(in_memory.fileno()), os.dup(self._file)])


def _checksum(source: int, span: range, copy: int | None = None, offset: int = 0) -> int:
    """Of that part of a file, which is also written to `copy` from `offset` on."""
    checksum, done = 0, 0
    while done < len(span):
        piece = os.pread(source, min(_PIECE_BYTES, len(span) - done), span.start + done)
        if not piece:
            raise OSError("it is cut short")
        if copy is not None:
            piece = piece[: os.pwrite(copy, piece, offset + done)]
        checksum, done = google_crc32c.extend(checksum, piece), done + len(piece)
    return checksum


class ArtifactCache:
    """Any thread may call it. A fault of the disk costs a compilation, and never a load."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self.nbytes = max_bytes, 0
        self._max_entries = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE_OF_OPEN_FILES
        self._entries = OrderedDict[Path, _Entry]()  # the least recently used first
        self._lock, self._storing = threading.Lock(), threading.Lock()
        self._warned: set[str] = set()

    def get(self, key: Key) -> Package | None:
        with self._lock:
            if entry := self._entries.get(key.directory):
                self._entries.move_to_end(key.directory)
        if entry and entry.key == key:
            try:
                return entry.package()
            except OSError as error:
                log.warning(
                    "%s is compiled again, as its cached copy failed: %s", key.directory, error
                )
        self.discard(key.directory)
        return None

    def put(self, key: Key, package: Package) -> None:
        self.discard(key.directory)
        with self._storing:
            try:
                if self._make_room(package):
                    entry = _Entry(key, package)
                    with self._lock:
                        self._remove(key.directory)
                        self._entries[key.directory] = entry
                        self.nbytes += entry.nbytes
            except OSError as error:
                self._warn_once(f"Compiled versions cannot be cached in TMPDIR: {error.strerror}.")

    def discard(self, directory: Path) -> None:
        with self._lock:
            self._remove(directory)

    def _remove(self, directory: Path) -> None:
        if entry := self._entries.pop(directory, None):
            self.nbytes -= entry.nbytes

    def _make_room(self, package: Package) -> bool:
        needed = sum(os.fstat(each).st_size for each in package.descriptors)
        if needed > (limit := self._limit(package.descriptors[1])):
            return False
        with self._lock:
            while self._entries and (
                self.nbytes + needed > limit or len(self._entries) >= self._max_entries
            ):
                self._remove(next(iter(self._entries)))
        return True

    def _limit(self, file: int) -> int:
        """Downloads and logs need the disk more, so they keep half of what is free."""
        limit, disk = self._max_bytes, os.fstatvfs(file)
        if disk.f_blocks:  # else it tells no size
            limit = min(limit, (disk.f_bavail * disk.f_frsize + self.nbytes) // 2)
        if limit > _MOST_BYTES_IN_MEMORY and is_in_memory(file):
            self._warn_once(
                f"The cache of compiled versions is held to {_MOST_BYTES_IN_MEMORY >> 20} MiB, "
                "since it takes memory. Set TMPDIR to a folder on a disk."
            )
            return _MOST_BYTES_IN_MEMORY
        return limit

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)
