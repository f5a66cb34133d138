"""Brings the loaded versions of one model in line with its config and its base path."""

import asyncio
import logging
import math
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, TypeVar

from engine.errors import EngineError
from engine.repository.candidates import Candidate, examine, is_transient
from engine.repository.config import ModelConfig, Polling
from engine.repository.copies import Fingerprint
from engine.repository.downloads import Downloads
from engine.repository.memory import Releaser
from engine.repository.policy import next_action
from engine.repository.storage import LocalStorage, Storage, is_remote
from engine.repository.versions import Servable, State, VersionStatus
from engine.repository.writers import StillOpen

log = logging.getLogger(__name__)
T = TypeVar("T")

_DRAIN_SECONDS = 60.0
_RECHECK_SECONDS = 0.1
_REMOTE_RECHECK_SECONDS = 2.0
_WRITER_RECHECK_SECONDS = 1.0
_RESUME_SECONDS = 600.0  # after a load, in which a stalled copy is noticed if it goes on


class Loader(Protocol):
    def load(self, name: str, version: int, directory: Path) -> Servable:
        """Load, prove and warm a version. Runs on a thread of its own."""

    def unloaded(self, name: str, version: int) -> None:
        """Called on the event loop once the version's last request is answered."""


@dataclass(frozen=True)
class Facilities:
    """What all watchers share."""

    loader: Loader
    polling: Polling
    storage_threads: Executor
    load_threads: Executor
    releaser: Releaser
    downloads: Downloads


