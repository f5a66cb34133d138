"""What the regions of one signature share, and what they tell the call that runs them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from engine.backends.cuda.gpu import Gpu
from engine.ir.graph import Tensor
from engine.runtime.placement import Placement


class Route:
    def __init__(
        self, gpus: Sequence[Gpu], precision: str, placement: Placement, only_if_faster: bool
    ) -> None:
        self.gpus, self.precision, self.placement = gpus, precision, placement
        self.only_if_faster = only_if_faster
        self.open = True  # False: every region runs on the CPU
        self.is_serving = False  # True: no call waits for a new program
        self.regions = 0
        self.programs = 0  # that have passed their check, and are worth using
        self.doubts = 0  # checks that failed, and will be repeated on other inputs
        placement.gpus = lambda: [gpu.name for gpu in self.live_gpus()]

    def live_gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if self.open and self.regions and not gpu.retired]


@dataclass
class Call:
    """One run of a signature's plan."""

    splits: bool = False  # the caller answers DeviceFull by trying again with fewer rows
    prepares: bool = False  # it is no request's, and is to leave its programs ready
    needs_programs: bool = False  # the caller answers Unprepared, and has new ones checked
    stays_on_cpu: bool = False
    unwanted: Collection[Tensor] = ()  # outputs that nobody will read
    used_gpu: bool = False
    is_unsettled: bool = False  # a region ran on the CPU, for a reason that may pass

    @contextmanager
    def running(self) -> Iterator["Call"]:
        token = current_call.set(self)
        try:
            yield self
        finally:
            current_call.reset(token)


current_call: ContextVar[Call | None] = ContextVar("current_call", default=None)
