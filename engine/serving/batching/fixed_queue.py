"""TensorFlow Serving's batching: the operator sets the sizes and the wait."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import pairwise

from engine.errors import InvalidInput, Unavailable
from engine.serving.batching.request import QueueLimits, Request


@dataclass(frozen=True, kw_only=True)
class BatchingParameters:
    max_batch_size: int = 1000
    batch_timeout_micros: int = 0
    max_enqueued_batches: int = 10
    enable_large_batch_splitting: bool = False
    max_execution_batch_size: int | None = None
    allowed_batch_sizes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        sizes = self.allowed_batch_sizes
        if min(self.max_batch_size, self.max_enqueued_batches, self.batch_size, *sizes) < 1:
            raise InvalidInput("Batch sizes and max_enqueued_batches must be positive.")
        if self.batch_timeout_micros < 0:
            raise InvalidInput("batch_timeout_micros must not be negative.")
        if self.batch_size > self.max_batch_size:
            raise InvalidInput(
                f"max_execution_batch_size ({self.batch_size}) is above "
                f"max_batch_size ({self.max_batch_size})."
            )
        if sizes and (min(sizes) < 1 or max(sizes) not in (self.max_batch_size, self.batch_size)):
            raise InvalidInput(
                f"allowed_batch_sizes {list(sizes)} must be positive, and their largest must be "
                f"max_batch_size ({self.max_batch_size})."
            )

    @property
    def batch_size(self) -> int:
        if self.enable_large_batch_splitting and self.max_execution_batch_size is not None:
            return self.max_execution_batch_size
        return self.max_batch_size


@dataclass
class _Batch:
    due: float
    requests: list[Request] = field(default_factory=list)
    rows: int = 0


class FixedQueue:
    def __init__(self, parameters: BatchingParameters, limits: QueueLimits) -> None:
        self._parameters, self._limits = parameters, limits
        self.running, self.last_seconds = 0, 0.0
        self._groups: dict[Hashable, deque[_Batch]] = {}  # the last batch of each is open

    def __bool__(self) -> bool:
        return bool(self._groups)

    def put(self, request: Request) -> list[Request]:
        parameters = self._parameters
        batches = self._groups.get(request.group, deque())
        size = request.rows if request.group is None else parameters.batch_size
        room = size - batches[-1].rows if batches and request.group is not None else 0
        if request.rows > room and not parameters.enable_large_batch_splitting:
            room = 0
        starts = range(room, request.rows, size)  # the rows that open a batch
        self._admit(request, batches, new_batches=len(starts))

        pieces, cuts = [request], sorted({0, *starts, request.rows})
        if len(cuts) > 2:
            pieces = [request.piece(*bounds) for bounds in pairwise(cuts)]
        for piece in pieces:
            if piece.rows > room:
                if batches:
                    batches[-1].due = min(batches[-1].due, request.arrival)  # closed
                batches.append(_Batch(request.arrival + parameters.batch_timeout_micros / 1e6))
            batches[-1].requests.append(piece)
            batches[-1].rows += piece.rows
            room = size - batches[-1].rows
            if not room:
                batches[-1].due = request.arrival
        self._groups[request.group] = batches
        return pieces

    def _admit(self, request: Request, batches: deque[_Batch], new_batches: int) -> None:
        setting, limit = "max_enqueued_batches", self._parameters.max_enqueued_batches
        waiting = len(batches) + new_batches
        if request.group is None or not batches:
            # Requests that run alone, and the number of distinct shapes, have our own bound.
            oversized = request.group is not None and waiting > limit
            if not oversized:
                setting, limit = "max_queued_requests", self._limits.max_queued_requests
                waiting += len(self._groups) - bool(batches)
        if waiting > limit:
            raise Unavailable(f"The batching queue is full ({setting} is {limit}).")

    def ready_at(self) -> float:
        return min(batches[0].due for batches in self._groups.values())

    def is_ample(self) -> bool:
        return True  # the operator has said when a batch is

    def take(self, now: float) -> list[Request]:
        group = min(self._groups, key=lambda group: self._groups[group][0].due)
        batch = self._groups[group].popleft()
        if not self._groups[group]:
            del self._groups[group]
        return batch.requests

    def padded_size(self, rows: int) -> int:
        sizes = self._parameters.allowed_batch_sizes
        return min([size for size in sizes if size >= rows], default=rows)
