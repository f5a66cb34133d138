"""A wanted version that is not loaded yet, and when it may be."""

import math
import time
from dataclasses import dataclass, replace

from engine.errors import ResourceExhausted, Unavailable
from engine.serving.sources.copies import Fingerprint
from engine.serving.sources.storage import Storage

_COPYING_SECONDS = 3.0  # a broken version this young may still be arriving


@dataclass(frozen=True, kw_only=True)
class Polling:
    seconds: float = 1.0  # 0 or less: only when the model's config changes
    remote_seconds: float = 30.0  # replaces a positive `seconds` for object storage
    cache_directory: str = ""  # for downloads; empty: a temporary one
    # For faults of the machine, such as a failed read. A corrupt bundle waits for new files.
    retries: int = 5
    retry_seconds: float = 60.0


@dataclass(frozen=True)
class Candidate:
    storage: Storage
    folder: str
    files: Fingerprint
    load_at: float  # infinite: not until the files change
    attempts: int = 0

    def is_due(self) -> bool:
        return self.load_at <= time.monotonic()

    def is_stalled(self) -> bool:
        """Whether it has failed, or has long to wait."""
        return self.load_at > time.monotonic() + (0 if self.attempts else _COPYING_SECONDS)

    def is_arriving(self, polling: Polling) -> bool:
        return self.files.age_seconds() < _COPYING_SECONDS and polling.retries > 0

    def after_failure(self, error: Exception, polling: Polling) -> "Candidate":
        retries = is_transient(error) and self.attempts < polling.retries
        load_at = time.monotonic() + polling.retry_seconds if retries else math.inf
        return replace(self, load_at=load_at, attempts=self.attempts + 1)

    def may_yet_load(self, polling: Polling) -> bool:
        return self.load_at < math.inf or self.is_arriving(polling)


def examine(storage: Storage, folder: str, served: Candidate | None) -> Fingerprint:
    """A version's files, which are in doubt if they fall short of a served version's."""
    files = storage.fingerprint(folder)
    if served is None or served.storage is not storage or served.folder == folder:
        return files
    falls_short = any(storage.is_cut_short(name, folder, served.folder) for name in files.assets)
    return replace(files, is_doubtful=True) if falls_short else files


def is_transient(error: Exception) -> bool:
    """Whether the fault lies with the machine, so that the same files may load later."""
    misplaced = isinstance(error, IsADirectoryError | NotADirectoryError)
    return (
        isinstance(error, OSError | MemoryError | ResourceExhausted | Unavailable) and not misplaced
    )
