"""The files of the request log. They hold users' data, so only their owner may read them."""

import glob
import os
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from app.protos import tfrecord
from app.protos.tfrecord import MAX_WARMUP_RECORDS
from engine.errors import ResourceExhausted

_RECOUNT_SECONDS = 1.0  # an operator may have removed files, or a replica added some


class LogFiles:
    """Used from one thread. Nothing is ever deleted: at the limit, new records are dropped."""

    def __init__(self, max_bytes: int, processes: int) -> None:
        self._max_bytes, self._processes = max_bytes, max(processes, 1)
        self._open: dict[str, tuple[Path, int]] = {}  # by stem: the newest file, and its records
        self._totals: dict[str, tuple[int, float]] = {}  # by prefix: bytes, and when counted

    def append(self, prefix: str, model: str, record: bytes) -> None:
        framed = tfrecord.frame(record)
        self._take(prefix, len(framed))
        stem = f"{prefix}-{quote(model, safe='')}"
        path, records = self._open.get(stem, (Path(), MAX_WARMUP_RECORDS))
        if records == MAX_WARMUP_RECORDS:
            path, records = Path(f"{stem}-{time.time_ns()}-{os.getpid()}.tfrecord"), 0
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(path, "ab", opener=_private) as file:
            file.write(framed)
        self._open[stem] = path, records + 1

    def _take(self, prefix: str, size: int) -> None:
        total, counted = self._totals.get(prefix, (0, -_RECOUNT_SECONDS))
        if time.monotonic() - counted >= _RECOUNT_SECONDS:
            total, counted = 0, time.monotonic()
            for name in glob.iglob(f"{glob.escape(prefix)}-*.tfrecord"):
                with suppress(FileNotFoundError):
                    total += os.path.getsize(name)
        fits = total + size <= self._max_bytes
        # The other processes are taken to write as much. That guess drops no record.
        total += size * self._processes * fits
        is_doubtful = fits and total + size > self._max_bytes
        self._totals[prefix] = total, -_RECOUNT_SECONDS if is_doubtful else counted
        if not fits:
            raise ResourceExhausted(
                f"the files of {prefix} fill max_request_log_bytes ({self._max_bytes}). "
                "Move some away."
            )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
