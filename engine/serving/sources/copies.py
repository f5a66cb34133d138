"""Tells a version that is whole from one that is still being copied.

Variables and warm-up records carry checksums, and the loader finds missing files. What is left for
this module are the graph, a TFLite file and the assets, whose length and checksum only a
published version's manifest records. Without one, it goes by signs.
"""

import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from engine.errors import LoadError
from engine.serving.sources.manifest import MANIFEST, check_files, read_manifest
from engine.serving.sources.writers import refuse_open_files

_QUIET_SECONDS = 0.5
_QUIET_SECONDS_WITH_HOLES = 30.0  # not for ever: some file systems store real zeros as holes
_QUIET_SECONDS_IN_DOUBT = 10.0
_BLOCK = 4096  # tools copy in multiples of this
_CLOCK_SKEW_SECONDS = 60.0  # between this machine and a file server
_ASSETS, _GRAPH, _VARIABLES = "assets/", "saved_model.pb", "variables/"
_EXTRAS, _TFLITE = "assets.extra", "model.tflite"
# Bytes that are no text, or a run of zeros too short to be a chunk that has yet to arrive.
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x1f]|(?<!\0)\0{1,4095}(?!\0)")
_CONTROLS, _NUL_RUN = bytes([*range(0x01, 0x09), *range(0x0E, 0x20)]), bytes(4)


class FileState(NamedTuple):
    size: int
    changed_ns: int
    revision: object  # anything else that a write alters


@dataclass(frozen=True)
class Fingerprint:
    files: Mapping[str, FileState]  # by path within the version
    has_holes: bool = False
    # It looks like a stalled copy, as few whole versions do.
    is_doubtful: bool = field(default=False, compare=False)
    # The load will check it against a manifest, which leaves out no asset or extra file.
    is_recorded: bool = field(default=False, compare=False)
    is_complete: bool = field(default=False, compare=False)  # and every size is as recorded

    def age_seconds(self) -> float:
        newest = max((file.changed_ns for file in self.files.values()), default=0)
        return abs(time.time() - newest / 1e9)  # a file server's clock may be ahead

    @property
    def assets(self) -> dict[str, FileState]:
        return self._under(_ASSETS)

    @property
    def extras(self) -> dict[str, FileState]:
        return self._under(f"{_EXTRAS}/")

    @property
    def is_unchecked(self) -> bool:
        """Whether it has a file that could load although it is not whole."""
        return not self.is_recorded and (bool(self.assets) or _TFLITE in self.files)

    def quiet_seconds(self, *, urgent: bool) -> float:
        """How much longer the files must stay as they are. It is urgent if nothing serves yet."""
        age = self.age_seconds()
        if self.is_recorded:  # the wait only spares a copy that is under way a failed load
            return 0 if self.is_complete and not self.has_holes else max(_QUIET_SECONDS - age, 0)
        if self.has_holes and age < _QUIET_SECONDS_WITH_HOLES:
            return _QUIET_SECONDS_WITH_HOLES - age
        if urgent:
            return max(_QUIET_SECONDS - age, 0) if self.is_unchecked else 0
        if self.is_doubtful and age < _QUIET_SECONDS_IN_DOUBT - _QUIET_SECONDS:
            return _QUIET_SECONDS_IN_DOUBT - age
        return _QUIET_SECONDS if age < _CLOCK_SKEW_SECONDS else 0

    def resumes(self, earlier: "Fingerprint") -> bool:
        """Whether assets or extras have been written since, as by a copy that had only stalled."""
        if _TFLITE in earlier.files and self._completes(earlier):
            return True
        now, before = self.assets | self.extras, earlier.assets | earlier.extras
        return (
            self._under(_GRAPH, _VARIABLES) == earlier._under(_GRAPH, _VARIABLES)
            and all(path in now and now[path].size >= before[path].size for path in before)
            and now != before
        )

    def _completes(self, earlier: "Fingerprint") -> bool:
        """A SavedModel has come after its TFLite file, or that file's zeros have been filled."""
        if not earlier._under(_GRAPH) and self._under(_GRAPH):
            return True
        before, now = earlier.files[_TFLITE], self.files.get(_TFLITE)
        was_suspect = earlier.is_doubtful or earlier.has_holes
        return was_suspect and now is not None and now.size == before.size and now != before

    def overwrites(self, earlier: "Fingerprint") -> bool:
        """Whether a file was written since. A new owner or mode is no such change."""
        return any(
            name in self.files and self.files[name][::2] != file[::2]
            for name, file in earlier._under(_GRAPH, _VARIABLES, _ASSETS, _TFLITE).items()
        )

    def _under(self, *prefixes: str) -> dict[str, FileState]:
        return {path: file for path, file in self.files.items() if path.startswith(prefixes)}


