"""What a region remembers of each shape on each GPU: a program, or why it has none."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from engine.backends.cuda.gpu import Gpu
from engine.backends.cuda.program import Program
from engine.runtime.placement import Reason

CACHED_PROGRAMS = 2048  # four sizes of batch for each length of text up to 512
_LAUNCHES_PER_SLOT = 128  # each takes about 5 kB of the host's memory, once it is bound
_CACHED_SHARE = 1 / 32  # of a GPU's memory, for the arrays that programs have made for their sizes


@dataclass(frozen=True)
class Refusal:
    reason: Reason
    detail: str
    until: float = math.inf


@dataclass
class Candidate:
    """A program that has not passed its check yet."""

    program: Program
    failed_on: set[int] = field(default_factory=set)  # the checksums of inputs


@dataclass(frozen=True)
class Checked:
    program: Program
    until: float  # when it is worth tracing again


Entry = Refusal | Candidate | Checked


class ProgramCache:
    def __init__(self, gpus: int) -> None:
        self._fewest = gpus  # however large, the latest shape stays on each
        self._entries: OrderedDict[Hashable, tuple[Entry, int]] = OrderedDict()  # and its slots
        self._slots_taken = 0
        self._lock = threading.RLock()

    def recall(self, gpu: Gpu, key: Hashable) -> Entry | None:
        with self._lock:
            found, _ = self._entries.get((gpu, key), (None, 0))
            if found:
                self._entries.move_to_end((gpu, key))
        return None if isinstance(found, Refusal) and found.until < time.monotonic() else found

    def remember(self, gpu: Gpu, key: Hashable, entry: Entry) -> None:
        slots = 1 if isinstance(entry, Refusal) else _slots_for(entry.program, gpu)
        with self._lock:
            self._slots_taken += slots - self._entries.pop((gpu, key), (None, 0))[1]
            self._entries[gpu, key] = entry, slots
            while self._slots_taken > CACHED_PROGRAMS and len(self._entries) > self._fewest:
                self._slots_taken -= self._entries.popitem(last=False)[1][1]

    def offer(self, gpu: Gpu, key: Hashable, entry: Entry) -> Entry:
        """Returns what is kept: another thread may have got further meanwhile."""
        with self._lock:
            if found := self.recall(gpu, key):
                return found
            self.remember(gpu, key, entry)
            return entry

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._slots_taken = 0


def _slots_for(program: Program, gpu: Gpu) -> int:
    """A large program takes the room of several."""
    share = program.own_bytes / (max(gpu.limit, 1) * _CACHED_SHARE)
    return max(len(program.launches) // _LAUNCHES_PER_SLOT, int(share * CACHED_PROGRAMS), 1)
