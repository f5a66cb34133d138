"""Where a signature runs."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Literal

log = logging.getLogger(__name__)

Reason = Literal[
    "no_gpu", "op", "slower", "preparing", "mismatch", "error", "inputs", "memory", "gpu_lost"
]
CpuReason = Literal["empty", "inputs", "undeclared_shape", "error"]
_FAULTS = ("mismatch", "error", "memory", "gpu_lost")


class Placement:
    """Where one signature runs, and how often its work has left a back end, by reason."""

    def __init__(self, subject: str = "") -> None:
        self._subject = subject
        self.fallbacks: Counter[Reason] = Counter()  # from a GPU
        self.cpu_fallbacks: Counter[CpuReason] = Counter()  # to the reference kernels
        self.gpu_calls = 0  # of regions, that a GPU answered
        self.gpus: Callable[[], list[str]] = list  # the names of those in use now
        self.has_host_work = False  # beside its work on a GPU
        self.drift = 0.0  # the most that a GPU's precision has moved an output, as a share of it
        # Prepares the usual sizes on a GPU. From then on, a new one is prepared beside the calls.
        self.start_serving: Callable[[], object] = int

    def drifted(self, precision: str, drift: float) -> None:
        if drift > 2 * self.drift:
            log.info("%s: %s is off from float32 by %.2g%%", self._subject, precision, 100 * drift)
        self.drift = max(self.drift, drift)

    def fell_back(self, reason: Reason, detail: str) -> None:
        self.fallbacks[reason] += 1
        if self.fallbacks[reason] == 1:
            self._log("falls back", reason, detail)

    def left_cpu(self, reason: CpuReason, detail: str) -> None:
        self.cpu_fallbacks[reason] += 1
        if self.cpu_fallbacks[reason] == 1:
            self._log("falls back to the reference kernels", reason, detail)

    def _log(self, event: str, reason: str, detail: str) -> None:
        level = logging.WARNING if reason in _FAULTS else logging.INFO
        log.log(level, "%s %s (%s): %s", self._subject, event, reason, detail)