def fingerprint(directory: Path) -> Fingerprint:
    files, folders, has_holes, is_doubtful = {}, set(), False, False
    for path, found in _walk(directory):
        name = path.relative_to(directory).as_posix()
        files[name] = FileState(found.st_size, found.st_ctime_ns, found.st_mtime_ns)
        if name.startswith((_GRAPH, _ASSETS, _TFLITE)) and stat.S_ISREG(found.st_mode):
            with suppress(OSError), path.open("rb") as file:
                is_doubtful |= not name.startswith(_GRAPH) and _ends_abruptly(file, found.st_size)
                has_holes |= os.lseek(file.fileno(), 0, os.SEEK_HOLE) < found.st_size
        if stat.S_ISDIR(found.st_mode):
            folders.add(name)
    signs = Fingerprint(files, has_holes, is_doubtful)
    if MANIFEST not in files:
        return signs
    try:
        manifest = read_manifest(directory) or {}
    except (LoadError, OSError):  # its load will say why
        return replace(signs, is_recorded=True)
    if signs._under(_ASSETS, f"{_EXTRAS}/", _TFLITE).keys() - folders - manifest.keys():
        return signs
    is_complete = all(
        name in files and files[name].size == manifest[name].size for name in manifest
    )
    return replace(signs, is_recorded=True, is_complete=is_complete)


def _ends_abruptly(file: BinaryIO, size: int) -> bool:
    return size % _BLOCK == 0 or not any(os.pread(file.fileno(), _BLOCK, max(size - _BLOCK, 0)))


def is_start_of(path: Path, whole: Path) -> bool:
    """Judged by its last block. Versions of one model often share their vocabularies."""
    with suppress(OSError):
        if (
            path.is_file()
            and whole.is_file()
            and (size := path.stat().st_size) < whole.stat().st_size
        ):
            with path.open("rb") as first, whole.open("rb") as second:
                block = min(size, _BLOCK), max(size - _BLOCK, 0)
                return os.pread(first.fileno(), *block) == os.pread(second.fileno(), *block)
    return False


def refuse_unfinished_assets(directory: Path, served: Path | None) -> None:
    """A vocabulary that is short, or still zeros, would load and then answer wrongly.

    What a manifest lists must be as it says. All else is judged by signs.
    """
    check_files(directory, manifest := read_manifest(directory) or {})
    recorded = {directory / name for name in manifest}
    files = [
        p for p, found in _walk(directory) if stat.S_ISREG(found.st_mode) and p not in recorded
    ]
    assets = [path for path in files if path.is_relative_to(directory / _ASSETS)]
    extras = [path for path in files if path.is_relative_to(directory / _EXTRAS)]
    models = [path for path in files if path == directory / _TFLITE]
    refuse_open_files({str(path.resolve()) for path in assets + extras + models})
    for path in filter(lambda path: _is_inside(path, directory), assets):
        data = path.read_bytes()
        if is_unfinished_text(data):
            raise LoadError(f"{path} is not whole yet: it has zero bytes where text belongs.")
        if served and _is_cut_in_mid_line(data, served / path.relative_to(directory)):
            raise LoadError(
                f"{path} is not whole yet: it is the served version's, cut off in mid-line. If it "
                "is meant to end there, end it with a line break."
            )


def is_unfinished_text(data: bytes) -> bool:
    if b"\0" not in data:
        return False
    if not _BINARY.search(data.rstrip(b"\0")):
        return True
    # A shorter run counts in lines of text, most of which have none. UTF-32 has runs of three.
    if _NUL_RUN not in data:
        return False
    controls = len(data) - len(data.translate(None, _CONTROLS))
    lines = data.split(b"\n")
    return 100 * controls < len(data) - data.count(0) and (
        2 * sum(b"\0" in line for line in lines) < len(lines)
    )


def _is_cut_in_mid_line(data: bytes, whole: Path) -> bool:
    if not data or data.endswith(b"\n") or not whole.is_file():
        return False
    with whole.open("rb") as file:
        return file.read(len(data)) == data and file.read(1) not in (b"", b"\n", b"\r")


def _walk(directory: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Follows links, as mounted volumes need, but neither outwards nor in circles."""
    root = os.path.realpath(directory)  # `resolve` would raise for a link to itself
    paths, entered = [directory], set()
    for path in paths:  # breadth first, so that a folder is known by its shortest path
        with suppress(OSError):  # a copying tool has just renamed it
            found = path.stat()
            yield path, found
            if stat.S_ISDIR(found.st_mode) and (real := path.resolve()).is_relative_to(root):
                if real not in entered:
                    paths += sorted(path.iterdir(), reverse=True)  # `assets` before `..data`
                entered.add(real)


def _is_inside(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())