class Watcher:
    """Lives on the event loop, so requests read its state without a lock."""

    def __init__(self, config: ModelConfig, facilities: Facilities) -> None:
        self.name = config.name
        self.config: ModelConfig | None = config  # None once the model is dropped
        self.available: dict[int, Servable] = {}
        self.newest: Servable | None = None
        self.statuses: dict[int, VersionStatus] = {}
        self._facilities = facilities
        self._base_path = ""
        self._storage: Storage
        self._candidates: dict[int, Candidate] = {}
        self._origins: dict[int, Candidate] = {}  # what each available version was loaded from
        self._listing_fault = ""
        self._turn, self._reconfigured = asyncio.Lock(), asyncio.Event()
        self._task = asyncio.create_task(self._watch())

    def configure(self, config: ModelConfig | None) -> None:
        if config != self.config:
            self.config = config
            self._reconfigured.set()

    async def first_load(self, *, wait_for_files: bool) -> str | None:
        """Wait until a version serves, or return why none does."""
        announced, polling = False, self._facilities.polling
        while True:
            await self._reconcile()
            if self.available or self.config is None:
                return None
            if self._candidates and not self._listing_fault:
                if not any(each.may_yet_load(polling) for each in self._candidates.values()):
                    return self.statuses[max(self._candidates)].error_message
            elif not wait_for_files:
                return self._listing_fault or f"{self.config.base_path} has no wanted version."
            elif not announced:
                announced = True
                log.warning(
                    "Waiting for a version of %r: a numbered folder such as %s",
                    *(self.name, os.path.join(self.config.base_path, "1")),
                )
            remote = min(polling.remote_seconds, _REMOTE_RECHECK_SECONDS)
            await asyncio.sleep(remote if is_remote(self._base_path) else _RECHECK_SECONDS)

    async def _watch(self) -> None:
        while True:
            self._reconfigured.clear()
            try:
                await self._reconcile()
            except Exception:
                log.exception("The versions of %r could not be updated", self.name)
                await asyncio.sleep(1)  # a load may still be due
            wait = self._seconds_to_next_look()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait == math.inf else max(wait, 0.01)):
                    await self._reconfigured.wait()

    def _seconds_to_next_look(self) -> float:
        polling = self._facilities.polling
        interval = polling.seconds if polling.seconds > 0 and self.config else math.inf
        if is_remote(self._base_path) and interval < math.inf:
            # Replicas that started together should neither ask nor load together.
            interval = polling.remote_seconds * random.uniform(0.75, 1.25)
        load_at = min((each.load_at for each in self._candidates.values()), default=math.inf)
        wait = load_at - time.monotonic()
        return min(interval, max(wait, polling.retry_seconds, 1) if self._listing_fault else wait)

    async def _reconcile(self) -> None:
        async with self._turn:
            while (wanted := await self._look()) is not None:
                held_back = {v for v, each in self._candidates.items() if not each.is_due()}
                settled = self.available.keys() - self._candidates.keys()
                match next_action(wanted, settled, held_back):
                    case "load", version:
                        await self._load(version, self._candidates[version])
                    case "unload", version:
                        await self._unload(version)
                    case _:
                        return

    async def _look(self) -> set[int] | None:
        """The wanted versions. None if the base path cannot be read: what is loaded then stays."""
        folders, candidates = {}, {}
        if config := self.config:
            try:
                stored = await self._read(self._list, config.base_path)
                folders = {version: stored[version] for version in config.policy.wanted(stored)}
                for version, folder in folders.items():
                    if candidate := await self._candidate(version, folder):
                        candidates[version] = candidate
            except OSError as error:
                fault = f"{config.base_path} cannot be listed: {error.strerror or error}."
                if not self._listing_fault:
                    log.warning("Model %r: %s", self.name, fault)
                self._listing_fault = fault
                return None
        self._listing_fault = ""
        for version in self._candidates.keys() - candidates.keys():
            self._report(version, replace(self.statuses[version], state=State.END))
        for version, candidate in candidates.items():
            if not candidate.attempts:
                self._report(version, VersionStatus(State.LOADING))
        self._candidates = candidates
        return set(folders)

    def _list(self, base_path: str) -> dict[int, str]:
        if base_path != self._base_path:
            if is_remote(base_path):
                module = import_module("engine.repository.object_storage")
                self._storage = module.ObjectStorage(base_path, self._facilities.downloads)
            else:
                self._storage = LocalStorage(base_path)
            self._base_path = base_path
        return self._storage.versions()

    async def _candidate(self, version: int, folder: str) -> Candidate | None:
        """None if the version is loaded and needs no second reading."""
        earlier, origin = self._candidates.get(version), self._origins.get(version)
        if origin and not self._may_resume(origin):
            return None
        if earlier and (earlier.storage, earlier.folder) != (self._storage, folder):
            earlier = None
        if earlier and earlier.is_due():
            return earlier  # its files are compared when its turn comes
        files = await self._examine(self._storage, folder)
        if origin and not files.resumes(origin.files):
            return None
        if earlier and files == earlier.files:
            return earlier
        quiet = files.quiet_seconds(urgent=not self.available and not earlier)
        return Candidate(self._storage, folder, files, time.monotonic() + quiet)

    def _may_resume(self, origin: Candidate) -> bool:
        """Objects appear whole, but files grow."""
        recent = time.monotonic() < origin.load_at + _RESUME_SECONDS
        local = origin.storage is self._storage and not is_remote(self._base_path)
        return recent and local and bool(origin.files.assets or origin.files.is_doubtful)

    async def _examine(self, storage: Storage, folder: str) -> Fingerprint:
        served = self._origins[max(self._origins)] if self._origins else None
        return await self._read(lambda name: examine(storage, name, served), folder)

    async def _load(self, version: int, candidate: Candidate) -> None:
        started, facilities = time.monotonic(), self._facilities
        directory = servable = None
        try:
            if await self._is_unchanged(version, candidate):
                directory = await self._read(candidate.storage.fetch, candidate.folder)
                loaded = await asyncio.get_running_loop().run_in_executor(
                    facilities.load_threads, facilities.loader.load, self.name, version, directory
                )
                servable = loaded if await self._is_unchanged(version, candidate) else None
        except StillOpen as error:
            self._postpone(version, candidate, error)
            return
        except Exception as error:
            self._fail(version, candidate, directory, error)
        if servable:
            self._origins[version] = self._candidates.pop(version)
            self._publish({**self.available, version: servable})
            self.statuses[version] = VersionStatus(State.AVAILABLE)
            seconds = time.monotonic() - started
            log.info("Serving %r version %d (loaded in %.2f s)", self.name, version, seconds)
        else:
            await self._read(candidate.storage.discard, candidate.folder)
        facilities.releaser.release_soon()

    async def _is_unchanged(self, version: int, candidate: Candidate) -> bool:
        """If it has changed, the wait for quiet begins again."""
        files = await self._examine(candidate.storage, candidate.folder)
        if files != candidate.files:
            load_at = time.monotonic() + files.quiet_seconds(urgent=False)
            self._candidates[version] = replace(candidate, files=files, load_at=load_at, attempts=0)
        return files == candidate.files

    def _postpone(self, version: int, candidate: Candidate, error: StillOpen) -> None:
        load_at = time.monotonic() + _WRITER_RECHECK_SECONDS
        self._candidates[version] = replace(candidate, load_at=load_at, attempts=1)
        self._report(version, VersionStatus(State.LOADING, error.code, _as_utf8(str(error))))
        if not candidate.attempts:
            log.warning("Version %d of %r must wait: %s", version, self.name, error)

    def _fail(
        self, version: int, candidate: Candidate, directory: Path | None, error: Exception
    ) -> None:
        polling = self._facilities.polling
        self._candidates[version] = candidate.after_failure(error, polling)
        retries = self._candidates[version].load_at < math.inf
        code = error.code if isinstance(error, EngineError) else "UNKNOWN"
        message = str(error) if isinstance(error, EngineError | OSError) else repr(error)
        if directory:  # the operator knows a download by its address
            source = os.path.join(self._base_path, candidate.folder)
            message = message.replace(str(directory), source)
        message = _as_utf8(message)
        self._report(version, VersionStatus(State.LOADING if retries else State.END, code, message))
        log.error(
            "Version %d of %r failed to load, and will be tried again %s: %s",
            *(version, self.name),
            f"in {polling.retry_seconds:g} s" if retries else "when its files change",
            message,
            exc_info=None if is_transient(error) or isinstance(error, EngineError) else error,
        )

    async def _unload(self, version: int) -> None:
        servable, origin = self.available[version], self._origins.pop(version)
        self._publish({v: s for v, s in self.available.items() if v != version})
        self.statuses[version] = VersionStatus(State.UNLOADING)
        give_up = time.monotonic() + _DRAIN_SECONDS
        while servable.is_busy() and time.monotonic() < give_up:
            await asyncio.sleep(_RECHECK_SECONDS)
        await self._read(origin.storage.discard, origin.folder)
        self.statuses[version] = VersionStatus(State.END)
        self._facilities.loader.unloaded(self.name, version)
        self._facilities.releaser.release_soon()
        log.info("Unloaded %r version %d", self.name, version)

    def _report(self, version: int, status: VersionStatus) -> None:
        if version not in self.available:  # it goes on serving through a second reading
            self.statuses[version] = status

    def _publish(self, available: dict[int, Servable]) -> None:
        self.available = available
        self.newest = available[max(available)] if available else None

    async def _read(self, function: Callable[[Any], T], path: str) -> T:
        threads = self._facilities.storage_threads
        return await asyncio.get_running_loop().run_in_executor(threads, function, path)


def _as_utf8(message: str) -> str:
    """Paths need not be UTF-8."""
    return message.encode(errors="backslashreplace").decode()
