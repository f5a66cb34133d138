"""A call that waits for its turn."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from engine.dtypes import STRING
from engine.limits import Cancellation
from engine.runtime.signature import Tensors
from engine.serving.batching.timeline import BatchTime

_GRACE_SECONDS = 0.5


@dataclass(frozen=True)
class QueueLimits:
    """What may wait for one signature of one version. An empty queue takes any one request."""

    max_queued_requests: int = 1024
    max_queued_bytes: int = 512 << 20


@dataclass(slots=True, eq=False)
class Request:
    inputs: Tensors
    outputs: tuple[str, ...]
    rows: int
    group: Hashable | None  # requests of one group can be joined; None runs alone
    arrival: float
    deadline: float
    future: "asyncio.Future[Tensors]"
    batch_times: list[BatchTime] | None = None  # of its timeline; its pieces share the list
    wanted_pieces: int = 1  # for as many workers to share
    batch: "tuple[Cancellation, Sequence[Request]] | None" = None  # while a worker runs it

    def piece(self, start: int, stop: int) -> "Request":
        inputs = {alias: array[start:stop] for alias, array in self.inputs.items()}
        future = self.future.get_loop().create_future()
        return replace(self, inputs=inputs, rows=stop - start, future=future)

    def abandon(self) -> None:
        """Stop its batch, now that nobody waits for this request.

        Any others in the batch then run again, so they first get a moment in which to finish.
        """
        if batch := self.batch:
            cancellation, requests = batch
            if all(request.future.done() for request in requests):
                cancellation.request()
            else:
                self.future.get_loop().call_later(_GRACE_SECONDS, cancellation.request)

    def size_in_bytes(self) -> int:
        size = 0
        for array in self.inputs.values():
            size += array.nbytes
            if array.dtype == STRING:
                size += sum(map(len, array.flat))
        return size


class Queue(Protocol):
    """A batching policy. The pool's lock is held during every call."""

    running: int  # batches that were taken and are not finished; the dispatcher counts them
    last_seconds: float  # that the last of them took

    def __bool__(self) -> bool: ...

    def put(self, request: Request) -> list[Request]:
        """Returns the pieces into which the request was cut. Raises Unavailable when full."""

    def ready_at(self) -> float:
        """When the next batch is closed. Neither this nor the next two see an empty queue."""

    def is_ample(self) -> bool:
        """Whether the next batch would gain little from more rows."""

    def take(self, now: float) -> list[Request]: ...

    def padded_size(self, rows: int) -> int: ...
