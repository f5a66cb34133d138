"""Refuses work for which there is no memory, and gives freed memory back to the system."""

import ctypes
import gc
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from engine.errors import ResourceExhausted, Unavailable
from engine.system import cgroups

LARGE_BYTES = 16 << 20  # less is neither checked nor given back
_MARGIN_BYTES = 32 << 20  # for all that is smaller
_QUIET_SECONDS = 2.0  # steady large calls keep their memory: each new page costs a fault
# One thread, so that a release follows whatever was sent here to free memory.
HOUSEKEEPING = ThreadPoolExecutor(1, "housekeeping")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_freed_blocks() -> None:
    """Or glibc unmaps each request's buffers, and the next pays a page fault for every 4 KiB."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_ARENA_MAX, 1)  # a trim leaves that much atop every arena but the first


def release_memory() -> None:
    gc.collect()  # graphs are full of cycles
    trim()


def trim() -> None:
    """glibc keeps freed blocks for itself. Other C libraries lack both the habit and the call."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def spare_bytes() -> float:
    spare = math.inf
    with suppress(OSError):  # not Linux
        if found := re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text()):
            spare = int(found[1]) << 10
    return min(spare, cgroups.spare_memory()) - _MARGIN_BYTES


class _Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reserved = 0
        self._releases: dict[Callable[[], None], float] = {}  # and when each is due
        self._is_watched = False

    @contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        """For work that will take this much, and so that others do not count on the same."""
        if size + self._reserved > spare_bytes():
            self._release(math.inf)
        with self._lock:
            if size + self._reserved > (spare := spare_bytes()):
                if self._reserved:
                    raise Unavailable("Other requests hold the memory. Try again shortly.")
                raise ResourceExhausted(
                    f"The request needs about {size >> 20} MiB of memory, but only "
                    f"{max(int(spare), 0) >> 20} MiB are left. Send less at once."
                )
            self._reserved += size
        try:
            yield
        finally:
            with self._lock:
                self._reserved -= size

    def release_when_quiet(self, release: Callable[[], None] = trim) -> None:
        """Call `release`, and trim the heap, once this has not been asked for a while."""
        with self._lock:
            self._releases[release] = time.monotonic() + _QUIET_SECONDS
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="release", daemon=True).start()

    def _watch(self) -> None:
        while True:
            with self._lock:
                if not self._releases:
                    self._is_watched = False
                    return
                first = min(self._releases.values())
            time.sleep(max(first - time.monotonic(), 0))
            self._release(time.monotonic())

    def _release(self, until: float) -> None:
        with self._lock:
            due = [release for release, when in self._releases.items() if when <= until]
            for release in due:
                del self._releases[release]
        for release in due:
            release()
        if due or until == math.inf:
            trim()


_ledger = _Ledger()
reserved, release_when_quiet = _ledger.reserved, _ledger.release_when_quiet


def check_room(size: int) -> None:
    """For memory that is about to be taken all at once."""
    if size >= LARGE_BYTES:
        with reserved(size):
            release_when_quiet()
