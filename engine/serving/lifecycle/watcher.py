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
from engine.serving.lifecycle.candidates import Candidate, examine, is_transient
from engine.serving.lifecycle.config import ModelConfig, Polling
from engine.serving.lifecycle.faults import faulty
from engine.serving.lifecycle.memory import Releaser
from engine.serving.lifecycle.policy import next_action
from engine.serving.lifecycle.versions import Servable, State, VersionStatus
from engine.serving.sources.copies import Fingerprint, refuse_unfinished_assets
from engine.serving.sources.downloads import Downloads
from engine.serving.sources.storage import (
    LocalStorage,
    Storage,
    is_remote,
    numbered,
    why_no_version,
)
from engine.serving.sources.writers import StillOpen

log = logging.getLogger(__name__)
T = TypeVar("T")

_DRAIN_SECONDS = 60.0
_RECHECK_SECONDS = 0.1
_STALLED_RECHECK_SECONDS = 0.5
_REMOTE_RECHECK_SECONDS = 2.0
_LISTING_SECONDS = 5.0  # a mount that hangs for longer holds up no start
_AUDIT_SECONDS = 3.0
_WRITER_RECHECK_SECONDS = 1.0
_RESUME_SECONDS = 600.0  # after a load, in which a stalled copy is noticed if it goes on
_OVERWRITTEN = (
    "Its files were overwritten after it was loaded, and the old ones still answer. Copy a new "
    "model to a new version number."
)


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
        self.labels = dict(config.labels)  # one that is moved waits here for its new version
        self.has_served = False
        self._facilities = facilities
        self._base_path = ""
        self._storage: Storage
        self._candidates: dict[int, Candidate] = {}
        self._origins: dict[int, Candidate] = {}  # what each available version was loaded from
        self._listing_fault = self._absence = ""  # why it cannot be listed; why nothing is wanted
        self._listing_since = math.inf
        self._next_audit = 0.0
        self._turn, self._reconfigured = asyncio.Lock(), asyncio.Event()
        self._task = asyncio.create_task(self._watch())

    def configure(self, config: ModelConfig | None) -> None:
        if config != self.config:
            self.config = config
            self._move_labels()
            self._reconfigured.set()

    def _move_labels(self) -> None:
        old, self.labels = self.labels, dict(self.config.labels if self.config else {})
        for label, version in self.labels.items():
            if version not in self.available and old.get(label) in self.available:
                self.labels[label] = old[label]

    async def first_load(self, *, wait_for_files: bool) -> VersionStatus | None:
        """Wait until a version serves, or return why none does."""
        polling = self._facilities.polling
        while True:
            await self._reconcile()
            if self.available or self.config is None:
                return None
            if self._candidates and not self._listing_fault:
                if not any(each.may_yet_load(polling) for each in self._candidates.values()):
                    return self.statuses[max(self._candidates)]
            elif not wait_for_files:
                cause = self._listing_fault or self._absence
                return faulty(State.END, "NOT_FOUND", cause, self.config.base_path)
            local = _STALLED_RECHECK_SECONDS if self.is_stalled() else _RECHECK_SECONDS
            remote = min(polling.remote_seconds, _REMOTE_RECHECK_SECONDS)
            await asyncio.sleep(remote if is_remote(self._base_path) else local)

    def is_stalled(self) -> bool:
        """Whether its first version is not about to serve, and so is not worth waiting for."""
        if self._listing_fault or self._absence:
            return True
        if time.monotonic() > self._listing_since + _LISTING_SECONDS:
            return True
        candidates, polling = self._candidates.values(), self._facilities.polling
        return (
            not self._turn.locked()
            and any(each.load_at < math.inf for each in candidates)  # else it is about to fail
            and all(each.is_stalled() and not each.is_arriving(polling) for each in candidates)
        )

    async def _watch(self) -> None:
        while True:
            self._reconfigured.clear()
            await self._reconcile()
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
        try:
            async with self._turn:
                while await self._step():
                    pass
        except Exception as error:
            if (fault := f"The versions cannot be updated: {error!r}.") != self._listing_fault:
                log.exception("The versions of %r could not be updated", self.name)
            self._listing_fault = fault

    async def _step(self) -> bool:
        """Load or unload one version, if any is due."""
        if (wanted := await self._look()) is None:
            return False
        held_back = {v for v, each in self._candidates.items() if not each.is_due()}
        settled = self.available.keys() - self._candidates.keys()
        match next_action(wanted, settled, held_back):
            case "load", version:
                await self._load(version, self._candidates[version])
            case "unload", version:
                await self._unload(version)
            case _:
                return False
        return True

    async def _look(self) -> set[int] | None:
        """The wanted versions. None if the base path cannot be read: what is loaded then stays."""
        wanted, candidates, absence = set[int](), dict[int, Candidate](), ""
        if config := self.config:
            self._listing_since = time.monotonic()
            try:
                names = await self._read(self._list, config.base_path)
                wanted, candidates = await self._wanted(config, numbered(names))
            except OSError as error:
                fault = f"{config.base_path} cannot be listed: {error.strerror or error}."
                if not self._listing_fault:
                    log.warning("Model %r: %s", self.name, fault)
                self._listing_fault = fault
                return None
            finally:
                self._listing_since = math.inf
            absence = "" if wanted else why_no_version(config.base_path, names)
        if absence and absence != self._absence:
            log.warning("Waiting for a version of %r. %s", self.name, absence)
        self._listing_fault, self._absence = "", absence
        for version in self._candidates.keys() - candidates.keys():
            self._report(version, replace(self.statuses[version], state=State.END))
        for version, candidate in candidates.items():
            if not candidate.attempts:
                self._report(version, VersionStatus(State.LOADING))
        self._candidates = candidates
        return wanted

    async def _wanted(
        self, config: ModelConfig, stored: dict[int, str]
    ) -> tuple[set[int], dict[int, Candidate]]:
        if self.available:
            wanted = config.policy.wanted(stored)
        else:
            stalled = {version for version, each in self._candidates.items() if each.is_stalled()}
            wanted = config.policy.wanted_at_first(stored, stalled)
        candidates = {}
        for version in wanted:
            if candidate := await self._candidate(version, stored[version]):
                candidates[version] = candidate
        await self._audit(wanted - candidates.keys())
        left_behind = {v for label, v in self.labels.items() if v != config.labels.get(label)}
        return wanted | (left_behind & self.available.keys()), candidates

    async def _audit(self, versions: set[int]) -> None:
        """Report those whose files have been replaced, which would otherwise go unnoticed."""
        if not versions or time.monotonic() < self._next_audit:
            return
        self._next_audit = time.monotonic() + _AUDIT_SECONDS
        for version in versions:
            origin = self._origins[version]
            with suppress(OSError):
                files = await self._read(origin.storage.fingerprint, origin.folder)
                if files.overwrites(origin.files) and not self.statuses[version].error_message:
                    self.statuses[version] = faulty(State.AVAILABLE, "OK", _OVERWRITTEN, "")
                    log.warning("Version %d of %r: %s", version, self.name, _OVERWRITTEN)

    def _list(self, base_path: str) -> list[str]:
        if base_path != self._base_path:
            if is_remote(base_path):
                module = import_module("engine.serving.sources.object_storage")
                self._storage = module.ObjectStorage(base_path, self._facilities.downloads)
            else:
                self._storage = LocalStorage(base_path)
            self._base_path = base_path
        return self._storage.names()

    async def _candidate(self, version: int, folder: str) -> Candidate | None:
        """None if the version is loaded and needs no second reading."""
        earlier, origin = self._candidates.get(version), self._origins.get(version)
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
        quiet = files.quiet_seconds(urgent=not self.available and not earlier)
        return Candidate(self._storage, folder, files, time.monotonic() + quiet)

    def _may_resume(self, origin: Candidate) -> bool:
        """Objects appear whole, but files grow."""
        recent = time.monotonic() < origin.load_at + _RESUME_SECONDS
        local = not is_remote(self._base_path)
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
                    facilities.load_threads, self._load_whole, version, directory
                )
                self._refuse_lost_signatures(loaded)
                servable = loaded if await self._is_unchanged(version, candidate) else None
        except StillOpen as error:
            self._postpone(version, candidate, error)
            return
        except Exception as error:
            self._fail(version, candidate, directory, error)
        spare: Candidate | None = candidate
        if servable:
            spare, self._origins[version] = (
                self._origins.get(version),
                self._candidates.pop(version),
            )
            self._publish({**self.available, version: servable})
            self.statuses[version] = VersionStatus(State.AVAILABLE)
            seconds = time.monotonic() - started
            log.info("Serving %r version %d (loaded in %.2f s)", self.name, version, seconds)
            self._warn_of_stand_in(version)
        if spare:
            await self._read(spare.storage.discard, spare.folder)
        facilities.releaser.release_soon()

    def _load_whole(self, version: int, directory: Path) -> Servable:
        newest = self.newest
        refuse_unfinished_assets(directory, newest.model.directory if newest else None)
        return self._facilities.loader.load(self.name, version, directory)

    def _refuse_lost_signatures(self, loaded: Servable) -> None:
        """Calls that the serving version answers must not begin to fail."""
        serving, policy = self.newest, self.config and self.config.policy
        if serving and policy:
            is_added_below = loaded.version < serving.version and policy.latest != 1
            for name, error in () if is_added_below else loaded.model.disabled.items():
                if name in serving.model.signatures:
                    raise error

    def _warn_of_stand_in(self, version: int) -> None:
        newer = sorted(
            v for v, each in self._candidates.items() if v > version and each.is_stalled()
        )
        if newer and len(self.available) == 1:
            log.error(
                "Model %r is served at the OLDER version %d, because %s cannot be loaded",
                *(self.name, version, newer),
            )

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
        self._report(version, faulty(State.LOADING, error.code, str(error), self._base_path))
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
        status = faulty(State.LOADING if retries else State.END, code, message, self._base_path)
        self._report(version, status)
        log.error(
            "Version %d of %r failed to load, and will be tried again %s: %s",
            *(version, self.name),
            f"in {polling.retry_seconds:g} s" if retries else "when its files change",
            status.error_message,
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
        self.has_served = True
        self._move_labels()

    async def _read(self, function: Callable[[Any], T], path: str) -> T:
        threads = self._facilities.storage_threads
        return await asyncio.get_running_loop().run_in_executor(threads, function, path)
