"""What the planner asks of a back end, and what back ends report."""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal, Protocol

from engine.graph.ir import Graph, Node
from engine.ops.registry import Runner

log = logging.getLogger(__name__)
STREAMS_PER_GPU = 3  # one batch copies in, one computes, and one copies out
Reason = Literal["no_gpu", "op", "slower", "mismatch", "error", "inputs", "memory", "gpu_lost"]
CpuReason = Literal["empty", "inputs", "undeclared_shape", "error"]
_FAULTS = ("mismatch", "error", "memory", "gpu_lost")


class Backend(Protocol):
    name: str

    def claims(self, node: Node) -> bool:
        """Whether a region may hold this node. Only nodes without effects are offered."""

    def declines(self, region: Graph) -> Collection[Node]:
        """Nodes that it claimed, but cannot run together with the others."""

    def compile(self, region: Graph, fallback: Runner) -> Runner | None:
        """Make a thread-safe runner from host arrays to host arrays; None declines the region.

        `fallback` computes the same on the next back end, at last on the reference kernels.
        The runner passes it every call that it cannot answer as TensorFlow would, so errors
        always come from the reference kernels.
        """


class Placement:
    """Where one signature runs, and how often its work has left a back end, by reason."""

    def __init__(self, subject: str = "") -> None:
        self._subject = subject
        self.fallbacks: Counter[Reason] = Counter()  # from a GPU
        self.cpu_fallbacks: Counter[CpuReason] = Counter()  # to the reference kernels
        self.gpu_calls = 0  # of regions, that a GPU answered
        self.gpus: Callable[[], list[str]] = list  # the names of those in use now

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
