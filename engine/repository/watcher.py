"""Brings the loaded versions of one model in line with its config and its base path."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from engine.errors import EngineError, ResourceExhausted
from engine.repository import storage
from engine.repository.config import ModelConfig, Polling
from engine.repository.memory import Releaser
from engine.repository.policy import next_action
from engine.repository.versions import Servable, State, VersionStatus

log = logging.getLogger(__name__)
T = TypeVar("T")

_QUIET_SECONDS = 0.5  # that a new version's files must stay unchanged before it replaces another
_COPYING_SECONDS = 3.0  # a broken first version this young may still be arriving
_DRAIN_SECONDS = 60.0
_RECHECK_SECONDS = 0.1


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


@dataclass(frozen=True)
class _Failure:
    files: storage.Fingerprint
    attempts: int
    retry_at: float  # infinite: not until the files change


class Watcher:
    """Lives on the event loop, so requests read its state without a lock."""

    def __init__(self, config: ModelConfig, facilities: Facilities) -> None:
        self.name = config.name
        self.config: ModelConfig | None = config  # None once the model is dropped
        self.available: dict[int, Servable] = {}
        self.newest: Servable | None = None
        self.statuses: dict[int, VersionStatus] = {}
        self._facilities = facilities
        self._failures: dict[int, _Failure] = {}
        self._listing_fault = ""
        self._turn, self._reconfigured = asyncio.Lock(), asyncio.Event()
        self._task = asyncio.create_task(self._watch())

    def configure(self, config: ModelConfig | None) -> None:
        if config != self.config:
            self.config = config
            self._reconfigured.set()

    async def first_load(self, *, wait_for_files: bool) -> str | None:
        """Wait until a version serves, or return why none does."""
        announced = False
        while True:
            await self._reconcile()
            if self.available or self.config is None:
                return None
            if self._failures:
                if not any(map(self._may_recover, self._failures.values())):
                    return self.statuses[max(self._failures)].error_message
            elif not wait_for_files:
                return self._listing_fault or f"{self.config.base_path} has no wanted version."
            elif not announced:
                announced = True
                log.warning(
                    "Waiting for a version of %r: a numbered folder such as %s",
                    *(self.name, Path(self.config.base_path, "1")),
                )
            await asyncio.sleep(_RECHECK_SECONDS)

    def _may_recover(self, failure: _Failure) -> bool:
        copying = failure.files.age_seconds() < _COPYING_SECONDS
        return failure.retry_at < math.inf or (copying and self._facilities.polling.retries > 0)

    async def _watch(self) -> None:
        interval = self._facilities.polling.seconds
        while True:
            self._reconfigured.clear()
            try:
                await self._reconcile()
            except Exception:
                log.exception("The versions of %r could not be updated", self.name)
            waits = [failure.retry_at - time.monotonic() for failure in self._failures.values()]
            wait = min([*waits, interval if interval > 0 and self.config else math.inf])
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait == math.inf else max(wait, 0.01)):
                    await self._reconfigured.wait()

    async def _reconcile(self) -> None:
        async with self._turn:
            while (wanted := await self._wanted()) is not None:
                held_back = await self._held_back(wanted)
                match next_action(wanted.keys(), self.available.keys(), held_back):
                    case "load", version:
                        await self._load(version, wanted[version])
                    case "unload", version:
                        await self._unload(version)
                    case _:
                        return

    async def _wanted(self) -> dict[int, Path] | None:
        """None if the base path cannot be read: what is loaded then stays."""
        if (config := self.config) is None:
            return {}
        try:
            stored = await self._read(storage.list_versions, config.base_path)
        except OSError as error:
            fault = f"{config.base_path} cannot be listed: {error.strerror}."
            if fault != self._listing_fault:
                log.warning("Model %r: %s", self.name, fault)
            self._listing_fault = fault
            return None
        self._listing_fault = ""
        return {version: stored[version] for version in config.policy.wanted(stored)}

    async def _held_back(self, wanted: dict[int, Path]) -> set[int]:
        for version, failure in list(self._failures.items()):
            if version not in wanted:
                del self._failures[version]
                status = self.statuses[version]
                self.statuses[version] = VersionStatus(
                    State.END, status.error_code, status.error_message
                )
            elif await self._read(storage.fingerprint, wanted[version]) != failure.files:
                del self._failures[version]
        now = time.monotonic()
        return {version for version, failure in self._failures.items() if failure.retry_at > now}

    async def _load(self, version: int, directory: Path) -> None:
        self.statuses[version] = VersionStatus(State.LOADING)
        files = await self._read(storage.fingerprint, directory)
        while self.available and files.age_seconds() < _QUIET_SECONDS:
            await asyncio.sleep(_QUIET_SECONDS)
            files = await self._read(storage.fingerprint, directory)
        started, facilities = time.monotonic(), self._facilities
        try:
            servable = await asyncio.get_running_loop().run_in_executor(
                facilities.load_threads, facilities.loader.load, self.name, version, directory
            )
            if await self._read(storage.fingerprint, directory) != files:
                raise EngineError(f"{directory} changed while it was being read.")
        except Exception as error:
            self._fail(version, files, error)
        else:
            self._failures.pop(version, None)
            self._publish({**self.available, version: servable})
            self.statuses[version] = VersionStatus(State.AVAILABLE)
            seconds = time.monotonic() - started
            log.info("Serving %r version %d (loaded in %.2f s)", self.name, version, seconds)
        facilities.releaser.release_soon()

    def _fail(self, version: int, files: storage.Fingerprint, error: Exception) -> None:
        polling, earlier = self._facilities.polling, self._failures.get(version)
        attempts = earlier.attempts + 1 if earlier else 1
        transient = isinstance(error, OSError | MemoryError | ResourceExhausted)
        retries = transient and attempts <= polling.retries
        retry_at = time.monotonic() + polling.retry_seconds if retries else math.inf
        self._failures[version] = _Failure(files, attempts, retry_at)
        code = error.code if isinstance(error, EngineError) else "UNKNOWN"
        message = str(error) if isinstance(error, EngineError | OSError) else repr(error)
        message = message.encode(errors="backslashreplace").decode()  # paths need not be UTF-8
        self.statuses[version] = VersionStatus(
            State.LOADING if retries else State.END, code, message
        )
        log.error(
            "Version %d of %r failed to load, and will be tried again %s: %s",
            *(version, self.name),
            f"in {polling.retry_seconds:g} s" if retries else "when its files change",
            message,
            exc_info=None if transient or isinstance(error, EngineError) else error,
        )

    async def _unload(self, version: int) -> None:
        servable = self.available[version]
        self._publish({v: s for v, s in self.available.items() if v != version})
        self.statuses[version] = VersionStatus(State.UNLOADING)
        give_up = time.monotonic() + _DRAIN_SECONDS
        while servable.is_busy() and time.monotonic() < give_up:
            await asyncio.sleep(_RECHECK_SECONDS)
        self.statuses[version] = VersionStatus(State.END)
        self._facilities.loader.unloaded(self.name, version)
        self._facilities.releaser.release_soon()
        log.info("Unloaded %r version %d", self.name, version)

    def _publish(self, available: dict[int, Servable]) -> None:
        self.available = available
        self.newest = available[max(available)] if available else None

    async def _read(self, function: Callable[[Any], T], path: str | Path) -> T:
        threads = self._facilities.storage_threads
        return await asyncio.get_running_loop().run_in_executor(threads, function, path)
