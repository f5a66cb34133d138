"""Says which versions of one model exist, and when each may be read."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Callable, Set
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from engine.serving.sources.candidates import Candidate, Polling, examine
from engine.serving.sources.copies import Fingerprint
from engine.serving.sources.downloads import Downloads
from engine.serving.sources.storage import (
    LocalStorage,
    Storage,
    is_remote,
    numbered,
    why_no_version,
)

log = logging.getLogger(__name__)
T = TypeVar("T")

_LISTING_SECONDS = 5.0  # a mount that hangs for longer holds up no start
_AUDIT_SECONDS = 3.0
_WRITER_RECHECK_SECONDS = 1.0
_RESUME_SECONDS = 600.0  # after a load, in which a stalled copy is noticed if it goes on


class VersionSource:
    """Lives on the event loop, and reads storage on `threads`."""

    def __init__(
        self, name: str, polling: Polling, threads: Executor, downloads: Downloads
    ) -> None:
        self.base_path = ""
        self.candidates: dict[int, Candidate] = {}  # wanted, and yet to be read
        self.stored: Set[int] = frozenset()  # as of the last scan
        self.fault = self.absence = ""  # why it cannot be listed; why nothing is wanted
        self._name, self.polling = name, polling
        self._threads, self._downloads = threads, downloads
        self._storage: Storage
        self._origins: dict[int, Candidate] = {}  # what each loaded version was read from
        self._listing_since, self._next_audit = math.inf, 0.0

    async def scan(self, base_path: str, choose: Callable[[Set[int]], set[int]]) -> set[int] | None:
        """Make candidates of the stored versions that `choose` wants. None: it is unreadable."""
        self._listing_since = time.monotonic()
        try:
            names = await self._read(self._list, base_path)
            folders = numbered(names)
            wanted = choose(folders.keys())
            found = {v: await self._candidate(v, folders[v]) for v in wanted}
        except OSError as error:
            fault = f"{base_path} cannot be listed: {error.strerror or error}."
            if not self.fault:
                log.warning("Model %r: %s", self._name, fault)
            self.fault = fault
            return None
        finally:
            self._listing_since = math.inf
        absence = "" if wanted else why_no_version(base_path, names)
        if absence and absence != self.absence:
            log.warning("Waiting for a version of %r. %s", self._name, absence)
        self.stored, self.fault, self.absence = folders.keys(), "", absence
        self.candidates = {version: each for version, each in found.items() if each}
        return wanted

    def forget_candidates(self) -> None:
        self.candidates, self.fault, self.absence = {}, "", ""

    def is_unreadable(self) -> bool:
        return bool(self.fault) or time.monotonic() > self._listing_since + _LISTING_SECONDS

    def stalled(self) -> set[int]:
        return {version for version, each in self.candidates.items() if each.is_stalled()}

    def poll_seconds(self) -> float:
        if self.polling.seconds <= 0:
            return math.inf
        if is_remote(self.base_path):
            # Replicas that started together should neither ask nor load together.
            return self.polling.remote_seconds * random.uniform(0.75, 1.25)
        return self.polling.seconds * random.uniform(0.9, 1)  # or all models would ask at once

    def seconds_to_next_scan(self, least_poll_seconds: float) -> float:
        polling, interval = self.polling, max(self.poll_seconds(), least_poll_seconds)
        load_at = min((each.load_at for each in self.candidates.values()), default=math.inf)
        wait = load_at - time.monotonic()
        return min(interval, max(wait, polling.retry_seconds, 1) if self.fault else wait)

    async def overwritten(self, versions: Set[int]) -> list[int]:
        """Those loaded versions whose files have been replaced. It looks only now and then."""
        found: list[int] = []
        if versions and time.monotonic() >= self._next_audit:
            self._next_audit = time.monotonic() + _AUDIT_SECONDS
            for version in versions:
                origin = self._origins[version]
                with suppress(OSError):
                    files = await self._read(origin.storage.fingerprint, origin.folder)
                    found += [version] if files.overwrites(origin.files) else []
        return found

    async def is_unchanged(self, version: int) -> bool:
        """Of a candidate's files. If they have changed, the wait for quiet begins again."""
        candidate = self.candidates[version]
        files = await self._examine(candidate.storage, candidate.folder)
        if files != candidate.files:
            load_at = time.monotonic() + files.quiet_seconds(urgent=False)
            self.candidates[version] = replace(candidate, files=files, load_at=load_at, attempts=0)
        return files == candidate.files

    async def is_gone(self, candidate: Candidate) -> bool:
        with suppress(OSError):
            return candidate.folder not in await self._read(self._list, self.base_path)
        return False

    async def fetch(self, candidate: Candidate) -> Path:
        return await self._read(candidate.storage.fetch, candidate.folder)

    async def discard(self, candidate: Candidate) -> None:
        await self._read(candidate.storage.discard, candidate.folder)

    def loaded(self, version: int) -> Candidate | None:
        """Returns the reading that this one replaces, for the caller to discard."""
        earlier, self._origins[version] = self._origins.get(version), self.candidates.pop(version)
        return earlier

    def origin(self, version: int) -> Candidate:
        return self._origins[version]

    async def await_stillness(self, version: int) -> bool:
        """Before a version that was put off is read. Returns whether its files had changed."""
        first = origin = self._origins[version]
        while (files := await self._examine(origin.storage, origin.folder)) != origin.files:
            origin = self._origins[version] = replace(origin, files=files)
            await asyncio.sleep(files.quiet_seconds(urgent=False))
        return origin is not first

    def disown(self, version: int) -> None:
        """A version that was put off has turned out to be unfit."""
        self.candidates[version] = self._origins.pop(version)

    def unloaded(self, version: int) -> Candidate:
        return self._origins.pop(version)

    def postpone(self, version: int) -> None:
        load_at = time.monotonic() + _WRITER_RECHECK_SECONDS
        self.candidates[version] = replace(self.candidates[version], load_at=load_at, attempts=1)

    def failed(self, version: int, error: Exception) -> bool:
        """Returns whether the same files will be tried again."""
        self.candidates[version] = self.candidates[version].after_failure(error, self.polling)
        return self.candidates[version].load_at < math.inf

    def _list(self, base_path: str) -> list[str]:
        if base_path != self.base_path:
            if is_remote(base_path):
                module = import_module("engine.serving.sources.object_storage")
                self._storage = module.ObjectStorage(base_path, self._downloads)
            else:
                self._storage = LocalStorage(base_path)
            self.base_path = base_path
        return self._storage.names()

    async def _candidate(self, version: int, folder: str) -> Candidate | None:
        """None if the version is loaded and needs no second reading."""
        earlier, origin = self.candidates.get(version), self._origins.get(version)
        if origin and origin.storage is not self._storage:  # the base path has changed
            origin = None
        if origin and not self._may_resume(origin):
            return None
        if earlier and (earlier.storage, earlier.folder) != (self._storage, folder):
            earlier = None
        if earlier and earlier.is_due():
            return earlier  # its files are compared when its turn comes
        try:
            files = await self._examine(self._storage, folder)
        except OSError:
            if origin or earlier:
                return earlier
            files = Fingerprint({})  # its load will say why, and hold up no other version
        if origin and not files.resumes(origin.files):
            return None
        if earlier and files == earlier.files:
            return earlier
        quiet = files.quiet_seconds(urgent=not self._origins and not earlier)
        return Candidate(self._storage, folder, files, time.monotonic() + quiet)

    def _may_resume(self, origin: Candidate) -> bool:
        """Objects appear whole, but files grow."""
        recent = time.monotonic() < origin.load_at + _RESUME_SECONDS
        return recent and not is_remote(self.base_path) and origin.files.is_unchecked

    async def _examine(self, storage: Storage, folder: str) -> Fingerprint:
        served = self._origins[max(self._origins)] if self._origins else None
        return await self._read(lambda name: examine(storage, name, served), folder)

    async def _read(self, function: Callable[[Any], T], path: str) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, path)
